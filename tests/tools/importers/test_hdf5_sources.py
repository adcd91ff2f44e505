"""HDF5 reads missing values as zeros. They must not reach a record in silence."""

import os

import h5py
import numpy as np
import pytest

from bakeline.data.volumes.array_files import open_array
from bakeline.errors import DataError
from bakeline.tools.importers import volumes


@pytest.fixture(autouse=True)
def _inputs(in_a_folder):
    os.mkdir("d")
    part(2)


def part(rows, name="x"):
    with h5py.File("d/part.h5", "w") as file:
        file[name] = np.full((rows, 4), 7, "u1")


def virtual(path, source, *, sliced=False, rows=2):
    layout, whole = h5py.VirtualLayout((rows, 4), "u1"), h5py.VirtualSource(source, "x", (2, 4))
    layout[:2] = whole[:2, :] if sliced else whole
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)


def read(location="d/all.h5:x"):
    with open_array(location) as array:
        return array.read(())


@pytest.mark.parametrize("sliced", [False, True])
@pytest.mark.parametrize("source", ["part.h5", "d/part.h5", "/moved/part.h5", "inner.h5"])
def test_sources_must_be_whole_wherever_hdf5_finds_them(source, sliced):
    virtual("d/inner.h5", "part.h5")
    virtual("d/all.h5", source, sliced=sliced)
    assert (read() == 7).all()
    for damage in (lambda: part(1), lambda: part(2, "y"), lambda: os.remove("d/part.h5")):
        damage()
        with pytest.raises(DataError, match=r"all\.h5.*source .*part\.h5:x is (missing|smaller)"):
            read()


def test_raw_files_and_links_must_be_whole():
    with h5py.File("d/all.h5", "w") as file:
        file.create_dataset("x", data=np.ones((2, 4), "u1"), external="raw.bin")
        file["link"] = h5py.ExternalLink("gone.h5", "g")
    assert read().all()
    os.truncate("raw.bin", 5)
    with pytest.raises(DataError, match=r"raw\.bin, which is missing or cut off"):
        read()
    with pytest.raises(DataError, match=r"link into gone\.h5"):
        read("d/all.h5:link/x")


def test_values_that_were_never_written_are_reported(caplog):
    virtual("d/all.h5", "part.h5", rows=4)
    with h5py.File("labels.h5", "w") as file:
        file.create_dataset("x", (4, 4), "u1", chunks=(1, 4))[0] = 1
    volumes.plan([volumes.Source("d/all.h5", "labels.h5")], volumes.Options())
    assert "50% of d/all.h5 was never" in caplog.text and "75% of labels.h5" in caplog.text
