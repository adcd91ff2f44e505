"""A plan as a Python iterable, each of whose iterations is the next epoch.

An iteration that takes at most one of several batches is a peek, and counts as no epoch. Ranks use
the GPU that is current at their first batch.
"""

import logging
import numbers
import secrets
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from bakeline.data.core.plan import Plan
from bakeline.data.engine import handover, ranks, state
from bakeline.data.engine.batches import Batches
from bakeline.data.engine.chunk import Progress
from bakeline.data.engine.fallback import Fallback
from bakeline.data.engine.frameworks import Framework
from bakeline.data.engine.program import Batch
from bakeline.data.engine.run import Run
from bakeline.data.engine.state import Json, Position
from bakeline.data.order import stream
from bakeline.errors import ConfigError

_LOG = logging.getLogger("bakeline")
_LIGHTNING = ("lightning.pytorch.", "pytorch_lightning.")


class Loader:
    """What `build_on_device` returns.

    An iteration that takes at most one of several batches is a peek, and counts as no epoch.
    """

    def __init__(
        self,
        plan: Plan,
        fallback: Callable[[], Fallback],
        framework: Framework | None = None,
        *,
        seed: int | None = None,
        is_dataset: bool = False,
    ) -> None:
        """
        Args:
            plan: what to run.
            fallback: is called only if the plan needs it.
            framework: with one, elements stay where the kernels ran. Else they are NumPy arrays.
            seed: the framework's, for a plan that has none.
            is_dataset: then it finds no rank, and an endless stream with a seed is one stream.
        """
        ranks.check_process()
        self._plan, self._fallback, self.framework = plan, fallback, framework
        self._finds_rank, self._made = not is_dataset, dict[Any, Batches]()
        order, self._seed = plan.order, seed if plan.seed is None else plan.seed
        has_epochs = order.reshuffles and (order.epochs is not None or plan.seed is None)
        self.advances = has_epochs or not is_dataset
        self._is_seed_fixed = self._seed is not None or not order.reshuffles
        self._epoch, self._start = 0, order.start  # of the next iteration
        self._state: Any = None  # of an epoch that is still to be continued
        self._latest: Position | None = None
        self._previous: Position | None = None  # one element before the latest
        self._shows_state, self._counts_tail = False, True
        self._lock = threading.RLock()
        if plan.state is not None:
            self.load_state_dict(plan.state)
            self._counts_tail = True
            self._position(self._state_epoch)
        if not ranks.may_choose_gpu(plan):  # A trainer may make its GPU current later.
            _ = self.batches.program

    @property
    def batches(self) -> Batches:
        """For this process's rank and GPU, which Lightning sets after the loader is made."""
        plan = self._plan
        if self._finds_rank and self.framework:
            plan = ranks.for_this_process(plan, self.framework)
        with self._lock:
            if (key := (plan.shard, plan.kernel_device)) not in self._made:
                stays = self.framework.stays_on_device if self.framework else None
                self._made = {key: Batches(plan, self._fallback, stays)}
            return self._made[key]

    @property
    def sampler(self) -> "Loader":
        """For loops that call `loader.sampler.set_epoch`, as Lightning does."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """The next iteration is that epoch, counted from 0. A resumed one still gives its tail."""
        if not isinstance(epoch, numbers.Integral) or not 0 <= int(epoch) < 2**31:
            raise ConfigError(f"epoch is {epoch!r}; give an integer from 0 up.")
        with self._lock:
            self._epoch, self._latest = int(epoch), None
            self._shows_state, self._is_seed_fixed = False, True

    def state_dict(self) -> Json:
        """The place after the last batch that any iterator gave, as plain JSON values."""
        with self._lock:
            position = self.latest()
            # Without a length, Lightning holds one batch that it has not trained on yet.
            is_ahead = sys._getframe(1).f_globals.get("__name__", "").startswith(_LIGHTNING)
            if is_ahead and self._latest and self.whole_length() is None:
                position = self._previous or position
        return self.batches.format.save(position)

    def load_state_dict(self, state_dict: Any) -> None:
        """The next iteration continues from a state, or from a list with every worker's."""
        first = self.batches.format.checked(state_dict)[0]
        with self._lock:
            self._state, self._state_epoch, self._seed = state_dict, first["epoch"], first["seed"]
            self._epoch = first["epoch"] + (first["finished"] and self.advances)
            self._latest, self._start, self._counts_tail = None, 0, False
            self._shows_state = self._is_seed_fixed = True

    def latest(self) -> Position:
        with self._lock:
            return self._latest or self._position(self._state_epoch if self._shows_state else None)

    def whole_length(self) -> int | None:
        """The elements of an epoch; None if it is endless, or steps can change that."""
        return self.batches.count(self.batches.first(0))

    def next_length(self, *, drops: bool = False) -> int | None:
        with self._lock:
            return self.batches.count(self._position(), drops=drops)

    def __len__(self) -> int:
        """That of an epoch. After `state=` or `start_step`, what is left of the first."""
        length = self.next_length() if self._counts_tail else self.whole_length()
        if length is None:
            raise TypeError("The stream is endless, or its steps drop or split examples.")
        return length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> "BatchIterator":
        ranks.check_process()
        return BatchIterator(self)

    def continued(self, position: Position) -> "BatchIterator":
        """For a restored checkpoint. Later iterations follow it."""
        with self._lock:
            self._seed, self._epoch, self._latest = position.seed, position.epoch, position
            self.count_epoch(position.epoch)
        return BatchIterator(self, position)

    def begin(self) -> Position:
        """Where a new iteration starts."""
        with self._lock:
            position = self._position()
            if not self._is_seed_fixed and self.batches.shard.count == 1:
                self._seed = None  # so that even peeks differ
        if self._plan.seed is None:
            own = stream.seed_of_epoch(position.seed, position.epoch * self._plan.order.reshuffles)
            _LOG.info("No seed is set. `seed: %d` gives this iteration again.", own)
        return position

    def note(self, position: Position, previous: Position | None) -> None:
        self._latest, self._previous = position, None if position.is_finished else previous

    def count_epoch(self, epoch: int) -> None:
        with self._lock:
            if self.advances and epoch == self._epoch:
                self._epoch, self._state, self._start = epoch + 1, None, 0

    def _position(self, epoch: int | None = None) -> Position:
        if self._start and self._finds_rank and (length := self.whole_length()):
            passed = (self._start - 1) // (examples := length * self.batches.size)  # whole epochs
            self._start, self._epoch = self._start - passed * examples, self._epoch or passed
        epoch = self._epoch if epoch is None else epoch
        if self._state is not None and epoch == self._state_epoch:
            return self.batches.format.load(self._state)
        if self._seed is None:
            self._seed = secrets.randbits(state.SEED_BITS)
        return self.batches.first(self._seed, epoch, self._start)


