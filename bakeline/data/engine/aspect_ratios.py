"""Reorders a stream so that neighbours have similar aspect ratios."""

import functools
import math

import numpy as np
import tensorflow as tf

from bakeline.data.codecs.images import header
from bakeline.data.core.plan import Plan
from bakeline.data.engine.features import Features, Schema
from bakeline.data.layouts.declared import DeclaredLayout
from bakeline.data.order.stream import Mixture
from bakeline.data.storage.random_access import Records
from bakeline.errors import ConfigError

WINDOW = 1024  # positions that are sorted together. Saved states depend on it, and on the next.
_GROUPS_FOR_A_DOUBLING = 4
_UNKNOWN, _READ_AT_ONCE = -128, 64


class ByAspectRatio:
    """Sorts each window by epoch and then group, up and down in turn. A group keeps its order."""

    unit = 1

    def __init__(self, order: Mixture, plan: Plan, files: Records) -> None:
        layout, key = getattr(plan.layout, "layout", plan.layout), "image/encoded"
        if isinstance(layout, DeclaredLayout):
            key = next((feature.key for feature in layout.features if feature.type == "IMAGE"), "")
        if not (key and hasattr(layout, "decoding")):
            raise ConfigError("group_by_aspect_ratio needs records that hold one image file each.")
        self._order, self._files, self.length = order, files, order.length
        self._key, self._turns = key, layout.decoding.apply_exif_orientation
        self._schema = Schema({}, {key: tf.string})
        self._groups = np.full(files.starts[-1], _UNKNOWN, np.int8)
        self._window = functools.lru_cache(8)(self._sorted)

    def records(self, positions: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        windows, places = np.divmod(positions, WINDOW)
        found = np.empty((2, len(positions)), np.int64)
        for window in set(windows.tolist()):
            found[:, windows == window] = self._window(seed, window)[:, places[windows == window]]
        return found[0], found[1]

    def _sorted(self, seed: int, window: int) -> np.ndarray:
        order, start = self._order, window * WINDOW
        positions = np.arange(start, min(start + WINDOW, self.length or start + WINDOW))
        found = np.array(order.records(positions, seed))
        unknown = np.unique(found[1][self._groups[found[1]] == _UNKNOWN])
        for first in range(0, len(unknown), _READ_AT_ONCE):
            self._measure(unknown[first : first + _READ_AT_ONCE])
        passes = positions * order.keep_one_in // sum(order.sizes)
        signs = 1 - (window + passes) % 2 * 2
        return found[:, np.lexsort([self._groups[found[1]] * signs, passes])]

    def _measure(self, records: np.ndarray) -> None:
        starts = self._files.starts
        files = starts.searchsorted(records, "right") - 1
        read = self._files.read(files, records - starts[files])
        images = Features(self._schema, read.data, read.spans).string(self._key)
        self._groups[records] = list(map(self._group, images))

    def _group(self, file: bytes) -> int:
        """A bad image counts as square, and is reported in its turn."""
        size, orientation = header(file) or ((1, 1), None)
        sign = -1 if self._turns and orientation in (5, 6, 7, 8) else 1
        return sign * min(
            max(round(_GROUPS_FOR_A_DOUBLING * math.log2(size[1] / size[0])), -99), 99
        )
