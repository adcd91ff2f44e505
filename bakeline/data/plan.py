"""The frozen description of a pipeline. Every config dialect lowers to it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import tensorflow as tf

from bakeline.data.bridge import KernelDevice, KernelStep
from bakeline.data.example import Example, Step
from bakeline.data.framing import RecordFile


class Layout(Protocol):
    def decode(self, record: tf.Tensor) -> Example:
        """Turns one serialized record into an example."""


@dataclass(frozen=True)
class Source:
    files: tuple[RecordFile, ...]
    record_bytes: int  # the size of a typical record, which bounds buffers and read-ahead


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
    steps: tuple[Step | KernelStep, ...] = ()
    transform: Callable[[Example], Any] | None = None  # the user's own; it runs after the steps
    batching: Batching | None = None
    seed: int | None = None
    kernel_device: KernelDevice = field(default_factory=KernelDevice)
    parallelism: int = 64  # the most records decoded at once
    prefetch: int = 2

    @functools.cached_property
    def files(self) -> tuple[RecordFile, ...]:
        """The files of all sources, in the order that an example's origin counts them."""
        return tuple(file for source in self.sources for file in source.files)
