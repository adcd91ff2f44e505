"""Files that change, between runs or during one."""

import os

import h5py
import mrcfile
import numpy as np
import pytest
import tifffile
import zarr

from bakeline.data import prediction
from bakeline.data.volumes import open_volumes
from bakeline.errors import DataError
from tests.data.volumes.scenes import crop, first, loader, nifti, rods, step

OLD, NEW = rods(), rods()[::-1, ::-1].copy()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("image.npy", OLD.T)


def store(labels):
    with h5py.File("source.h5", "w") as file:
        file["l"] = labels.T
    zarr.create_array("source.zarr", data=labels.T, overwrite=True)
    labels.T.tofile("source.raw")
    np.save("same_time.npy", labels.T)
    os.utime("same_time.npy", ns=(0, 0))


def test_corrected_labels_get_new_skeletons_wherever_their_values_lie():
    def points(labels):
        return first(f'volume {{ image: "image.npy" labels: "{labels}" }} load_skeletons: true')[
            "skeleton_points"
        ]

    store(OLD)
    layout = h5py.VirtualLayout(OLD.T.shape, OLD.dtype)
    layout[:] = h5py.VirtualSource("source.h5", "l", OLD.T.shape)
    with h5py.File("a.h5", "w") as file:
        file["link"] = h5py.ExternalLink("source.h5", "l")
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("raw", OLD.T.shape, OLD.dtype, external=[("source.raw", 0, OLD.nbytes)])
    zarr.open_group("group.zarr")
    os.symlink(os.path.abspath("source.zarr"), "group.zarr/0")
    places = ["a.h5:link", "a.h5:virtual", "a.h5:raw", "group.zarr", "same_time.npy"]
    before = list(map(points, places))
    store(NEW)
    for place, old in zip(places, before, strict=True):
        np.testing.assert_array_equal(points(place), points("source.h5"), place)
        assert not np.array_equal(old, points(place))


def write(name, folder):
    if name.endswith(".nii"):
        nifti(folder / name, OLD)
    elif name.endswith(".h5"):
        with h5py.File(name, "w") as file:
            file["raw"] = OLD
    else:
        {".npy": np.save, ".mrc": mrcfile.write, ".tif": tifffile.imwrite}[name[-4:]](name, OLD)


@pytest.mark.parametrize("name", ["a.npy", "a.nii", "a.mrc", "a.tif", "a.h5"])
def test_a_file_that_is_cut_short_while_it_is_open_is_an_error(tmp_path, name):
    write(name, tmp_path)
    opened = prediction.open_volume(name)
    assert opened[:].any()
    os.truncate(name, 0)
    with pytest.raises(DataError, match=f"{name} changed"):
        opened[1:30, 1:30]


def test_a_packed_file_that_changes_before_it_is_unpacked_is_an_error(tmp_path):
    opened = prediction.open_volume(nifti(tmp_path / "a.nii.gz", OLD))
    nifti(tmp_path / "a.nii.gz", NEW + 1)
    with pytest.raises(DataError, match=r"a\.nii\.gz changed"):
        opened[:]


def test_a_store_that_is_written_to_is_an_error():
    array = zarr.create_array("a.zarr", data=OLD.T)
    data = loader('volume { image: "a.zarr" }')
    array[0] = 1
    with pytest.raises(DataError, match=r"a\.zarr\S* changed"):
        next(iter(data))


def test_files_are_free_before_and_after_an_iteration_and_few_are_open_during_it(
    tmp_path, monkeypatch
):
    def open_files():
        return h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE) - others

    others = h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)
    monkeypatch.setattr(open_volumes, "_MOST_OPEN", 2)
    for n in range(9):
        write(f"{n}.h5", tmp_path)
    steps = (
        "num_epochs: 1 num_threads: 1"
        + crop([4, 4, 4])
        + step("normalize_volume", "whole_volume: true")
    )
    data = loader('volume { image: "{case}.h5" } crops_per_epoch: 40', steps)
    for _ in range(2):
        assert open_files() == 0
        assert 0 < max(open_files() for _ in data) <= 3
    h5py.File("0.h5", "r+").close()
