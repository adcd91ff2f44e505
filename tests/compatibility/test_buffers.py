"""Iterator checkpoints from before GRAPH's buffers followed the size of records and sources.

The stored file was written by running this module on release 10fee47. It is never replaced.
"""

import itertools
import os
import shutil
import tempfile
from pathlib import Path

import pytest
import tensorflow as tf

from bakeline.builders import dataset_builder
from tests.compatibility import test_checkpoints
from tests.detection_records import feature
from tests.support import reader, write_records

STORED = Path(__file__).resolve().parents[1] / "fixtures/10fee47/small_source"
MIX = """feature { key: "n" type: INT64 } seed: 3 num_epochs: 60 reshuffle_each_iteration: false
sample_from_datasets_weights: [1, 1] """


def mixed(upgrade=""):
    for name, numbers in {"rare-0": [0], "rare-1": [1], "usual": range(2, 300)}.items():
        examples = (tf.train.Example(features={"feature": {"n": feature(n)}}) for n in numbers)
        write_records(name, (example.SerializeToString() for example in examples))
    return iter(dataset_builder.build(reader("rare-*", "usual", text=MIX + upgrade)))


def some(iterator):
    return " ".join(str(example["n"].numpy()) for example in itertools.islice(iterator, 100))


def test_a_mix_with_a_small_source_resumes_only_with_its_upgrade_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(STORED.with_suffix(".zip"))
    iterator = mixed("shuffle_buffer_size: 2048")
    tf.train.Checkpoint(iterator=iterator).read("checkpoint").assert_consumed()
    assert some(iterator) == Path("rest").read_text()
    with pytest.raises(tf.errors.NotFoundError):
        tf.train.Checkpoint(iterator=mixed()).read("checkpoint")


def test_a_mix_with_a_small_source_resumes_from_its_own_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = mixed(), mixed()
    next(first)
    tf.train.Checkpoint(iterator=first).write("checkpoint")
    tf.train.Checkpoint(iterator=second).read("checkpoint").assert_consumed()
    assert some(second) == some(first)


@pytest.mark.parametrize("case", ["buffer", "global", "stacked"])
def test_working_on_fewer_records_at_once_changes_no_stage(tmp_path, monkeypatch, case):
    for limit in ("_WORKING_BYTES", "_SPARE_ELEMENT_BYTES"):
        monkeypatch.setattr(f"bakeline.data.tf.graph.read_ahead.{limit}", 0)
    test_checkpoints.test_a_stored_checkpoint_resumes(tmp_path, monkeypatch, case)


if __name__ == "__main__" and not STORED.with_suffix(".zip").exists():
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        iterator = mixed()
        next(iterator)
        tf.train.Checkpoint(iterator=iterator).write("stored/checkpoint")
        Path("stored/rest").write_text(some(iterator))
        shutil.make_archive(str(STORED), "zip", "stored")
