"""The features of a chunk's records, as padded tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from bakeline.data.core.column import Column
from bakeline.data.core.record_issues import RecordIssues
from bakeline.data.core.specs import STRING
from bakeline.data.storage import random_access, wire
from bakeline.data.storage.random_access import Payloads
from bakeline.protos import record_pb2

NO_EXAMPLE = "It is no tf.train.Example. Write it anew, with the example's SerializeToString()."

_KINDS = {STRING: wire.BYTES, np.dtype(np.float32): wire.FLOATS, np.dtype(np.int64): wire.INTS}
_LISTS = {wire.BYTES: "a bytes_list", wire.FLOATS: "a float_list", wire.INTS: "an int64_list"}


class Schema:
    """The wanted keys, by their stored dtype. A record may lack any of them."""

    def __init__(self, lists: Mapping[str, Any], scalars: Mapping[str, Any]) -> None:
        dtypes = {**lists, **scalars}
        self.keys, self.places = wire.Keys(list(dtypes)), {k: i for i, k in enumerate(dtypes)}
        self.kinds = np.array([_KINDS[np.dtype(dtype)] for dtype in dtypes.values()])
        self.is_scalar = np.array([key in scalars for key in dtypes])

    def why_not(self, lists: np.ndarray, place: int) -> str:
        key, (kind, count, _), wanted = list(self.places)[place], lists[place], self.kinds[place]
        if kind != wanted:
            return f'"{key}" is {_LISTS[kind]}, but must be {_LISTS[wanted]}.'
        return f'"{key}" has {count} values, but must have one.'


class Features:
    """A record that does not fit the schema gets an error in `issues`, and gives empty lists."""

    def __init__(self, schema: Schema, read: Payloads) -> None:
        self.data, self.spans, self.issues = read.data, read.spans, RecordIssues()
        self.issues.errors |= read.damage
        parsed, lists, self._numbers = schema.keys.find(self.data, self.spans)
        if not parsed.all():
            parsed, lists, self._numbers = schema.keys.find(*self._rewritten(~parsed))
            self.issues.refuse(~parsed, NO_EXAMPLE)
            lists[~parsed] = 0
        kinds, counts, _ = lists.transpose(2, 0, 1)
        wrong = (kinds != wire.ABSENT) & (
            (kinds != schema.kinds) | (schema.is_scalar & (counts != 1))
        )
        if wrong.any():
            is_bad = wrong.any(axis=1)
            self.issues.refuse(is_bad, lambda i: schema.why_not(lists[i], wrong[i].argmax()))
            lists[is_bad] = 0
        self._lists, self._places = lists.transpose(1, 0, 2).copy(), schema.places
        self._kinds, self._widths = schema.kinds.tolist(), counts.max(axis=0).tolist()

    def _rewritten(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Adds these records to `data` as protobuf would write them. Returns it, and all spans."""
        added = random_access.joined(list(map(_as_usual, self.strings(self.spans[chosen]))))
        spans = self.spans.copy()
        spans[chosen] = added.spans + len(self.data)
        self.data = np.concatenate([self.data, added.data])
        return self.data, spans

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

    def integer(self, key: str, default: int = 0) -> np.ndarray:
        """Of a scalar: [records]."""
        return np.where(self.counts(key) > 0, self.table(key, 1)[:, 0], default)


def _as_usual(record: bytes) -> bytes:
    """Empty if protobuf refuses it too."""
    try:
        example = record_pb2.Example.FromString(record)
    except DecodeError:
        return b""
    example.DiscardUnknownFields()
    example.features.SetInParent()
    return example.SerializeToString()
