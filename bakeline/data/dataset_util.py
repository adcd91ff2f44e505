"""Helpers for writing tf.train.Example records, and for iterating in a TF1 graph.

Unlike the Object Detection API's, read_examples_list skips blank lines and splits at tabs too, and
recursive_parse_xml_to_dict warns when it keeps only the last of a repeated tag.
"""

import functools
import logging
import os
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from bakeline.data.storage import files, record_files, text_files
from bakeline.errors import DataError

_LOG = logging.getLogger("bakeline")


def int64_feature(value: int) -> tf.train.Feature:
    return int64_list_feature([value])


def int64_list_feature(value: Iterable[int]) -> tf.train.Feature:
    return tf.train.Feature(int64_list=tf.train.Int64List(value=value))


def bytes_feature(value: bytes) -> tf.train.Feature:
    return bytes_list_feature([value])


def bytes_list_feature(value: Iterable[bytes]) -> tf.train.Feature:
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=value))


def float_feature(value: float) -> tf.train.Feature:
    return float_list_feature([value])


def float_list_feature(value: Iterable[float]) -> tf.train.Feature:
    return tf.train.Feature(float_list=tf.train.FloatList(value=value))


def read_examples_list(path: str | os.PathLike[str]) -> list[str]:
    """The first word of each line that is not blank, as in a VOC image set."""
    with files.open(record_files.existing_file(os.fspath(path))) as file:
        text = text_files.decode(file.read())
    if text is None:
        raise DataError(f"{path} is not a text file. Save it as text in UTF-8, or check the path.")
    return [line.split()[0] for line in text.splitlines() if line.strip()]


def recursive_parse_xml_to_dict(xml: Any) -> dict[str, Any]:
    """Turns an element of ElementTree or lxml into {tag: its text, or a dict of its children}.

    `object` children make a list. Of any other tag that repeats, the last is kept, with a warning.
    """
    children: dict[str, Any] = {}
    for child in xml:
        if not isinstance(child.tag, str):  # lxml keeps comments
            continue
        value = recursive_parse_xml_to_dict(child)[child.tag]
        if child.tag == "object":
            children.setdefault("object", []).append(value)
            continue
        if child.tag in children:
            _warn_once_of_repeat(xml.tag, child.tag)
        children[child.tag] = value
    return {xml.tag: children or xml.text}


@functools.cache
def _warn_once_of_repeat(parent: str, tag: str) -> None:
    _LOG.warning(
        "<%s> has several <%s>, and only the last is kept, in later files too.", parent, tag
    )


def make_initializable_iterator(dataset: tf.data.Dataset) -> tf.compat.v1.data.Iterator:
    """A TF1 iterator that tables_initializer(), a Supervisor or a MonitoredSession starts."""
    iterator = tf.compat.v1.data.make_initializable_iterator(dataset)
    tf.compat.v1.add_to_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS, iterator.initializer)
    return iterator
