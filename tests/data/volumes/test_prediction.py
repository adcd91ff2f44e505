import h5py
import numpy as np
import pytest
import zarr
from scipy import ndimage

from bakeline.builders import dataset_builder
from bakeline.data import prediction
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.volumes import instances
from tests.data.volumes.scenes import batches, crop, examples, reader, rods, saved
from tests.support import KERNEL_DEVICES

IMAGE = np.random.default_rng(0).normal(size=(23, 17, 5)).astype(np.float32)
GRID = "grid { shape: [8, 9, 6] overlap: [5, 2, 0] }"


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize("name", ["a.zarr", "a.h5:deep/p"])
def test_stitching_the_identity_returns_the_region_exactly(tmp_path, name, device):
    volume = saved(tmp_path, "begin: [2, 0, 1] voxel_size: [1, 2, 3]", image=IMAGE)
    config = reader(volume + GRID, "step { random_flip_volume {} }", device)
    with prediction.Stitcher(tmp_path / name) as stitcher:
        for batch in dataset_builder.build_on_device(config, 5, framework="array"):
            stitcher.add(batch, batch["image"])
    if name == "a.zarr":
        stored = zarr.open_array(tmp_path / name)[...]
    else:
        with h5py.File(tmp_path / "a.h5") as file:
            stored = file["deep/p"][...]
    np.testing.assert_array_equal(stored, IMAGE[2:, :, 1:].T[None])
    opened = prediction.open_volume(tmp_path / name)
    np.testing.assert_array_equal(opened[3:9, 4:], IMAGE[5:11, 4:, 1:, None])
    assert opened.voxel_size == (1, 2, 3)


def test_crops_that_disagree_get_their_weighted_mean(tmp_path):
    total, weight = np.zeros((2, 23, 17, 6, 2))
    tents = [np.minimum(np.arange(1, n + 1), np.arange(n, 0, -1)) for n in (8, 9, 6)]
    tent, rng = np.einsum("x,y,z->xyz", *tents)[..., None], np.random.default_rng(1)
    with prediction.Stitcher(tmp_path / "a.zarr", channels_first=True) as stitcher:
        for example in examples(saved(tmp_path, image=IMAGE) + GRID, "shuffle: true", 99):
            stitcher.add(example, np.moveaxis(values := rng.random((8, 9, 6, 2)), -1, 0))
            x, y, _ = example["crop_begin"]
            total[x : x + 8, y : y + 9] += values * tent
            weight[x : x + 8, y : y + 9] += tent
    found = prediction.open_volume(tmp_path / "a.zarr")[:]
    np.testing.assert_allclose(found, (total / weight)[:, :, :5], rtol=1e-6)


def test_a_resampled_grid_stitches_to_the_resampled_volume(tmp_path):
    volume = saved(tmp_path, "voxel_size: [1, 1, 3] begin: [3, 0, 0]", image=IMAGE)
    steps = "step { resample_volume { voxel_size: [2, 1, 1] antialias: false } }"
    with prediction.Stitcher(tmp_path / "a.h5") as stitcher:
        for batch in batches(volume + "grid {}", steps + crop([4, 8, 8])):
            stitcher.add(batch, batch["image"])
    wanted = ndimage.zoom(IMAGE[3:], (0.5, 1, 3), order=1, grid_mode=True, mode="nearest")
    np.testing.assert_allclose(
        prediction.open_volume(tmp_path / "a.h5")[:][..., 0], wanted, atol=1e-5
    )


@pytest.mark.parametrize("name", ["a.zarr", "a.h5"])
def test_an_unfinished_volume_is_not_written_and_an_old_one_stays(tmp_path, name):
    every, out = list(batches(saved(tmp_path, image=IMAGE) + GRID)), tmp_path / "out"

    def stitch(chosen, change=lambda image: image, **options):
        with prediction.Stitcher(out / name, **options) as stitcher:
            for batch in chosen:
                stitcher.add(batch, change(batch["image"]))

    stitch(every)
    with pytest.raises(ConfigError, match="overwrite=True"):
        stitch(every)
    with pytest.raises(DataError, match="voxels have no prediction"):
        stitch(every[:-1], np.negative, overwrite=True)
    with pytest.raises(DataError, match="the same voxels"):
        stitch(every, lambda image: image[:, 1:], overwrite=True)
    with pytest.raises(DataError, match="one region"):
        stitch([every[0], {**every[1], "name": every[1]["name"] + b"2"}], overwrite=True)
    assert [path.name for path in out.iterdir()] == [name]
    np.testing.assert_array_equal(prediction.open_volume(out / name)[:][..., 0], IMAGE)
    stitch(every, np.negative, overwrite=True)
    np.testing.assert_array_equal(prediction.open_volume(out / name)[:][..., 0], -IMAGE)


