"""The graph engine's batches for `build_on_device`: made on the host, and then copied."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bakeline.data.core.plan import Plan
from bakeline.data.engine import handover, ranks
from bakeline.data.engine.frameworks import Framework
from bakeline.data.tf.graph import pipeline
from bakeline.errors import ConfigError
from bakeline.kernels.runtime.streams import StreamContext


class HostBatches:
    def __init__(self, plan: Plan, framework: Framework) -> None:
        self._plan, self._framework = plan, framework
        self._arrange = plan.form.arrange if plan.form else dict
        self._made: tuple[Any, Any] = None, None
        self._dataset()

    def __iter__(self) -> Iterator[Any]:
        for batch in self._dataset():
            arrays = {key: tensor.numpy() for key, tensor in batch.items()}
            yield self._arrange(handover.hand_over(self._uploaded(arrays), self._framework))

    def _dataset(self) -> Any:
        """For this process's rank and GPU, which may be set after it is made."""
        ranks.check_process()
        plan = ranks.for_this_process(self._plan, self._framework)
        if plan.shard and plan.shard.is_level and plan.order.epochs and not self._plan.shard:
            raise ConfigError(
                "On the graph engine, ranks would get unequal numbers of batches, and wait "
                "for ever. Use engine: BATCH or an endless reader, or pass shard=."
            )
        if self._made[0] != (key := (plan.shard, plan.kernel_device)):
            self._made = key, pipeline.run(replace(plan, form=None))
            self._executor = plan.kernel_device.executor()
        return self._made[1]

    def _uploaded(self, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
        def upload(stream: StreamContext) -> dict[str, Any]:
            handover.reclaim()
            stays = self._framework.stays_on_device
            moved = {key: stream.upload(a) if stays(a.dtype) else a for key, a in arrays.items()}
            stream.download([])  # waits
            return moved

        return self._executor.run(upload)
