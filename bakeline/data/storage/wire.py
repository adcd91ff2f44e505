"""Finds features in serialized tf.train.Examples, without copying their values.

It reads only what protobuf's serializers write. A record with anything else, such as an unknown
field or a repeated key, is marked as not parsed, and is left to a full parser. Every read is
bounded by its enclosing message.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bakeline.kernels.runtime.threads import cpu_inline, cpu_kernel, cpu_quick

ABSENT, BYTES, FLOATS, INTS = range(4)  # the last three are Feature's field numbers


class Features(NamedTuple):
    """Where the wanted features of some records are."""

    parsed: np.ndarray  # bool [records]
    lists: np.ndarray  # int64 [records, keys, 3]: kind, number of values, first index in numbers
    numbers: np.ndarray  # int64: each integer; or a start and stop, of a string or of all floats


class Keys:
    def __init__(self, keys: Sequence[str]) -> None:
        encoded = [key.encode() for key in keys]
        self._text = np.frombuffer(bytearray().join(encoded), np.uint8)
        self._bounds = np.cumsum([0, *map(len, encoded)])

    def find(self, data: np.ndarray, spans: np.ndarray) -> Features:
        """Looks in uint8 data, at the records whose starts and stops are int64 spans [N, 2]."""
        return Features(*_find(data, spans, self._text, self._bounds))


@cpu_inline
def _varint(data: np.ndarray, at: int, stop: int) -> tuple[int, int]:
    """Returns the value and the place after it, which is -1 if it does not end in time."""
    value = np.int64(0)
    for i in range(min(stop - at, 10)):
        value |= np.int64(data[at + i] & 127) << (7 * i)
        if data[at + i] < 128:
            return value, at + i + 1  # type: ignore[return-value]
    return value, -1  # type: ignore[return-value]


@cpu_quick
def padded_ints(numbers: np.ndarray, lists: np.ndarray, width: int) -> np.ndarray:
    """int64 [records, width] from one key's lists [records, 3]. Those of other kinds give zeros."""
    table = np.zeros((len(lists), width), np.int64)
    for i, (kind, count, at) in enumerate(lists):
        for j in range(min(count, width) if kind == INTS else 0):
            table[i, j] = numbers[at + j]
    return table


def padded_floats(
    data: np.ndarray, numbers: np.ndarray, lists: np.ndarray, width: int
) -> np.ndarray:
    """Like padded_ints, for float32."""
    return _float_bytes(data, numbers, lists, width).ravel().view("f4").reshape(len(lists), width)


@cpu_quick
def _float_bytes(
    data: np.ndarray, numbers: np.ndarray, lists: np.ndarray, width: int
) -> np.ndarray:
    table = np.zeros((len(lists), 4 * width), np.uint8)
    for i, (kind, count, at) in enumerate(lists):
        for j in range(4 * min(count, width) if kind == FLOATS else 0):
            table[i, j] = data[numbers[at] + j]
    return table


@cpu_quick
def string_spans(numbers: np.ndarray, lists: np.ndarray, width: int) -> np.ndarray:
    """Like padded_ints, for the start and stop of each string: [records, width, 2]."""
    table = np.zeros((len(lists), 2 * width), np.int64)
    for i, (kind, count, at) in enumerate(lists):
        for j in range(2 * min(count, width) if kind == BYTES else 0):
            table[i, j] = numbers[at + j]
    return table.reshape(len(lists), width, 2)


@cpu_quick
def field(data: np.ndarray, at: int, stop: int, number: int) -> tuple[int, int]:
    """The start and stop of the length-delimited field at data[at], or -1s if it is no such."""
    if not 0 <= at < stop or data[at] != number * 8 + 2:
        return -1, -1
    length, start = _varint(data, at + 1, min(stop, at + 6))
    if start < 0 or length > stop - start:
        return -1, -1
    return start, start + length


@cpu_kernel
def _find(
    data: np.ndarray, spans: np.ndarray, text: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    parsed = np.zeros(len(spans), np.bool_)
    lists = np.zeros((len(spans), len(bounds) - 1, 3), np.int64)
    numbers = [np.int64(0)]
    for i in range(len(spans)):
        if 0 <= spans[i, 0] <= spans[i, 1] <= len(data):
            parsed[i] = _find_in(data, spans[i, 0], spans[i, 1], text, bounds, lists[i], numbers)
    return parsed, lists, np.array(numbers)


@cpu_kernel
def _find_in(
    data: np.ndarray,
    at: int,
    stop: int,
    text: np.ndarray,
    bounds: np.ndarray,
    lists: np.ndarray,
    numbers: list,
) -> bool:
    at, end = field(data, at, stop, 1)  # Example.features
    if end != stop:
        return False
    while at < stop:
        entry, at = field(data, at, stop, 1)
        key, key_end = field(data, entry, at, 1)
        feature, feature_end = field(data, key_end, at, 2)
        if feature < 0 or feature_end != at:
            return False
        wanted = _index_of(data[key:key_end], text, bounds)
        if wanted >= 0:
            if lists[wanted, 2]:  # numbers[0] is a placeholder, so this key came before
                return False
            lists[wanted, 2] = len(numbers)
            if feature < at and not _read_list(data, feature, at, lists[wanted], numbers):
                return False
    return True


@cpu_inline
def _index_of(key: np.ndarray, text: np.ndarray, bounds: np.ndarray) -> int:
    for index in range(len(bounds) - 1):
        if bounds[index + 1] - bounds[index] == len(key):
            same = 0
            while same < len(key) and key[same] == text[bounds[index] + same]:
                same += 1
            if same == len(key):
                return index
    return -1


@cpu_kernel
def _read_list(data: np.ndarray, at: int, stop: int, found: np.ndarray, numbers: list) -> bool:
    kind = found[0] = data[at] >> 3
    at, end = field(data, at, stop, np.int64(kind))
    if end != stop or not BYTES <= kind <= INTS:
        return False
    while at < stop:
        start, at = field(data, at, stop, 1)
        if start < 0 or (kind != BYTES and at != stop):  # numbers come packed in one field
            return False
        if kind == INTS:
            while start < at:
                value, start = _varint(data, start, at)
                if start < 0:
                    return False
                numbers.append(value)
                found[1] += 1
        else:
            if kind == FLOATS and (at - start) % 4:
                return False
            numbers.append(start)
            numbers.append(at)
            found[1] += 1 if kind == BYTES else (at - start) // 4
    return True