def test_perfect_targets_give_back_instances_that_touch_and_cross_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(instances, "BLOCK", (16, 16, 5))
    steps = """step { bake_skeleton { return_offsets: true smoothing: NONE } }
    step { skeleton_to_mask { radius: 1 flank_radius: 0 } } step { foreground_mask {} }"""
    keys = ("skeleton_offsets", "skeleton_mask", "foreground_mask")
    volume = saved(tmp_path, image=rods(), labels=rods())
    with prediction.Stitcher(tmp_path / "p.zarr") as stitcher:
        for batch in batches(volume + "grid { shape: [16, 16, 8] }", steps):
            stitcher.add(batch, np.concatenate([batch[key] for key in keys], axis=-1))
    stored = prediction.open_volume(tmp_path / "p.zarr")
    found = prediction.to_instances(
        stored[..., :3], stored[..., 3], stored[..., 4], output=tmp_path / "i.h5"
    )
    pairs = np.unique([found.ravel(), rods().ravel()], axis=1)
    assert pairs[0].tolist() == list(range(11)) and len(set(pairs[1])) == 11 and pairs[1, 0] == 0
    np.testing.assert_array_equal(prediction.open_volume(tmp_path / "i.h5")[:][..., 0], found)


@pytest.mark.parametrize("seed", range(3))
def test_instances_do_not_depend_on_the_blocks(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    mask, offsets = rng.random((19, 14, 9)) < 0.07, rng.normal(size=(19, 14, 9, 3)) * 2
    pieces, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    ends = np.rint(np.moveaxis(np.indices(mask.shape), 0, -1) + offsets).clip(0, [18, 13, 8])
    wanted = pieces[tuple(np.moveaxis(ends.astype(int), -1, 0))]
    wanted[np.bincount(wanted.ravel())[wanted] < 3] = 0
    order = [0, *dict.fromkeys(wanted[wanted > 0].tolist())]
    monkeypatch.setattr(instances, "BLOCK", (4, 5, 2))
    found = prediction.to_instances(offsets, mask, min_voxels=3)
    np.testing.assert_array_equal(np.take(order, found), wanted)
    assert found.max() == len(order) - 1 > 3


def test_bad_predictions_are_refused():
    offsets = np.zeros((2, 2, 2, 3))
    with pytest.raises(DataError, match="must be"):
        prediction.to_instances(offsets, np.zeros((2, 2, 3)))
    with pytest.raises(DataError, match="diverged"):
        prediction.to_instances(offsets * np.nan, np.zeros((2, 2, 2)))


def test_f1_by_hand():
    truth = np.reshape([1, 1, 1, 2, 2, 0, 3, 3], (8, 1, 1))
    found = np.reshape([9, 9, 0, 8, 0, 0, 0, 0], (8, 1, 1))  # IoUs of 2/3, 1/2 and 0
    assert prediction.f1_score(found, truth) == 2 * 1 / (2 + 3)
    assert prediction.f1_score(truth * 5, truth) == 1


def write_one_instance(output, **options):
    return prediction.to_instances(
        np.zeros((3, 2, 1, 3)), np.ones((3, 2, 1)), output=output, **options
    )


def test_one_hdf5_dataset_is_written_beside_the_others(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["raw"], file["runs/old"], file.attrs["note"] = [7], [8], "mine"
    path.chmod(0o600)
    with h5py.File(path):  # as a reader holds it
        write_one_instance(f"{path}:runs/new")
    with pytest.raises(ConfigError, match="overwrite=True"):
        write_one_instance(f"{path}:runs/old")
    for name in ("runs", "raw/inner"):
        with pytest.raises(ConfigError, match="Choose another name"):
            write_one_instance(f"{path}:{name}", overwrite=True)
    write_one_instance(f"{path}:runs/old", overwrite=True)
    write_one_instance(path, overwrite=True)
    with h5py.File(path) as file:
        assert (file["raw"][0], file.attrs["note"]) == (7, "mine")
        for name in ("runs/new", "runs/old", "data"):
            assert (file[name][:].sum(), file[name].attrs["axes"]) == (6, "ZYX")
    assert (list(tmp_path.iterdir()), path.stat().st_mode & 0o777) == ([path], 0o600)


def test_two_stitchers_may_share_a_file(tmp_path):
    first, second = (prediction.Stitcher(f"{tmp_path}/a.h5:{name}") for name in "ab")
    with first, second:
        for batch in batches(saved(tmp_path, image=IMAGE) + GRID):
            first.add(batch, batch["image"])
            second.add(batch, -batch["image"])
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal([file["a"][0].T, file["b"][0].T], [IMAGE, -IMAGE])


def test_a_zarr_group_is_not_replaced_by_one_array(tmp_path):
    zarr.open_group(tmp_path / "a.zarr").create_array("raw", data=np.ones(2))
    with pytest.raises(ConfigError, match="more than one array"):
        write_one_instance(tmp_path / "a.zarr", overwrite=True)
    write_one_instance(tmp_path / "a.zarr/prediction.zarr")
    assert sorted(zarr.open_group(tmp_path / "a.zarr")) == ["prediction.zarr", "raw"]