class BatchIterator:
    """It takes its place in the stream with its first element, when its threads start too.

    They end with the last element, an error, or the iterator. Threads may share it.
    """

    def __init__(self, loader: Loader, position: Position | None = None) -> None:
        self._loader, self._given, self._elements = loader, position, 0
        self._run: Run | None = None
        self._lock = threading.RLock()
        self._batches: Batches | None = None

    def __iter__(self) -> "BatchIterator":
        return self

    def __next__(self) -> Any:
        handover.mark_returned()  # first: taking a batch starts another, which can use that memory
        return self._next(self._converted)

    def next_batch(self) -> Batch:
        return self._next(lambda batch: batch)

    @property
    def batches(self) -> Batches:
        self._batches = self._batches or self._loader.batches
        return self._batches

    @property
    def position(self) -> Position:
        with self._lock:
            self._given = self._given or self._loader.begin()
            return self._given

    def state_dict(self) -> Json:
        """The place after the last element, as plain JSON values."""
        return self.batches.format.save(self.position)

    def pass_over_batch(self, *, keeps_length: bool) -> None:
        """After an error. With keeps_length, as many examples are repeated at the end."""
        position, size = self.position, self.batches.size
        progress = Progress(position.progress.taken + size)
        self._given = position._replace(
            progress=progress, given=position.given + size * (not keeps_length)
        )

    def close(self) -> None:
        """Ends the threads and frees their buffers. Another element would start them again."""
        if self._run is not None:
            self._stop()
            self._run = None

    def _next(self, convert: Callable[[Batch], Any]) -> Any:
        with self._lock:
            position = self.position
            try:
                if position.is_finished:
                    raise StopIteration
                if self._run is None:
                    self._run = Run(self.batches, position)
                    self._stop = weakref.finalize(self, self._run.stop)
                element = convert(batch := self._run.next())
            except BaseException as error:
                self.close()
                if isinstance(error, StopIteration):
                    self._move_to(position._replace(is_finished=True), counts=True)
                raise
            given, self._elements = position.given + len(batch.origins), self._elements + 1
            position = position._replace(progress=batch.progress, to_pass=0, given=given)
            is_last = self._elements == 1 and self.batches.count(position) == 0
            self._move_to(position, counts=self._elements == 2 or is_last)
            return element

    def _move_to(self, position: Position, *, counts: bool) -> None:
        if counts and self._elements <= 2:
            self._loader.count_epoch(position.epoch)
            self._elements = 3  # so that it counts once
        self._given, previous = position, self._given
        self._loader.note(position, previous)

    def _converted(self, batch: Batch) -> Any:
        framework, delivery = self._loader.framework or Framework(), self.batches.program.delivery
        arranged = delivery.arrange(
            handover.hand_over(batch.parts, framework, delivery.bfloat16_keys)
        )
        form = self.batches.plan.form
        return form.as_lists(arranged, framework.convert) if form else arranged
