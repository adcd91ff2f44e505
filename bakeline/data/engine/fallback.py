"""What the engine is handed for work that needs TensorFlow. `data/tf/fallback.py` provides it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from bakeline.data.core.plan import RecordSource
from bakeline.data.core.specs import Specs
from bakeline.data.core.step import Numbered
from bakeline.data.core.warning_log import WarningLog
from bakeline.errors import DataError

Arrays = dict[str, np.ndarray]


class ChunkFunction(Protocol):
    specs: Specs  # of its results

    def __call__(self, examples: Sequence[Arrays], origins: np.ndarray) -> list[Arrays | DataError]:
        """Each example's result, or its error. All arrays are on the host."""

    def arrange(self, batch: Mapping[str, Any]) -> Any:
        """Puts flat results back into the structure that a user's function returned."""


class Fallback(Protocol):
    def decoder(
        self, source: RecordSource, steps: Sequence[Numbered], log: WarningLog
    ) -> ChunkFunction:
        """Of examples whose one key, "record", holds bytes that protobuf can parse."""

    def steps(self, steps: Sequence[Numbered], specs: Specs, log: WarningLog) -> ChunkFunction: ...

    def transform(
        self, function: Callable[[Any], Any], specs: Specs, log: WarningLog
    ) -> ChunkFunction: ...

    def hash_buckets(self, strings: np.ndarray, count: int) -> np.ndarray:
        """TensorFlow's own hash, by which the input functions' ids are defined."""
