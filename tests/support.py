"""Small records and readers for the pipeline tests."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

from bakeline.data.layouts import volume
from bakeline.protos import input_reader_pb2

ROOT = Path(__file__).parent.parent
KERNEL_DEVICES = ["CPU", pytest.param("GPU", marks=pytest.mark.gpu)]


def write_records(path, records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


def reader(*paths, text=""):
    message = text_format.Merge(text, input_reader_pb2.InputReader())
    message.tf_record_input_reader.input_path.extend(map(str, paths))
    return message


def volume_record(labels, skeletons, *, image=None, **rest):
    ids = [label for label, points in skeletons.items() for _ in points]
    return volume.encode(
        image=np.zeros((*labels.shape, 1), np.uint8) if image is None else image,
        instance_labels=labels,
        skeleton_points=np.concatenate([np.zeros((0, 3)), *skeletons.values()]),
        skeleton_ids=np.array(ids, labels.dtype),
        **rest,
    )


def numbered_record(number, shape=(2, 2, 1), dtype=np.int32):
    """A volume whose `name` is its number."""
    return volume_record(np.ones(shape, dtype), {1: [[0, 1, 0]]}, name=str(number))


def write_numbered(folder, counts):
    """Files part-0, part-1... with that many records each, numbered straight through."""
    numbers = iter(range(sum(counts)))
    for index, count in enumerate(counts):
        records = [numbered_record(next(numbers)) for _ in range(count)]
        write_records(folder / f"part-{index}", records)
    return folder / "part-*"


def numbers(dataset):
    return [int(example["name"].numpy()) for example in dataset]


def run_python(code, *arguments, timeout=180, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, timeout=timeout, **options
    )
