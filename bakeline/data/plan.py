"""The frozen description of a pipeline. Every config dialect lowers to it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import tensorflow as tf

from bakeline.data.bridge import KernelDevice, KernelStep
from bakeline.data.example import Example, SplitStep, Step
from bakeline.data.framing import RecordFile


class Layout(Protocol):
    def decode(self, record: tf.Tensor) -> Example:
        """Turns one serialized record into an example."""


@dataclass(frozen=True)
class Source:
    files: tuple[RecordFile, ...]
    record_bytes: int  # the size of a typical record, which bounds buffers and read-ahead
    weight: float = 1.0  # its share in a mix of sources


@dataclass(frozen=True)
class Shard:
    """This worker's part of each epoch."""

    index: int = 0
    count: int = 1


@dataclass(frozen=True)
class Order:
    """Which record comes when. The defaults read each file once, from start to end."""

    epochs: int | None = 1  # None is endless
    shuffle: bool = False
    record_buffer: int = 2048
    file_buffer: int = 100
    readers: int = 1
    block_length: int = 1
    keep_one_in: int = 1


@dataclass(frozen=True)
class Batching:
    size: int
    drop_remainder: bool = True


@dataclass(frozen=True)
class Plan:
    sources: tuple[Source, ...]
    layout: Layout
    order: Order = Order()
    shard: Shard | None = None
    steps: tuple[Step | SplitStep | KernelStep, ...] = ()
    regroup: Callable[[tf.data.Dataset], tf.data.Dataset] | None = None  # after the steps
    transform: Callable[[Example], Any] | None = None  # the last change to an example
    batching: Batching | None = None
    finish: Callable[..., Any] | None = None  # maps each batch; for what is too large to copy
    seed: int | None = None
    strict: bool = False  # whether a loss of data is an error
    kernel_device: KernelDevice = field(default_factory=KernelDevice)
    parallelism: int = 64  # the most records decoded at once
    prefetch: int = 2

    @functools.cached_property
    def files(self) -> tuple[RecordFile, ...]:
        """The files of all sources, in the order that an example's origin counts them."""
        return tuple(file for source in self.sources for file in source.files)
