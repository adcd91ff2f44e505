"""The frozen description of a pipeline. Every config dialect is turned into one."""

import enum
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import tensorflow as tf

from bakeline.data.core.kernel_step import KernelDevice, KernelStep
from bakeline.data.core.keys import IGNORE_LABEL
from bakeline.data.core.records import RecordFile
from bakeline.data.core.warning_log import OnBadAnnotation, WarningLog
from bakeline.data.tf.example import Example, FilterStep, SplitStep, Step


class Engine(enum.Enum):
    GRAPH = enum.auto()
    BATCH = enum.auto()


class Layout(Protocol):
    def decode(self, record: tf.Tensor) -> Example:
        """Turns one serialized record into an example."""


@dataclass(frozen=True)
class Quota:
    """What a source gives to each epoch, in place of a weight."""

    count: int = 0  # its records, as declared; 0, for unknown, suits only a lone source
    repetitions: int = 1

    @property
    def per_epoch(self) -> int:
        return self.count * self.repetitions


@dataclass(frozen=True)
class Source:
    files: tuple[RecordFile, ...]
    record_bytes: int  # the size of a typical record, which bounds buffers and read-ahead
    weight: float = 1.0  # its share in a mix of sources
    quota: Quota | None = None  # all sources of a plan have one, or none
    generated: bytes = b""  # if set, its one file is only a name, and each record is this


@dataclass(frozen=True)
class Shard:
    """This worker's part of each epoch."""

    index: int = 0
    count: int = 1

    @classmethod
    def of(cls, context: tf.distribute.InputContext) -> "Shard":
        return cls(context.input_pipeline_id, context.num_input_pipelines)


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


@dataclass(frozen=True)
class Plan:
    sources: tuple[Source, ...]
    layout: Layout
    order: Order = Order()
    shard: Shard | None = None
    steps: tuple[Step | FilterStep | SplitStep | KernelStep, ...] = ()
    regroup: Callable[[tf.data.Dataset], tf.data.Dataset] | None = None  # after the steps
    transform: Callable[[Example], Any] | None = None  # the last change to an example
    batching: Batching | None = None
    batch_fn: Callable[..., Any] | None = None  # maps each batch; for what is too large to copy
    seed: int | None = None
    strict: bool = False  # whether a data warning is an error
    skip_bad_records: bool = False
    on_bad_annotation: OnBadAnnotation = OnBadAnnotation.FAIL
    index_dir: str | None = None
    service: Service | None = None
    kernel_device: KernelDevice = field(default_factory=KernelDevice)
    parallelism: int = 64  # the most records decoded at once
    prefetch: int = 2
    engine: Engine = Engine.GRAPH  # the fields below are the batch engine's
    output_on_gpu: bool = False
    cache_bytes: int = 0
    jpeg_decoder: str = "FASTEST"
    threads: int = 0  # 0 goes by the cores
    unstack: Callable[[Any], Any] | None = None  # maps each batch that `build_on_device` gives
    state: Any = None  # where to start: a state_dict(), or one of each worker

    @functools.cached_property
    def files(self) -> tuple[RecordFile, ...]:
        """The files of all sources, in the order that an example's origin counts them."""
        return tuple(file for source in self.sources for file in source.files)

    def new_log(self) -> WarningLog:
        return WarningLog(self.files, strict=self.strict, on_bad_annotation=self.on_bad_annotation)

    def file_numbers(self, source_index: int) -> range:
        """Where one source's files stand among all."""
        first = sum(len(source.files) for source in self.sources[:source_index])
        return range(first, first + len(self.sources[source_index].files))

    @property
    def record_bytes(self) -> int:
        """The size of a typical record of the source that has the largest."""
        return max(source.record_bytes for source in self.sources)

    @property
    def shares(self) -> list[float]:
        """The sources' weights, scaled to sum to 1."""
        total = sum(source.weight for source in self.sources)
        return [source.weight / total for source in self.sources]

    @property
    def shuffle_buffer_bytes(self) -> int:
        if self.order.is_global or not self.order.shuffle:
            return 0
        return sum(self.order.buffer_of(i) * s.record_bytes for i, s in enumerate(self.sources))
