"""The wire parser agrees with protobuf, or says that it has not parsed."""

import numpy as np
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from bakeline.data.storage import wire

KEYS = ["a", "ab", "", "é" * 70]
LISTS = st.one_of(
    st.just({}),
    st.lists(st.binary(max_size=5), max_size=3).map(lambda v: {"bytes_list": {"value": v}}),
    st.lists(st.floats(width=32), max_size=3).map(lambda v: {"float_list": {"value": v}}),
    st.lists(st.integers(-(2**63), 2**63 - 1)).map(lambda v: {"int64_list": {"value": v}}),
)
RECORDS = st.dictionaries(st.sampled_from([*KEYS, "other"]), LISTS).map(
    lambda features: tf.train.Example(features={"feature": features}).SerializeToString()
)


def ours(record):
    data = np.frombuffer(bytearray(b"\xff" + record + b"\x01" * 9), np.uint8)
    parsed, lists, numbers = wire.Keys(KEYS).find(data, np.array([[1, 1 + len(record)]]))
    if not parsed[0]:
        return None
    values = {}
    for key, own in zip(KEYS, lists.transpose(1, 0, 2).copy(), strict=True):
        kind, count, _ = own[0]
        if kind == wire.BYTES:
            values[key] = [
                data[a:b].tobytes() for a, b in wire.string_spans(numbers, own, count)[0]
            ]
        elif kind == wire.FLOATS:
            values[key] = wire.padded_floats(data, numbers, own, count)[0].tolist()
        elif kind == wire.INTS:
            values[key] = wire.padded_ints(numbers, own, count)[0].tolist()
    return values


def theirs(record):
    features = tf.train.Example.FromString(record).features.feature
    kinds = {key: features[key].WhichOneof("kind") for key in KEYS if key in features}
    return {key: list(getattr(features[key], kind).value) for key, kind in kinds.items() if kind}


def only_asked_for(record):
    """Like TensorFlow's parser, ours does not look into other features."""

    def firsts(message):  # the values of field 1
        return list(tf.train.BytesList.FromString(message).value)

    entries = [entry for features in firsts(record) for entry in firsts(features)]
    asked = [entry for entry in entries if [b"", *firsts(entry)][-1] in map(str.encode, KEYS)]
    features = tf.train.BytesList(value=asked).SerializeToString()
    return tf.train.BytesList(value=[features]).SerializeToString()


@settings(max_examples=100)
@given(RECORDS)
def test_what_protobuf_writes_is_parsed(record):
    np.testing.assert_equal(ours(record), theirs(record))


@settings(max_examples=400)
@given(RECORDS, st.data())
def test_any_other_bytes_are_parsed_alike_or_not_at_all(record, data):
    at = data.draw(st.integers(0, len(record)))
    noise = data.draw(st.one_of(st.binary(max_size=2), RECORDS))
    record = record[:at] + noise + record[at + data.draw(st.integers(0, 2)) :]
    if (values := ours(record)) is not None:
        np.testing.assert_equal(values, theirs(only_asked_for(record)))
