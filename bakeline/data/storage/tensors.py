"""Serialized tensors, as tf.io.serialize_tensor writes them and tf.io.parse_tensor reads them."""

import functools
import itertools
import math
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from bakeline.bools import plain_bools
from bakeline.data.core.records import MAX_RECORD_BYTES
from bakeline.errors import DataError
from bakeline.protos.record_pb2 import TensorProto

# By TensorFlow's DataType number: the dtype, and the field that can list its values.
_NUMPY_TYPES: dict[int, tuple[Any, str]] = {
    1: (np.float32, "float_val"),
    2: (np.float64, "double_val"),
    3: (np.int32, "int_val"),
    4: (np.uint8, "int_val"),
    5: (np.int16, "int_val"),
    6: (np.int8, "int_val"),
    7: (object, "string_val"),
    8: (np.complex64, "scomplex_val"),
    9: (np.int64, "int64_val"),
    10: (np.bool_, "bool_val"),
    11: ([("qint8", np.int8)], "int_val"),
    12: ([("quint8", np.uint8)], "int_val"),
    13: ([("qint32", np.int32)], "int_val"),
    15: ([("qint16", np.int16)], "int_val"),
    16: ([("quint16", np.uint16)], "int_val"),
    17: (np.uint16, "int_val"),
    18: (np.complex128, "dcomplex_val"),
    19: (np.float16, "half_val"),
    22: (np.uint32, "uint32_val"),
    23: (np.uint64, "uint64_val"),
}
# These go by their names in ml_dtypes, which can take a second to import.
_ML_TYPES = {
    14: ("bfloat16", "half_val"),
    24: ("float8_e5m2", "float8_val"),
    25: ("float8_e4m3fn", "float8_val"),
    26: ("float8_e4m3fnuz", "float8_val"),
    27: ("float8_e4m3b11fnuz", "float8_val"),
    28: ("float8_e5m2fnuz", "float8_val"),
    29: ("int4", "int_val"),
    30: ("uint4", "int_val"),
    31: ("int2", "int_val"),
    32: ("uint2", "int_val"),
    33: ("float4_e2m1fn", "float8_val"),
}
_LISTS = {number: field for number, (_, field) in (_NUMPY_TYPES | _ML_TYPES).items()}
_NUMPY_NUMBERS = {np.dtype(dtype): number for number, (dtype, _) in _NUMPY_TYPES.items()}
_ML_NUMBERS = {name: number for number, (name, _) in _ML_TYPES.items()}

_DTYPE_TAG, _SHAPE_TAG, _VERSION_TAG, _CONTENT_TAG = 0x08, 0x12, 0x18, 0x22


@functools.lru_cache
def dtype_of(number: int) -> np.dtype | None:
    """The dtype of one of TensorFlow's DataType numbers, if it has one. Strings are objects."""
    if number in _ML_TYPES:
        import ml_dtypes

        scalar = getattr(ml_dtypes, _ML_TYPES[number][0], None)  # older releases have fewer
        return None if scalar is None else np.dtype(scalar)
    return np.dtype(_NUMPY_TYPES[number][0]) if number in _NUMPY_TYPES else None


def number_of(dtype: np.dtype) -> int | None:
    """TensorFlow's DataType number, if it has one. Byte order plays no part, and text is object."""
    if dtype.kind in "SUT":
        dtype = np.dtype(object)
    return _ML_NUMBERS.get(dtype.name) or _NUMPY_NUMBERS.get(dtype.newbyteorder("="))


def serialize(array: Any) -> bytes:
    """Takes numbers, bools, bytes or text, which is stored as UTF-8."""
    array = plain_bools(np.asarray(array))
    if (number := number_of(array.dtype)) is None:
        raise DataError(f"A tensor cannot be {array.dtype}. Cast it to numbers, bools or text.")
    tensor = TensorProto(dtype=number, tensor_shape={"dim": [{"size": n} for n in array.shape]})
    if _LISTS[number] == "string_val":
        strings = list(map(_as_bytes, array.flat))
        _require_room(array.shape, sum(map(len, strings)))
        tensor.string_val.extend(strings)
    else:
        _require_room(array.shape, array.nbytes)
        tensor.tensor_content = array.astype(array.dtype.newbyteorder("="), copy=False).tobytes()
    return tensor.SerializeToString()


