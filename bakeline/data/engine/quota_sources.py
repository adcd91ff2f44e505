"""The segmentation dialect's sources: some are generated, and each has a share of an epoch."""

import numpy as np

from bakeline.data.core import drops
from bakeline.data.core.plan import Plan, Quota
from bakeline.data.core.warning_log import Finding, WarningLog
from bakeline.data.order import stream
from bakeline.data.storage import random_access
from bakeline.data.storage.random_access import IndexedFiles, Payloads


class PartlyGenerated:
    """Like IndexedFiles, for a plan in which some files are only the names of generated sources."""

    def __init__(self, plan: Plan, log: WarningLog) -> None:
        owners = [source for source in plan.records.sets for _ in source.files]
        self._made = [source.generated for source in owners]
        self._is_stored = np.array([not record for record in self._made])
        self._places = self._is_stored.cumsum() - 1  # among the stored files
        counts = np.array([(source.quota or Quota()).count for source in owners])
        self._stored = None
        if stored := [
            file for file, made in zip(plan.records.files, self._made, strict=True) if not made
        ]:
            self._stored = IndexedFiles(stored, plan.index_dir, log, skips=False)
            counts[self._is_stored] = np.diff(self._stored.starts)
        self.starts = np.concatenate([[0], counts.cumsum()])
        self.reads_ahead = bool(self._stored and self._stored.reads_ahead)

    def fingerprint(self) -> int:
        return self._stored.fingerprint() if self._stored else 0

    def check_unchanged(self) -> None:
        if self._stored:
            self._stored.check_unchanged()

    def sizes(self, files: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        sizes, wanted = np.zeros_like(files), self._is_stored[files]
        if self._stored:
            sizes[wanted] = self._stored.sizes(self._places[files[wanted]], numbers[wanted])
        return sizes

    def expect(self, files: np.ndarray, numbers: np.ndarray) -> object:
        wanted = self._is_stored[files]
        return self._stored and self._stored.expect(self._places[files[wanted]], numbers[wanted])

    def read(self, files: np.ndarray, numbers: np.ndarray) -> Payloads:
        payloads, damage = [self._made[file] for file in files], {}
        if self._stored and len(wanted := self._is_stored[files].nonzero()[0]):
            read = self._stored.read(self._places[files[wanted]], numbers[wanted])
            damage = {int(wanted[place]): cause for place, cause in read.damage.items()}
            for i, (start, stop) in zip(wanted, read.spans, strict=True):
                payloads[i] = read.data[start:stop].tobytes()
        return random_access.joined(payloads)._replace(damage=damage)


def order_of(plan: Plan, sizes: tuple[int, ...], log: WarningLog) -> stream.Quotas:
    """Also reports each num_examples that proves wrong."""
    is_cut, counts, repetitions = len(plan.records.sets) > 1, [], []
    for source, size in zip(plan.records.sets, sizes, strict=True):
        quota = source.quota or Quota()
        missing, spare = drops.wrong_count_kinds(source, is_cut=is_cut)
        if quota.count and quota.count != size:
            log.report(
                Finding(spare, 1) if size > quota.count else Finding(missing, quota.count - size)
            )
        counts.append((min(size, quota.count) if is_cut else size) * quota.repetitions)
        repetitions.append(quota.repetitions)
    return stream.Quotas(
        sizes, tuple(counts), tuple(repetitions), plan.order.epochs, plan.order.shuffle
    )
