"""Iterator checkpoints that an earlier release wrote still resume.

A failure means that a stage of the dataset was added, removed or changed, which breaks users'
checkpoints. To store a new case, add it to CASES and run this module. Stored files are kept.
"""

import itertools
import os
import tempfile

import pytest
import tensorflow as tf

import bakeline
from bakeline.builders import dataset_builder
from tests.detection_records import feature
from tests.support import ROOT, reader, write_records

FOLDER = ROOT / "tests/fixtures/checkpoints"
COMMON = 'num_readers: 2 feature { key: "n" type: INT64 } '
FINITE = "num_epochs: 2 drop_remainder: true "  # with the changelog's upgrade line
DOUBLED = bakeline.kernel_step(lambda n: 2 * n, device="CPU")

# Config, batch size and transform. Without a seed, only the checkpoint can tell the order.
CASES = {
    "buffer": (FINITE + "shuffle_buffer_size: 4", 2, None),
    "global": (FINITE + "shuffle_mode: GLOBAL", 2, None),
    "stacked": ("shuffle_buffer_size: 4", 8, None),
    "single": ("num_epochs: 1 shuffle_buffer_size: 4", 1, None),
    "kernel": (FINITE + "shuffle_buffer_size: 4", 2, DOUBLED),
}


def batches(case):
    """Writes 3 files of 20 records to the working directory, and reads them."""
    for part in range(3):
        features = ({"n": feature(n)} for n in range(part, 60, 3))
        examples = (tf.train.Example(features={"feature": one}) for one in features)
        write_records(f"part-{part}", (example.SerializeToString() for example in examples))
    text, batch_size, transform = CASES[case]
    return iter(dataset_builder.build(reader("part-*", text=COMMON + text), batch_size, transform))


def rest(iterator):
    some = itertools.islice(iterator, 60)
    return " ".join(str(n) for batch in some for n in batch["n"].numpy().ravel())


@pytest.mark.parametrize("case", CASES)
def test_a_stored_checkpoint_resumes(tmp_path, monkeypatch, case):
    monkeypatch.chdir(tmp_path)
    iterator = batches(case)
    tf.train.Checkpoint(iterator=iterator).read(str(FOLDER / case)).assert_consumed()
    assert rest(iterator) == (FOLDER / f"{case}.rest").read_text()


def store(case):
    iterator = batches(case)
    for _ in range(5):
        next(iterator)
    tf.train.Checkpoint(iterator=iterator).write(str(FOLDER / case))
    (FOLDER / f"{case}.rest").write_text(rest(iterator))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name in CASES:
            if not (FOLDER / f"{name}.index").exists():
                store(name)
