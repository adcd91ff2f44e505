"""The frozen description of a pipeline. Every config dialect is turned into one."""

import abc
import enum
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from bakeline.data.core.kernel_step import KernelDevice
from bakeline.data.core.keys import IGNORE_LABEL
from bakeline.data.core.records import Origin, RecordFile
from bakeline.data.core.specs import Spec, Specs
from bakeline.data.core.step import Numbered, Step
from bakeline.data.core.warning_log import OnBadAnnotation, WarningLog


class Engine(enum.Enum):
    GRAPH = enum.auto()
    BATCH = enum.auto()


class Layout(abc.ABC):
    """How an example is stored in a record."""

    @abc.abstractmethod
    def specs(self) -> Specs:
        """Those of a decoded example."""

    @property
    def own_shapes(self) -> Mapping[str, tuple[int, ...]]:
        """If the keys are the user's own, the shape of each. -1 is a size that varies."""
        return {}


class Source(abc.ABC):
    """Where examples come from: a RecordSource, or the VolumeSource of `volumes/source.py`."""

    @abc.abstractmethod
    def specs(self) -> Specs:
        """Those of an example before the steps."""

    @abc.abstractmethod
    def name_of(self, origin: Origin) -> str:
        """For errors and warnings."""

    @property
    def own_shapes(self) -> Mapping[str, tuple[int, ...]]:
        """As a Layout's."""
        return {}


@dataclass(frozen=True)
class Quota:
    """What a set of files gives to each epoch, in place of a weight."""

    count: int = 0  # its records, as declared; 0, for unknown, suits only a lone set
    repetitions: int = 1

    @property
    def per_epoch(self) -> int:
        return self.count * self.repetitions


@dataclass(frozen=True)
class FileSet:
    """The files of one input_path, if several are mixed; or else all files."""

    files: tuple[RecordFile, ...]
    record_bytes: int  # the size of a typical record, which bounds buffers and read-ahead
    weight: float = 1.0  # its share in the mix
    quota: Quota | None = None  # all sets of a source have one, or none
    generated: bytes = b""  # if set, its one file is only a name, and each record is this


@dataclass(frozen=True)
class RecordSource(Source):
    sets: tuple[FileSet, ...]
    layout: Layout
    identity: str = ""  # an int64 feature that examples also hold, for identity_batches

    def specs(self) -> Specs:
        return {
            **({self.identity: Spec([], "int64")} if self.identity else {}),
            **self.layout.specs(),
        }

    def name_of(self, origin: Origin) -> str:
        return origin.name(self.files)

    @property
    def own_shapes(self) -> Mapping[str, tuple[int, ...]]:
        return self.layout.own_shapes

    @functools.cached_property
    def files(self) -> tuple[RecordFile, ...]:
        """Those of all sets, in the order that an example's origin counts them."""
        return tuple(file for each in self.sets for file in each.files)

    def file_numbers(self, set_index: int) -> range:
        """Where one set's files stand among all."""
        first = sum(len(each.files) for each in self.sets[:set_index])
        return range(first, first + len(self.sets[set_index].files))

    @property
    def record_bytes(self) -> int:
        """The size of a typical record of the set that has the largest."""
        return max(each.record_bytes for each in self.sets)

    @property
    def shares(self) -> list[float]:
        """The sets' weights, scaled to sum to 1."""
        total = sum(each.weight for each in self.sets)
        return [each.weight / total for each in self.sets]


@dataclass(frozen=True)
class Shard:
    """This worker's part of each epoch."""

    index: int = 0
    count: int = 1
    is_level: bool = False  # whether examples are repeated, so that all workers give as many
    is_of_context: bool = False  # whether tf.distribute has dealt it

    @classmethod
    def of(cls, context: Any) -> "Shard":
        """Of a tf.distribute.InputContext."""
        return cls(context.input_pipeline_id, context.num_input_pipelines, is_of_context=True)


@dataclass(frozen=True)
class Identities:
    """Batches of p values of an integer feature, with k records of each."""

    feature: str
    p: int
    k: int


@dataclass(frozen=True)
class Order:
    """Which record comes when. The defaults read each file once, from start to end."""

    epochs: int | None = 1  # None is endless
    shuffle: bool = False
    reshuffles: bool = True  # whether each iteration is the next epoch
    record_buffer: int = 2048
    source_buffers: tuple[int, ...] = ()  # if given, each source's own record_buffer
    file_buffer: int = 100
    readers: int = 1
    block_length: int = 1
    keep_one_in: int = 1
    is_global: bool = False  # reads by offsets, where the buffers and blocks above play no part
    start: int = 0  # how many records to pass over; global order only
    identities: Identities | None = None  # in place of a permutation; global order only
    by_aspect_ratio: bool = False  # batch engine only

    def buffer_of(self, source_index: int) -> int:
        return self.source_buffers[source_index] if self.source_buffers else self.record_buffer


@dataclass(frozen=True)
class Service:
    """A tf.data service that runs the stages before the first kernel step."""

    address: str
    job_name: str | None = None


@dataclass(frozen=True)
class Batching:
    size: int
    drop_remainder: bool = True
    ignore_label: int = IGNORE_LABEL  # pads label maps
    padding_class: int = 0


class Form(abc.ABC):
    """What a batch looks like to its consumer, if it is not a flat dict."""

    gives_lists = False  # which only a Python iterable can deliver

    @abc.abstractmethod
    def arrange(self, batch: Mapping[str, Any]) -> Any:
        """Puts the values, of any type, into nested dicts and tuples. It may leave some out."""

    def as_lists(self, arranged: Any, convert: Callable[[Any, str], Any]) -> Any:
        """convert makes the consumer's tensor of a key's NumPy array."""
        return arranged


@dataclass(frozen=True)
class Plan:
    source: Source
    order: Order = Order()
    shard: Shard | None = None
    numbered: tuple[Numbered, ...] = ()  # the steps, as the config lists them
    regroup: Callable[[Any], Any] | None = None  # maps the dataset after them; graph engine only
    transform: Callable[[Any], Any] | None = None  # a user's last change to an example's tensors
    batching: Batching | None = None
    form: Form | None = None
    seed: int | None = None
    strict: bool = False  # whether a data warning is an error
    skip_bad_records: bool = False
    on_bad_annotation: OnBadAnnotation = OnBadAnnotation.FAIL
    index_dir: str | None = None
    service: Service | None = None
    kernel_device: KernelDevice = field(default_factory=KernelDevice)
    parallelism: int = 64  # the most records decoded at once
    prefetch: int = 2
    approximate_pixels: bool = False  # lets the graph engine decode JPEGs roughly, for a model
    engine: Engine = Engine.GRAPH  # the fields below are the batch engine's
    output_on_gpu: bool = False
    cache_bytes: int = 0
    jpeg_decoder: str = "FASTEST"
    threads: int = 0  # 0 goes by the cores
    state: Any = None  # where to start: a state_dict(), or one of each worker

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(step for _, step in self.numbered)

    @property
    def records(self) -> RecordSource:
        """For what only records can have, such as the graph engine."""
        assert isinstance(self.source, RecordSource)
        return self.source

    def new_log(self) -> WarningLog:
        policy = self.on_bad_annotation
        return WarningLog(self.source.name_of, strict=self.strict, on_bad_annotation=policy)

    @property
    def shuffle_buffer_bytes(self) -> int:
        if self.order.is_global or not self.order.shuffle:
            return 0
        return sum(
            self.order.buffer_of(i) * s.record_bytes for i, s in enumerate(self.records.sets)
        )