def parse(data: bytes | np.ndarray) -> np.ndarray:
    """The array in bytes, or in contiguous uint8 data. Raises DataError if there is none.

    Where data is an array and holds the numbers as they lie in memory, the result is a view of it.
    """
    tensor, content = _split(memoryview(data))  # type: ignore[arg-type]
    shape = [axis.size for axis in tensor.tensor_shape.dim]
    if (dtype := dtype_of(tensor.dtype)) is None:
        raise DataError(f"The tensor has an unknown dtype, number {tensor.dtype}.")
    if min(shape, default=0) < 0:
        raise DataError(f"The tensor's shape, {shape}, has a negative size.")
    count = math.prod(shape)
    _require_room(shape, count * dtype.itemsize)
    if not (count and content):
        values = _filled(_listed_values(tensor, dtype), count)
    elif dtype.kind == "O":
        values = _packed_strings(content, count)
    elif len(content) == count * dtype.itemsize:
        values = np.frombuffer(content, dtype)
        values = values if isinstance(content.obj, np.ndarray) else values.copy()
    else:
        raise DataError(
            f"The tensor is {dtype} {shape}, which takes {count * dtype.itemsize:,} bytes, but it "
            f"has {len(content):,}."
        )
    try:
        return plain_bools(values.reshape(shape))
    except ValueError:
        raise DataError(f"The tensor's shape, {shape}, is more than an array can have.") from None


def _as_bytes(value: Any) -> bytes:
    if not isinstance(value, str | bytes):
        raise DataError(f"A tensor of objects holds bytes or text, not {type(value).__name__}.")
    return value.encode() if isinstance(value, str) else bytes(value)


def _require_room(shape: Any, size: int) -> None:
    if size > MAX_RECORD_BYTES:
        raise DataError(
            f"The tensor claims more than the 2 GiB that a record holds. Its sizes are {[*shape]}."
        )


def _split(data: memoryview) -> tuple[TensorProto, memoryview]:
    """The message and its tensor_content. That is not copied if it comes last, as is usual."""
    at = 0
    try:
        while at < len(data) and data[at] in (_DTYPE_TAG, _SHAPE_TAG, _VERSION_TAG, _CONTENT_TAG):
            value, after = _varint(data, at + 1)
            if data[at] == _CONTENT_TAG and after + value == len(data):
                return TensorProto.FromString(data[:at].tobytes()), data[after:]
            at = after if data[at] in (_DTYPE_TAG, _VERSION_TAG) else after + value
        tensor = TensorProto.FromString(data.tobytes())
    except DecodeError:
        raise DataError("These bytes are no serialized tensor.") from None
    return tensor, memoryview(tensor.tensor_content)


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """The value, and the place after it."""
    value = 0
    for i, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * i
        if byte < 128:
            return value, at + i + 1
    raise DecodeError


def _listed_values(tensor: TensorProto, dtype: np.dtype) -> np.ndarray:
    field = _LISTS[tensor.dtype]
    values = list(getattr(tensor, field))
    if field in ("half_val", "float8_val"):
        return np.array(values, np.int32).astype(f"u{dtype.itemsize}").view(dtype)
    if dtype.kind == "c":
        return np.array(values[: len(values) // 2 * 2], f"f{dtype.itemsize // 2}").view(dtype)
    return np.array(values, np.int32 if field == "int_val" else dtype).astype(dtype, copy=False)


def _filled(values: np.ndarray, count: int) -> np.ndarray:
    """count values: the last one repeats, and without any they are zeros or empty strings."""
    if len(values) >= count:
        return values[:count]
    filled = np.zeros(count, values.dtype)
    filled[: len(values)] = values
    if len(values) or values.dtype.kind == "O":
        filled[len(values) :] = values[-1] if len(values) else b""
    return filled


def _packed_strings(content: memoryview, count: int) -> np.ndarray:
    """tensor_content has the length of each string, and then the bytes of each."""
    misfit = DataError(f"The tensor's {len(content):,} bytes do not hold its {count:,} string(s).")
    at, lengths = 0, []
    try:
        for _ in range(count):
            length, at = _varint(content, at)
            lengths.append(length)
    except DecodeError:
        raise misfit from None
    if at + sum(lengths) != len(content):
        raise misfit
    bounds = itertools.accumulate(lengths, initial=at)
    return np.array([content[a:b].tobytes() for a, b in itertools.pairwise(bounds)], object)
