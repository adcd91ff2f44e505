"""Pillow stores True as the byte 255. Everywhere here it must be 1."""

import numpy as np
import pytest
import tensorflow as tf

from bakeline import kernels
from bakeline.builders import dataset_builder
from bakeline.data import prediction
from bakeline.data.layouts import tensor
from bakeline.data.storage import exporting
from tests.support import reader, volume_record, write_records

ONES = np.eye(4, dtype=np.uint8)[..., None]
MASK = (ONES * 255).view(bool)


def stored(array):
    return np.asarray(array).view(np.uint8).tolist()


def as_written_before(record):
    assert ONES.tobytes() in record and MASK.tobytes() not in record
    return record.replace(ONES.tobytes(), MASK.tobytes())


def first(folder, record, engine):
    return next(
        iter(dataset_builder.build(reader(write_records(folder / "a", [record]), text=engine)))
    )


def test_tensor_records_new_and_old(tmp_path, engine):
    record = tensor.encode({"mask": MASK, "other": MASK, "flag": True})
    example = first(tmp_path, as_written_before(record), engine)
    assert stored(example["mask"]) == stored(example["other"]) == ONES.tolist()
    assert (example["other"].dtype, stored(example["flag"])) == (tf.bool, 1)


def test_volume_records_new_and_old(tmp_path, engine):
    record = volume_record(np.zeros((4, 4, 1), np.uint8), {}, image=MASK[..., None])
    example = first(tmp_path, as_written_before(record), engine)
    assert stored(example["image"][..., 0]) == ONES.tolist()


def test_stored_volumes_and_exports(tmp_path):
    np.save(tmp_path / "a.npy", MASK)
    assert stored(prediction.open_volume(tmp_path / "a.npy", "XYZ")[:][..., 0]) == ONES.tolist()
    assert stored(exporting.as_numpy(MASK)) == ONES.tolist()


@pytest.mark.parametrize(
    "kernel",
    [
        lambda mask: kernels.bake_skeleton(mask, {1: np.array([[1, 2, 0]])}),
        lambda mask: kernels.bake_points(mask, [[1, 2, 0]], mask[:1, 0, 0])[0],
        lambda mask: kernels.resample_nearest(mask, kernels.Warp.identity(mask.shape)),
    ],
)
def test_kernels(kernel):
    assert kernel(MASK).tobytes() == kernel(ONES).tobytes()
