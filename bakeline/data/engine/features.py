"""The features of a chunk's records, as padded tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.core.column import Column
from bakeline.data.steps.image_batch import Remarks
from bakeline.data.storage import wire

_KINDS = {tf.string: wire.BYTES, tf.float32: wire.FLOATS, tf.int64: wire.INTS}


class Schema:
    """The wanted keys, by their stored dtype. A record may lack any of them."""

    def __init__(self, lists: Mapping[str, tf.DType], scalars: Mapping[str, tf.DType]) -> None:
        dtypes = {**lists, **scalars}
        self.keys, self.places = wire.Keys(list(dtypes)), {k: i for i, k in enumerate(dtypes)}
        self.kinds = np.array([_KINDS[dtype] for dtype in dtypes.values()])
        self.is_scalar = np.array([key in scalars for key in dtypes])


class Features:
    """A record that does not fit the schema is marked as unusual, and gives empty lists."""

    def __init__(self, schema: Schema, data: np.ndarray, spans: np.ndarray) -> None:
        self.data, self.spans, self.remarks = data, spans, Remarks(len(spans))
        parsed, lists, self._numbers = schema.keys.find(data, spans)
        kinds, counts, starts = lists.transpose(2, 0, 1)
        wrong = (kinds != schema.kinds) & (kinds != wire.ABSENT)
        wrong |= schema.is_scalar & (starts != 0) & (counts != 1)
        self.require(parsed & ~wrong.any(axis=1))
        lists[self.remarks.unusual] = 0
        self._lists, self._places = lists.transpose(1, 0, 2).copy(), schema.places
        self._kinds, self._widths = schema.kinds.tolist(), counts.max(axis=0).tolist()

    def require(self, conditions: np.ndarray) -> None:
        self.remarks.unusual |= ~conditions

    def counts(self, key: str) -> np.ndarray:
        return self._lists[self._places[key], :, 1]

    def width(self, key: str) -> int:
        """The largest of the counts."""
        return self._widths[self._places[key]]

    def table(self, key: str, width: int | None = None) -> np.ndarray:
        """[records, width], padded with zeros. Strings give their start and stop in `data`."""
        place = self._places[key]
        arguments = (
            self._numbers,
            self._lists[place],
            self._widths[place] if width is None else width,
        )
        if self._kinds[place] == wire.FLOATS:
            return wire.padded_floats(self.data, *arguments)
        read = wire.padded_ints if self._kinds[place] == wire.INTS else wire.string_spans
        return read(*arguments)

    def column(self, key: str, dtype: Any) -> Column:
        return Column(None, self.table(key).astype(dtype, copy=False), lengths=self.counts(key))

    def strings(self, spans: np.ndarray) -> np.ndarray:
        """The bytes objects at spans [N, 2]."""
        view = self.data.data
        return np.array([view[a:b].tobytes() for a, b in spans.tolist()], object)

    def string(self, key: str) -> np.ndarray:
        """Of a scalar: [records], with b"" where it is missing."""
        if not self.width(key):
            return np.full(len(self.spans), b"", object)
        return self.strings(self.table(key)[:, 0])
