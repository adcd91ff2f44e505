"""Predictions on the grid of their source."""

import itertools
import os
from pathlib import Path

import ml_dtypes
import nibabel
import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bakeline import kernels
from bakeline.data import prediction
from bakeline.errors import ConfigError, DataError
from tests.data.volumes.scenes import crop, first, loader, nifti, saved, step
from tests.support import run_python

IMAGE = np.random.default_rng(0).random((13, 10, 7), np.float32)
AFFINE = nibabel.affines.from_matvec(
    Rotation.from_rotvec([0.1, 0.2, 0]).as_matrix() * [1, 2, 3], [5, -9, 2]
)
CODES = ["RAS", "LPS", "SLA"]
COHORT = 'volume { image: "in/{case}.nii.gz" %s } grid { shape: [8, 8, 8] }'
RESAMPLE = step("resample_volume", "voxel_size: [1500, 1500, 1500] antialias: false")


@pytest.fixture(autouse=True)
def cohort(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for codes in CODES:
        nifti(Path(f"in/{codes}.nii.gz"), IMAGE, AFFINE, codes)


def stitch(path, data, model=lambda image: np.concatenate([image, 1 - image], -1), **options):
    with prediction.Stitcher(path, **options) as stitcher:
        for batch in data:
            stitcher.add(batch, model(batch["image"]))


@pytest.mark.parametrize(
    ("more", "text"),
    [("", ""), ("", "shuffle: true"), ('axes: "ZXY"', ""), ("as_stored: true", "")],
)
def test_each_case_gets_its_sources_shape_and_affine(more, text):
    data = list(loader(COHORT % more, text, 3))
    stitch("out/{case}.nii.gz", data, on_source_grid=True)
    stitch("out/{case}.nii", data, on_source_grid=True, label_map=True)
    stitch("out/all.h5:{case}", data, on_source_grid=True, label_map=True)
    assert len(os.listdir("out")) == 7
    for codes in CODES:
        source, found, labels = map(
            nibabel.load, (f"in/{codes}.nii.gz", f"out/{codes}.nii.gz", f"out/{codes}.nii")
        )
        values = source.get_fdata(dtype="f4")
        np.testing.assert_array_equal(
            found.dataobj, np.stack([values, 1 - values], -1)[:, :, :, None]
        )
        np.testing.assert_array_equal(labels.dataobj, (values < 0.5).astype("u1"), strict=True)
        np.testing.assert_array_equal(
            prediction.open_volume(f"out/all.h5:{codes}")[:][..., 0], labels.dataobj
        )
        for key in (
            "sform_code",
            "qform_code",
            "srow_x",
            "srow_y",
            "srow_z",
            "quatern_b",
            "pixdim",
        ):
            np.testing.assert_array_equal(
                [found.header[key], labels.header[key]], [source.header[key]] * 2
            )


@pytest.mark.parametrize("region", ["", "begin: [2, 1, 0] end: [11, 10, 5]"])
def test_resampled_predictions_lie_over_the_scan(region):
    """The image holds a linear function of each voxel's place in the scanner."""

    def ramp(shape, affine):
        return nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape[:3]), 0, -1)) @ [
            1,
            2,
            3,
        ]

    for codes in CODES:
        nifti(Path(f"in/{codes}.nii.gz"), ramp(IMAGE.shape, AFFINE), AFFINE, codes)
    for codes, back in itertools.product(CODES, (False, True)):
        data = loader(COHORT % region + f'cases: "{codes}"', RESAMPLE)
        stitch("a.nii", data, np.array, on_source_grid=back, overwrite=True)
        found, inner = nibabel.load("a.nii"), (slice(2, -2),) * 3  # where nothing is clamped
        wanted = ramp(found.shape, found.affine)
        np.testing.assert_allclose(found.get_fdata()[..., 0, 0][inner], wanted[inner], atol=1e-3)
        assert nibabel.aff2axcodes(found.affine) == tuple(codes if back else "RAS")
        assert region or not back or found.shape[:3] == nibabel.load(f"in/{codes}.nii.gz").shape


def test_the_way_back_interpolates_as_scipy_does_for_any_format(tmp_path):
    volume = (
        saved(tmp_path, "voxel_size: [1, 1, 1]", image=IMAGE[:12, :, :6])
        + "grid { shape: [4, 4, 4] }"
    )
    data = list(loader(volume, step("resample_volume", "voxel_size: [2, 0.5, 3]")))
    stitch("small.zarr", data)
    stitch("{case}.zarr", data, on_source_grid=True)
    wanted = ndimage.zoom(
        prediction.open_volume("small.zarr")[:],
        (2, 0.5, 3, 1),
        order=1,
        grid_mode=True,
        mode="nearest",
    )
    np.testing.assert_allclose(prediction.open_volume("image.zarr")[:], wanted, atol=1e-6)


