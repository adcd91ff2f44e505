"""The states of a dataset on the batch engine, which cannot see the buffers that come after it."""

import collections
import numbers
import weakref

import tensorflow as tf

from bakeline.data.engine.chunk import Progress
from bakeline.data.engine.loader import BatchIterator, Loader
from bakeline.data.engine.program import Batch
from bakeline.data.engine.state import Json, Position
from bakeline.errors import ConfigError

_MOST_BUFFERED = 4096


class DatasetStates:
    """Its `cardinality` is that of every iteration but a resumed one."""

    def __init__(self, loader: Loader) -> None:
        self._loader, self._batches = loader, loader.batches
        length = loader.whole_length() if loader.advances else loader.next_length()
        is_endless = self._batches.order.length is None
        other = tf.data.INFINITE_CARDINALITY if is_endless else tf.data.UNKNOWN_CARDINALITY
        self.cardinality: int = other if length is None else length
        self._recent: collections.deque[Position] = collections.deque(maxlen=_MOST_BUFFERED)
        self._iterator: weakref.ref[BatchIterator] | None = None
        self._start: Position | None = None  # of the latest iteration
        self._in_latest = 0  # the elements that it has given
        self._before_latest = 0  # those of earlier iterations; -1 if one stopped early

    def next_batch(self, iterator: BatchIterator) -> Batch:
        if not (self._iterator and self._iterator() is iterator):
            if self._in_latest > 1 or self._has_ended():
                is_known = self._has_ended() and self._before_latest >= 0
                self._before_latest = self._before_latest + self._in_latest if is_known else -1
            elif self._in_latest:
                self._recent.pop()  # a peek
            self._iterator = weakref.ref(iterator)
            self._start, self._in_latest = iterator.position, 0
        batch = iterator.next_batch()
        self._recent.append(iterator.position)
        self._in_latest += 1
        return batch

    def _has_ended(self) -> bool:
        if not self._in_latest:
            return False
        return self._loader.latest().is_finished or self._batches.count(self._recent[-1]) == 0

    def state_dict(self, batches_taken: int | None = None) -> Json:
        """The place in the stream, as plain JSON values. `state=` continues from it.

        Args:
            batches_taken: the elements that your loop has used, in this iteration or in all.
                Without it, the place is after the last that left this dataset, which may still wait
                in a later `prefetch`.
        """
        if batches_taken is not None:
            return self._batches.format.save(self._after(batches_taken))
        if self._batches.shard.is_of_context:
            raise ConfigError(
                "tf.distribute holds batches that the loop has not seen. Call "
                "state_dict(batches_taken=n), with the steps so far times this worker's replicas."
            )
        return self._loader.state_dict()

    def _after(self, count: int) -> Position:
        if not isinstance(count, numbers.Integral) or count < 0:
            raise ConfigError(f"batches_taken is {count!r}; give an integer from 0 up.")
        position, count = self._start or self._loader.latest(), int(count)
        if count > self._in_latest and self._before_latest:
            count = count - self._before_latest if self._before_latest > 0 else -_MOST_BUFFERED
        if not count:
            return position
        if 0 <= (back := self._in_latest - count) < len(self._recent):
            return self._recent[-1 - back]
        if count < 0 or not self._batches.format.keeps_all:
            raise ConfigError(
                f"batches_taken does not fit the latest iteration, of {self._in_latest} batches. "
                "Count from the start of that iteration."
            )
        while (left := self._batches.count(position)) is not None and count > left:
            if not self._batches.count(
                following := self._batches.first(position.seed, position.epoch + 1)
            ):
                break
            position, count = following, count - left
        taken = position.progress.taken + count * self._batches.size
        taken = min(taken, self._batches.examples_of_worker(position) or taken)
        return position._replace(progress=Progress(taken), given=taken)
