"""What flows through a pipeline: an example, its origin, and the context that a step runs in."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from bakeline.data.framing import RecordFile

Example = dict[str, tf.Tensor]


class Origin(NamedTuple):
    """Where an example came from. Pipelines carry it beside the example, as one int64 [4].

    It names the record in errors, and it is all that a step's randomness depends on.
    """

    seed: int
    epoch: int
    file: int
    record: int

    def name(self, files: Sequence[RecordFile]) -> str:
        return f"{files[self.file].path}, record {self.record}"


def mix(*numbers: int | tf.Tensor) -> tf.Tensor:
    """Hashes integers, or vectors of them, to one int64, the same on every platform."""
    parts = [tf.reshape(tf.convert_to_tensor(number, tf.int64), [1, -1]) for number in numbers]
    return tf.reshape(tf.bitcast(tf.fingerprint(tf.concat(parts, axis=1)), tf.int64), [])


class Context:
    """A step's source of randomness, for one example."""

    def __init__(self, origin: tf.Tensor, step_index: int) -> None:
        self._origin = origin
        self._step_index = step_index
        self._draws = 0  # counts while tracing, so the graph itself holds no state

    def seed(self) -> tf.Tensor:
        """Returns an int64 [2] seed for a stateless op, another one at each call."""
        self._draws += 1
        return tf.stack([mix(self._origin), (self._step_index << 32) + self._draws])


Step = Callable[[Example, Context], Example]
