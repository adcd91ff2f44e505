"""Record files as the engine's source: opens them, and gives their order."""

import dataclasses
from typing import Any

import numpy as np

from bakeline.data.core.plan import RecordSource, Shard
from bakeline.data.engine import quota_sources, sources
from bakeline.data.engine.aspect_ratios import ByAspectRatio
from bakeline.data.engine.record_stage import RecordStage
from bakeline.data.engine.stage import Resources
from bakeline.data.layouts.identity import read_labels
from bakeline.data.order import stream
from bakeline.data.storage.random_access import IndexedFiles


class RecordReader(RecordStage):
    def __init__(self, source: RecordSource, resources: Resources) -> None:
        plan, log = resources.plan, resources.log
        files: IndexedFiles | quota_sources.PartlyGenerated
        if any(each.generated for each in source.sets):
            files = quota_sources.PartlyGenerated(plan, log)
        else:
            files = IndexedFiles(source.files, plan.index_dir, log, skips=plan.skip_bad_records)
        super().__init__(source, files, resources)
        self.fingerprint, self.sizes = files.fingerprint, files.sizes
        self.check_unchanged = files.check_unchanged
        self._expect, self.reads_ahead = files.expect, files.reads_ahead
        self.is_mixed = len(source.sets) > 1
        self.order_settings = sources.common_settings(plan.order)
        self.order_details: dict[str, Any] = {}
        self.positions = self._positions()

    def expect(self, files: np.ndarray, numbers: np.ndarray) -> object:
        """As that of IndexedFiles, for the records that are not in the cache."""
        if cache := self._cache:
            wanted = cache.lacks(self.starts[files] + numbers)
            files, numbers = files[wanted], numbers[wanted]
        return self._expect(files, numbers)

    def release(self) -> None:
        """Its few files close with it."""

    def _positions(self) -> sources.Positions:
        """Also notes the settings that they depend on."""
        source, plan, settings = self._source, self._resources.plan, self.order_settings
        order, workers = plan.order, (plan.shard or Shard()).count
        if groups := order.identities:
            settings["identity_batches"] = dataclasses.asdict(groups)
            labels = read_labels(source.files, groups, workers)
            return stream.IdentityBatches(labels, groups.p, groups.k, order.epochs, workers)
        ranges = map(source.file_numbers, range(len(source.sets)))
        sizes = tuple(int(self.starts[r.stop] - self.starts[r.start]) for r in ranges)
        self.order_details["number of records in each input_path"] = list(sizes)
        if source.sets[0].quota:
            quotas = quota_sources.order_of(plan, sizes, self._resources.log)
            settings |= {"num_examples": list(quotas.counts), "repetitions": list(quotas.passes)}
            return quotas
        weights = stream.whole_weights(source.shares)
        if self.is_mixed:  # Then the sets' ends decide the turns too.
            settings |= {"sample_from_datasets_weights": weights, "num_epochs": order.epochs or 0}
        mixture = stream.Mixture(
            sizes, tuple(weights), order.epochs, order.shuffle, order.keep_one_in
        )
        if not order.by_aspect_ratio:
            return mixture
        settings["group_by_aspect_ratio"] = True
        options = getattr(source.layout, "options", None)
        self.order_details["apply_exif_orientation"] = options and options.apply_exif_orientation
        self.order_details["num_epochs"] = order.epochs or 0  # which ends the last window
        return ByAspectRatio(mixture, source.layout, self._files)
