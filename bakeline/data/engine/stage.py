"""A stage of the engine's work, and what all stages of one plan share."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from bakeline.data.codecs.images import ImageOptions
from bakeline.data.core.column import Column
from bakeline.data.core.plan import Plan
from bakeline.data.core.specs import Specs
from bakeline.data.core.step import Numbered
from bakeline.data.core.warning_log import WarningLog
from bakeline.data.engine import image_decoder
from bakeline.data.engine.bad_records import BadRecords
from bakeline.data.engine.cache import Cache
from bakeline.data.engine.chunk import Chunk
from bakeline.data.engine.fallback import Fallback
from bakeline.kernels.images import nvjpeg
from bakeline.kernels.runtime import streams

_MOST_RECORDS = 512


@dataclass
class Stage:
    names: Sequence[str]  # of the steps, or other work, that it does
    run: Callable[[Chunk], Chunk]
    specs: Specs  # of its results
    fallbacks: Sequence[str] = ()  # those of the names that run through the fallback
    seconds: float = 0.0  # that it has taken so far, on all threads together

    def __call__(self, chunk: Chunk) -> Chunk:
        start = time.perf_counter()
        chunk = self.run(chunk)
        self.seconds += time.perf_counter() - start
        return chunk


def through(stages: Sequence[Stage], chunk: Chunk) -> Chunk:
    for stage in stages:
        chunk = stage(chunk) if len(chunk) else chunk
    return chunk


def names_of(steps: Iterable[Numbered]) -> list[str]:
    return [step.name for _, step in steps]


class Resources:
    """Threads may share it, once the stages are made.

    Attributes:
        executor: the CPU, until a stage calls `use_device`.
        group: how many images the decoder wants at once, or 0 if there is none.
    """

    def __init__(self, plan: Plan, fallback: Callable[[], Fallback], log: WarningLog) -> None:
        """fallback is called only if the plan needs it."""
        self.plan, self.fallback, self.log = plan, fallback, log
        self.bad, self.group = BadRecords(plan, self.log), 0
        self.executor: streams.Executor = streams.Cpu()

    def use_device(self) -> streams.Executor:
        self.executor = self.plan.kernel_device.executor()
        return self.executor

    def gpu_decoder(self) -> nvjpeg.Decoder | None:
        return image_decoder.gpu_decoder(self.use_device(), self.plan.jpeg_decoder)

    def decoder(self, options: ImageOptions) -> image_decoder.ImageDecoder:
        on_gpu = self.gpu_decoder()
        self.group = on_gpu.group if on_gpu else _MOST_RECORDS
        return image_decoder.ImageDecoder(on_gpu, options, self.executor)

    def cache(self, *, on_device: bool = True) -> Cache | None:
        if not self.plan.cache_bytes:
            return None
        return Cache(self.plan.cache_bytes, self.use_device() if on_device else streams.Cpu())

    def on_host(self, chunk: Chunk, wanted: Iterable[str] | None = None) -> Chunk:
        """Brings these keys, or all, back from the device."""
        columns = chunk.columns
        if away := [
            k for k in (columns if wanted is None else wanted) if not columns[k].is_on_host
        ]:
            columns |= self.executor.run(
                lambda stream: {
                    key: Column(stream.download(list(columns[key].rows))) for key in away
                }
            )
        return chunk
