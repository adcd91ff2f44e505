"""What flows through a graph: an example, and the context that a step runs in."""

from typing import Any

import tensorflow as tf

Example = dict[str, tf.Tensor]


def mix(*numbers: int | tf.Tensor) -> tf.Tensor:
    """Hashes integers, or vectors of them, to one int64, the same on every platform."""
    parts = [tf.reshape(tf.convert_to_tensor(number, tf.int64), [1, -1]) for number in numbers]
    return tf.reshape(tf.bitcast(tf.fingerprint(tf.concat(parts, axis=1)), tf.int64), [])


class Context:
    """A step's source of randomness, for one example."""

    def __init__(self, origin: tf.Tensor, draw_id: int) -> None:
        self._origin = origin
        self._draw_id = draw_id
        self._draws = 0  # counts while tracing, so the graph itself holds no state

    @property
    def file(self) -> tf.Tensor:
        """Which of the plan's files the example came from, as an int64 scalar."""
        return self._origin[2]

    def seed(self) -> tf.Tensor:
        """Returns an int64 [2] seed for a stateless op, another one at each call."""
        self._draws += 1
        return tf.stack([mix(self._origin), (self._draw_id << 32) + self._draws])

    def uniform(
        self, low: Any = 0, high: Any = 1, shape: Any = (), dtype: tf.DType = tf.float32
    ) -> tf.Tensor:
        """Draws from [low, high). For integers too, low == high gives low."""
        if dtype.is_integer:
            low = tf.cast(low, dtype)
            high = tf.maximum(tf.cast(high, dtype), low + 1)
        return tf.random.stateless_uniform(shape, self.seed(), low, high, dtype)

    def chance(self, probability: float) -> tf.Tensor:
        """Draws a bool that is true with this probability."""
        return self.uniform() < probability
