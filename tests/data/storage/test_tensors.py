import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.core.framework import tensor_pb2, tensor_shape_pb2

from bakeline.data.storage import tensors
from bakeline.errors import DataError
from bakeline.protos import record_pb2

WRITTEN = """float16 bfloat16 float32 float64 complex64 complex128 bool
int8 int16 int32 int64 uint8 uint16 uint32 uint64"""
DTYPES = [getattr(tf, name) for name in WRITTEN.split()]
READ = [tf.as_dtype(number) for number in range(1, 34) if number not in (20, 21)]
SHAPES = [(), (1,), (0,), (5,), (2, 0, 3), (2, 3), (3, 1, 50)]


def message(dtype, shape, **values):
    dims = {"dim": [{"size": size} for size in shape]}
    number = getattr(dtype, "as_datatype_enum", dtype)
    return tensor_pb2.TensorProto(dtype=number, tensor_shape=dims, **values).SerializeToString()


def stored(array):
    array = np.asarray(array, object if isinstance(array, bytes) else None)
    # Bytes tell NaNs apart, but an integer of under 8 bits leaves some of its byte unspecified.
    by_value = array.dtype.name in ("object", "int2", "int4", "uint2", "uint4")
    values = array.tolist() if by_value else array.tobytes()
    return array.shape, array.dtype.name, values


def assert_parses_as_tensorflow(data, dtype):
    try:
        expected = tf.io.parse_tensor(data, dtype).numpy()
    except tf.errors.InvalidArgumentError:
        with pytest.raises(DataError):
            tensors.parse(data)
        return
    for given_data in (data, np.frombuffer(data, np.uint8)):
        found = tensors.parse(given_data)
        assert found.dtype == tensors.dtype_of(dtype.as_datatype_enum)
        values = found[dtype.name] if dtype.is_quantized else found
        assert stored(values) == stored(expected)


@pytest.mark.parametrize(
    "theirs",
    [
        *(tf.train.Example, tf.train.SequenceExample, tf.train.Features, tf.train.Feature),
        *(tf.train.FeatureList, tf.train.FeatureLists),
        *(tf.train.BytesList, tf.train.FloatList, tf.train.Int64List),
        *(tensor_pb2.TensorProto, tensor_shape_pb2.TensorShapeProto),
    ],
)
def test_our_messages_have_tensorflows_fields(theirs):
    def facts(field):
        kind = field.TYPE_INT32 if field.enum_type else field.type
        inner = field.message_type and field.message_type.name
        return field.number, kind, inner, field.has_presence, field.is_packed, field.default_value

    fields = theirs.DESCRIPTOR.fields_by_name
    ours = getattr(record_pb2, theirs.__name__).DESCRIPTOR.fields_by_name
    assert all(facts(field) == facts(fields[name]) for name, field in ours.items())
    assert len(ours) == len(fields) or "Tensor" in theirs.__name__


def test_dtypes_have_tensorflows_numbers():
    for dtype in READ:
        assert tensors.dtype_of(dtype.as_datatype_enum) == np.dtype(dtype.as_numpy_dtype)
        assert tensors.number_of(np.dtype(dtype.as_numpy_dtype)) == dtype.as_datatype_enum
    assert [tensors.number_of(np.dtype(name)) for name in (">i4", "S3", "U1", "q")] == [3, 7, 7, 9]
    assert {tensors.dtype_of(number) for number in (-1, 0, 20, 21, 101)} == {None}
    assert {tensors.number_of(np.dtype(name)) for name in ("M8[s]", "V2", "i4,i4")} == {None}


@pytest.mark.parametrize("dtype", DTYPES, ids=repr)
def test_numbers_are_serialized_as_tensorflow_does(dtype):
    random = np.random.default_rng(0)
    for shape in SHAPES:
        array = np.asarray(random.integers(0, 100, shape)).astype(dtype.as_numpy_dtype).T
        expected = tf.io.serialize_tensor(tf.constant(array)).numpy()
        assert tensors.serialize(array) == expected
        if dtype != tf.bfloat16:
            assert tensors.serialize(array.astype(array.dtype.newbyteorder())) == expected
        assert_parses_as_tensorflow(expected, dtype)


