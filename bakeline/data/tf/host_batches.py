"""The graph engine's batches for `build_on_device`: made on the host, and then copied."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bakeline.data.core.plan import Plan
from bakeline.data.engine import handover
from bakeline.data.engine.frameworks import Framework
from bakeline.data.tf.graph import pipeline
from bakeline.kernels.runtime.streams import StreamContext


class HostBatches:
    def __init__(self, plan: Plan, framework: Framework) -> None:
        self._dataset, self._framework = pipeline.run(replace(plan, form=None)), framework
        self._arrange = plan.form.arrange if plan.form else dict
        self._executor = plan.kernel_device.executor()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._dataset:
            arrays = {key: tensor.numpy() for key, tensor in batch.items()}
            yield self._arrange(handover.hand_over(self._uploaded(arrays), self._framework))

    def _uploaded(self, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
        def upload(stream: StreamContext) -> dict[str, Any]:
            handover.reclaim()
            stays = self._framework.stays_on_device
            moved = {key: stream.upload(a) if stays(a.dtype) else a for key, a in arrays.items()}
            stream.download([])  # waits
            return moved

        return self._executor.run(upload)