def test_a_case_is_written_as_the_next_begins_and_an_unfinished_one_is_not():
    data = list(loader(COHORT % "", batch_size=2))
    with (
        pytest.raises(DataError, match=r"SLA\.nii is not written"),
        prediction.Stitcher("out/{case}.nii") as stitcher,
    ):
        for batch in data[:-1]:
            stitcher.add(batch, batch["image"])
            stitcher.add(batch, 3 * batch["image"])
        assert sorted(os.listdir("out")) == ["LPS.nii", "RAS.nii"]
    np.testing.assert_allclose(prediction.open_volume("out/LPS.nii")[:][..., 0], 2 * IMAGE, 1e-6)
    with pytest.raises(ConfigError, match="overwrite=True"):
        stitch("out/{case}.nii", data)
    with pytest.raises(DataError, match=r"Put \{case\}"):
        stitch("one.nii", data)
    with pytest.raises(DataError, match="diverged"):
        stitch("{case}.nii", data, lambda image: image.repeat(2, -1) * np.nan, label_map=True)


@pytest.mark.parametrize("library", ["numpy", "tensorflow", "torch", "jax"])
def test_bfloat16_is_taken_as_it_comes(library):
    module = pytest.importorskip(library)
    cast = {
        "numpy": lambda a: a.astype(ml_dtypes.bfloat16),
        "tensorflow": lambda a: tf.cast(a, tf.bfloat16),
        "torch": lambda a: module.tensor(a, requires_grad=True).bfloat16(),
        "jax": lambda a: module.numpy.asarray(a, "bfloat16"),
    }[library]
    stitch("a.h5", loader(COHORT % "" + 'cases: "RAS"'), cast)
    rounded = IMAGE.astype(ml_dtypes.bfloat16).astype("f4")
    np.testing.assert_array_equal(prediction.open_volume("a.h5")[:][..., 0], rounded)
    np.testing.assert_allclose(kernels.entropy(cast(IMAGE)), kernels.entropy(rounded))
    assert prediction.to_instances(
        cast(np.zeros((2, 2, 2, 3), "f4")), cast(IMAGE[:2, :2, :2] + 1)
    ).all()


def test_a_grid_gives_the_values_and_the_padding_that_training_did(tmp_path):
    image = (IMAGE * 255).astype(np.uint8)
    volume, grid = saved(tmp_path, image=image), "grid {}"
    for steps in (
        step("random_noise_volume"),
        step("random_rotation_volume") + step("random_flip_volume"),
    ):
        found = first(volume + grid, crop([16, 10, 7], "reflect: true") + steps)["image"][..., 0]
        np.testing.assert_allclose(
            found, np.pad(image, [(0, 3), (0, 0), (0, 0)], "symmetric") / 255, 1e-6
        )
    assert first(volume + grid, crop([4, 4, 4]))["image"].dtype == np.uint8
    found = first(volume + grid, step("normalize_volume") + crop([4, 4, 4]))["image"][..., 0]
    np.testing.assert_allclose(found, ((image - image.mean()) / image.std())[:4, :4, :4], atol=1e-5)


CHILD = """
import os, resource, signal, sys
import numpy as np
from bakeline.data import prediction
os.chdir(sys.argv[1])
place = dict(crop_begin=np.zeros(3, int), origin=np.zeros(3, int), voxel_size=np.ones(3), name="a")
values = np.random.default_rng(0).random((64, 64, 32, 1), "f4")
def add(stitcher):
    stitcher.add(place | {"volume_shape": np.array(values.shape[:3])}, values)
"""
NAMES = ["a.h5", "a.nii.gz", "a.zarr"]


def test_a_full_disk_is_an_error_that_leaves_nothing():
    script = f"""{CHILD}
import bakeline.kernels.runtime.arrays
prediction.to_instances(np.zeros((2, 2, 2, 3)), np.ones((2, 2, 2)), output="out/old.h5")
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
for name in {[*NAMES, "old.h5:new"]}:
    try:
        with prediction.Stitcher("out/" + name) as stitcher:
            add(stitcher)
    except OSError as error:
        print(name in str(error) and "disk is full" in str(error))
"""
    assert run_python(script, Path.cwd()).stdout.split() == ["True"] * 4
    assert os.listdir("out") == ["old.h5"]


def test_a_killed_run_hides_nothing_and_the_next_clears_up():
    script = f"""{CHILD}
stitchers = [prediction.Stitcher("out/" + name).__enter__() for name in {NAMES}]
list(map(add, stitchers))
os.kill(os.getpid(), signal.SIGKILL)
"""
    run_python(script, Path.cwd())
    assert [name.split(".")[:2] for name in sorted(os.listdir("out"))] == [
        ["a", "h5"],
        ["a", "zarr"],
    ]
    for name in NAMES:
        stitch(f"out/{name}", loader(COHORT % "" + 'cases: "RAS"'))
    assert sorted(os.listdir("out")) == NAMES