@pytest.mark.parametrize(
    "array",
    [
        np.array([[b"a\0", b""], [b"\xff", "é"]], object).T,
        np.array(b"", object),
        np.empty((0, 2), object),
        np.array(["é", "bc"]),
        np.array([b"a", b"bc"]),
    ],
)
def test_strings_are_serialized_as_tensorflow_does(array):
    expected = tf.io.serialize_tensor(tf.constant(array, tf.string)).numpy()
    assert tensors.serialize(array) == expected
    assert_parses_as_tensorflow(expected, tf.string)


@pytest.mark.parametrize("dtype", READ, ids=repr)
def test_listed_values_are_repeated_cut_and_cast_as_tensorflow_does(dtype):
    random = np.random.default_rng(0)
    for count in (0, 1, 2, 5, 6, 13):
        ints = random.integers(-(2**31), 2**31, count)
        values = {
            **dict.fromkeys(["float_val", "double_val", "scomplex_val", "dcomplex_val"], ints / 7),
            **dict.fromkeys(["int_val", "half_val"], ints),
            **{"int64_val": ints << 30, "bool_val": ints > 0, "uint32_val": ints + 2**31},
            "uint64_val": ints.astype(np.uint64),
            "string_val": np.array([random.bytes(n % 3) + b"\0" for n in ints], object),
        }
        lists = {name: array.tolist() for name, array in values.items()}
        for shape in SHAPES[:-1]:
            data = message(dtype, shape, float8_val=random.bytes(count), **lists)
            assert_parses_as_tensorflow(data, dtype)


@settings(max_examples=300)
@given(
    st.sampled_from([tf.uint8, tf.int16, tf.string]),
    st.lists(
        st.sampled_from(
            [
                *(b"\x12\x04\x12\x02\x08\x02", b"\x12\x02\x12\x00", b"\x18\x00", b"\x38\x07"),
                *(b"\x22\x02ab", b"\x22\x04\x01\x01ab", b"\x22\x00", b"\x22\x01\x00", b"\x42\x01s"),
                *(b"\x22\x82\x00cd", b"\x22\x02\x80\x80", b"\xf8\x07\x01", b"\x22\x09", b"\x22"),
            ]
        ),
        max_size=4,
    ),
)
def test_fields_in_any_order_are_read_or_refused_as_tensorflow_does(dtype, fields):
    assert_parses_as_tensorflow(bytes([8, dtype.as_datatype_enum]) + b"".join(fields), dtype)


def test_an_array_is_viewed_and_bytes_are_copied():
    data = tensors.serialize(np.arange(300, dtype=np.float32).reshape(3, 100))
    array = np.frombuffer(bytearray(b"..." + data), np.uint8)[3:]
    assert np.shares_memory(tensors.parse(array), array)
    assert tensors.parse(data).flags.writeable


def test_pillows_true_becomes_one():
    pillows = np.array([255, 0], np.uint8)
    assert tensors.serialize(pillows.view(bool)) == tensors.serialize([True, False])
    data = message(tf.bool, [2], tensor_content=pillows.tobytes())
    assert tensors.parse(data).tobytes() == b"\1\0"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\xff no tensor", "no serialized tensor"),
        (b"", "unknown dtype, number 0"),
        (message(tf.variant, []), "unknown dtype, number 21"),
        (message(tf.int8, [-1, -2]), "negative size"),
        (message(tf.int16, [3], tensor_content=b"abcd"), r"int16 \[3\], which takes 6 bytes.* 4"),
        (message(tf.int16, [2**30 + 1], int_val=[1]), "2 GiB"),
        (message(tf.string, [2**62, 2**62]), "2 GiB"),
        (message(tf.string, [2], tensor_content=b"\1\5ab"), r"do not hold its 2 string"),
        (message(tf.int8, [0, 2**62, 2**62]), "more than an array can have"),
        (message(tf.int8, [1] * 100), "more than an array can have"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_tensor_is_refused(data, words):
    with pytest.raises(DataError, match=words):
        tensors.parse(data)


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.zeros(1, "M8[s]"), "cannot be datetime64"),
        (np.array([None]), "not NoneType"),
        (np.broadcast_to(np.int16(0), 2**30 + 1), "2 GiB"),
    ],
    ids=["dates", "objects", "large"],
)
def test_what_no_tensor_holds_is_refused(array, words):
    with pytest.raises(DataError, match=words):
        tensors.serialize(array)
