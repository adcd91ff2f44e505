import zipfile

import h5py
import numpy as np
import pytest
import tensorflow as tf

from bakeline.data.hdf5 import write_to_h5
from bakeline.data.storage import exporting
from bakeline.errors import ConfigError, DataError

BATCHES = [
    {"x": tf.constant([[1, 2], [3, 4]]), "path": tf.constant(["a", "é"]), "pid": np.array([5, 6])},
    {"x": tf.constant([[7, 8, 9]]), "path": ["longer"], "pid": np.array([2**40])},
]


def load(path):
    with (np.load if path.suffix == ".npz" else h5py.File)(path) as file:
        return {key: file[key][()].tolist() for key in file}


@pytest.mark.parametrize("name", ["a.h5", "a.npz"])
def test_batches_are_joined_in_order_and_padded(tmp_path, name):
    assert exporting.write_batches(BATCHES, tmp_path / name) == 3
    assert load(tmp_path / name) == {
        "x": [[1, 2, 0], [3, 4, 0], [7, 8, 9]],
        "x.shape": [[2], [2], [3]],
        "path": [b"a", "é".encode(), b"longer"],
        "pid": [5, 6, 2**40],
    }
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_models_outputs_are_stored_with_their_identities(tmp_path):
    def model(batch):
        return tf.reduce_sum(batch["x"], axis=1)

    write_to_h5(BATCHES, model, tmp_path / "a.h5")
    assert load(tmp_path / "a.h5").keys() == {"emb", "pid", "path"}
    write_to_h5(BATCHES, lambda b: {"sum": model(b), "other": 0}, tmp_path / "b.h5", ["sum", "pid"])
    assert load(tmp_path / "b.h5") == {"sum": [3, 7, 24], "pid": [5, 6, 2**40]}


def test_a_failure_leaves_no_file_and_keeps_the_old_one(tmp_path):
    (tmp_path / "a.h5").write_text("old")
    with pytest.raises(ConfigError, match="exists"):
        write_to_h5(BATCHES, dict, tmp_path / "a.h5")
    with pytest.raises(ZeroDivisionError):
        write_to_h5(BATCHES, lambda b: [1 / (len(b["x"]) - 1)], tmp_path / "a.h5", overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_model_gets_pairs_whole_and_keys_come_from_their_dicts(tmp_path):
    pairs = [({"x": np.ones((2, 3))}, {"pid": np.array([5, 6])}), [{"x": [[2]], "pid": [7]}, ["a"]]]
    write_to_h5(pairs, lambda pair: np.sum(pair[0]["x"], axis=1), tmp_path / "a.h5")
    assert load(tmp_path / "a.h5") == {"emb": [3, 3, 2], "pid": [5, 6, 7]}


def test_pytorchs_bfloat16_is_stored_as_float32():
    torch = pytest.importorskip("torch")
    array = exporting.as_numpy(torch.tensor([1.5], dtype=torch.bfloat16))
    assert (array.dtype, array.tolist()) == (np.float32, [1.5])


@pytest.mark.parametrize("name", ["a.h5", "a.npz"])
def test_bytes_keep_their_trailing_zeros(tmp_path, name):
    blobs = [b"a", b"", b"ab\0\0", b"\0"]
    exporting.write_batches([{"b": tf.constant(blobs[:2])}, {"b": blobs[2:]}], tmp_path / name)
    stored = load(tmp_path / name)
    assert [bytes(row[:n]) for row, n in zip(stored["b"], stored["b.length"], strict=True)] == blobs


def test_a_key_is_never_a_path(tmp_path):
    names = {"../up": "%2E%2E%2Fup", "/a": "%2Fa", "image": "image", "image/id": "image%2Fid"}
    names |= {".": "%2E", "C:\\a": "C%3A%5Ca", "class/label": "class/label"}
    batch = {key: [number] for number, key in enumerate(names)}
    exporting.write_batches([batch], tmp_path / "a.npz")
    with zipfile.ZipFile(tmp_path / "a.npz") as archive:
        assert archive.namelist() == [f"{name}.npy" for name in names.values()]
    exporting.write_batches([batch], tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5") as file:
        assert [file[name][0] for name in names.values()] == list(range(len(names)))


def test_large_ids_are_not_rounded_to_join_floats(tmp_path):
    with pytest.raises(DataError, match='"id" changes from int64'):
        exporting.write_batches([{"id": [2**53 + 1]}, {"id": [0.5]}], tmp_path / "a.npz")


def test_a_private_file_is_replaced_by_a_private_one(tmp_path):
    (path := tmp_path / "a.npz").touch(0o600)
    exporting.write_batches(BATCHES, path, overwrite=True)
    assert path.stat().st_mode & 0o777 == 0o600
