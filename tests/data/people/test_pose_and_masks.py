import json

import numpy as np
import pycocotools.mask
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bakeline.builders.dataset_builder import build
from bakeline.builders.people import transform_builder
from bakeline.data import people
from bakeline.data.codecs.coco_masks import decode_mask
from bakeline.data.people.scene import Scene
from bakeline.errors import ConfigError, DataError
from tests.data.people import samples

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


def known_joints(item):
    return np.flatnonzero(~np.isnan(item["coords"][:, 0])).tolist()


def test_mpii_splits(mpii, caplog):
    train, val, test = (build({**mpii, "split": split}) for split in ("train", "val", "test"))
    assert isinstance(train, people.Mpii) and isinstance(train, people.PoseDataset)
    assert [known_joints(item) for item in (*train, *val, *test)] == [[0, 9, 10], [3], [4], []]
    assert "Skipping 1 people" in caplog.text
    assert (test[0]["head_size"], test[0]["anno_id"]) == (-1, 3)
    joints = train.info["joint_info"]
    assert joints.mirror_mapping[joints.ids.r_wri] == joints.ids["l_wri"] == 15
    (mpii["data_dir"] / "valid_images.txt").unlink()
    with pytest.raises(ConfigError, match="valid_file"):
        build({**mpii, "split": "val"})


@pytest.mark.parametrize("crop", ["cropfrombbox", "affinewithcrop"])
def test_mpii_crop_and_flip(mpii, crop):
    item = build({**mpii, "transform": {crop: {}}})[0]
    assert (item["bbox"].tolist(), item["center"].tolist()) == ([10, 13, 50, 53], [30, 33])
    assert (item["head_size"], item["img"].shape, known_joints(item)) == (3, (3, 40, 40), [9, 10])
    np.testing.assert_allclose(item["coords"][10], [10 / 40, 20 / 40])
    flip = ("fliplrwithpairs", {"p": 1})
    for steps in ([(crop, {}), flip], [flip, (crop, {})]):
        flipped = build({**mpii, "transform": dict(steps)})[0]
        assert known_joints(flipped) == [9, 15]
        np.testing.assert_allclose(flipped["coords"][15], [29 / 40, 20 / 40])
        np.testing.assert_array_equal(flipped["img"], item["img"][:, :, ::-1])


def test_scale_above_one_zooms_out_and_shifts_are_independent(mpii):
    item = build({**mpii, "transform": {"affinewithcrop": {"scale": 2}}})[0]
    np.testing.assert_allclose(item["coords"][10] * 40, [14.75, 19.75])
    shift = {"affinewithcrop": {"translate_percent": [-0.1, 0.1]}}
    x, y = build({**mpii, "transform": shift, "seed": 0})[0]["coords"][10] - [0.25, 0.5]
    assert abs(x - y) > 1e-3


STEPS = {
    "fliplr": {},
    "resize": {"height": 70, "width": 90},
    "cropfrombbox": {},
    "affinewithcrop": {"scale": [0.8, 1.2], "rotate": [-90, 90], "translate_percent": [-0.1, 0.1]},
    "affine": {"scale": [0.8, 1.2], "rotate": [-90, 90], "translate_percent": [-0.1, 0.1]},
    "zoom": {"scale": [0.9, 1.3]},
    "randomcrop": {"height": 60, "width": 64, "scale": 1.125},
    "pad_to_fixed_size": {"height": 66, "width": 50},
    "crop_to_fixed_size": {"height": 50, "width": 99},
    "segmentation": {"height": 72, "width": 70},
}


@pytest.mark.parametrize("first", STEPS)
@settings(max_examples=12)
@given(second=st.sampled_from(list(STEPS)), seed=st.integers(0, 999))
def test_image_mask_and_joints_move_together(first, second, seed):
    mask = np.zeros((60, 64), np.uint8)
    mask[25:32, 31:38] = 1
    image = np.dstack([mask * 255] * 3)
    scene = Scene(image, np.array([[34.0, 28.0]]), np.array([[8.0, 4], [58, 54]]), mask)
    transform = transform_builder.build({first: STEPS[first], second: STEPS[second]})
    scene = transform(scene, np.random.default_rng(seed), "a.jpg")
    assert transform.size in (scene.size, (None, None))
    assert set(np.unique(scene.mask)) <= {0, 1, 255}
    for weights, tolerance in ((scene.image[..., 0], 0.15), (scene.mask == 1, 0.9)):
        y, x = np.indices(scene.size)
        centre = [np.average(x, weights=weights), np.average(y, weights=weights)]
        np.testing.assert_allclose(scene.joints[0], centre, atol=tolerance)


def test_debug_skips_normalising_and_small_images_are_named(market):
    transform = {"backend": "torchvision", "normalization": {"mean": 0.9}, "debug": True}
    assert build({**market, "transform": transform})[0]["img"].min() >= 0
    with pytest.raises(DataError, match=r"0002.*cannot cut 9 x 4 from 8 x 4"):
        build({**market, "transform": {"RandomCrop": {"height": 9, "width": 4}}})[0]


def test_lip_flips_parts_and_joints(tmp_path):
    samples.save(tmp_path / "TrainVal_images/train_images/a.jpg", samples.noise(1, 4))
    samples.save(tmp_path / "train_segmentations/a.png", [[14, 2, 17, 18]])
    (tmp_path / "lip_train_set.csv").write_text("a.jpg,1,0,0" + ",nan" * 45)
    item = build({"name": "lip", "data_dir": tmp_path, "transform": {"fliplr": {"p": 1}}})[0]
    assert (item["seg"].tolist(), item["seg"].dtype) == ([[19, 16, 2, 15]], np.int64)
    assert (known_joints(item), item["coords"][5, 0], item["width"]) == ([5], 0.5, 4)
    samples.save(tmp_path / "train_segmentations/a.png", [[14, 255, 38, 18]])
    with pytest.raises(DataError, match="holds 38, but LIP's classes are 0 to 19"):
        build({"name": "lip", "data_dir": tmp_path})[0]


@pytest.mark.parametrize(
    ("transform", "words"),
    [
        ({"normalization": {"mean": [123, 116, 103]}}, "divide it by 255"),
        ({"normalization": {"std": 58}}, "divide it by 255"),
        ({"affine": {"translate_percent": [-10, 10]}}, "a fraction"),
        ({"cropfrombbox": {}}, "only mpii has boxes"),
    ],
)
def test_a_step_in_other_units_or_without_effect_is_refused(market, transform, words):
    with pytest.raises(ConfigError, match=words):
        build({**market, "transform": transform})


def test_coco_stuff(tmp_path):
    samples.save(tmp_path / "val2017/a.jpg", samples.noise(2, 3))
    samples.save(tmp_path / "stuffthingmaps/val2017/a.png", [[0, 255, 181], [91, 1, 1]])
    config = {"name": "coco_stuff", "data_dir": tmp_path, "split": "val"}
    assert build(config)[0]["gt-seg"].tolist() == [[0, 255, 181], [91, 1, 1]]
    samples.save(tmp_path / "stuffthingmaps/val2017/b.png", [[0]])
    with pytest.raises(ConfigError, match=r"missing, such as .*b\.jpg"):
        build(config)

    document = {
        "categories": [{"id": 183, "name": "other"}, {"id": 92, "name": "banner"}],
        "images": [{"id": 5, "file_name": "a.jpg"}],
        "annotations": [
            {"image_id": 5, "category_id": raw, "segmentation": {"size": [2, 3], "counts": counts}}
            for raw, counts in ((92, [0, 2, 4]), (183, "51"))
        ],
    }
    (tmp_path / "annotations").mkdir()
    (tmp_path / "annotations/stuff_val2017.json").write_text(json.dumps(document), "utf-8-sig")
    padded = {"pad_to_fixed_size": {"height": 4, "width": 4}, "normalization": {"mean": 1}}
    assert build(config)[0]["gt-seg"].tolist() == [[0, 255, 255], [0, 255, 1]]
    assert build(config).info["conversion"][[0, 92, 183]].tolist() == [255, 0, 1]
    item = build({**config, "transform": padded})[0]
    assert (item["gt-seg"] == 255).sum() == 13
    np.testing.assert_allclose(item["orig-img"] - 1, item["img"])


@given(st.integers(0, 999), st.sampled_from([0, 0.002, 0.5, 1]))
def test_masks_survive_compression(seed, density):
    mask = np.random.default_rng(seed).random((50, 70)) < density
    rle = pycocotools.mask.encode(np.asfortranarray(mask, np.uint8))
    np.testing.assert_array_equal(decode_mask(rle, 50, 70), mask)
    with pytest.raises(DataError):
        decode_mask({**rle, "counts": rle["counts"][:-1]}, 50, 70)


def test_polygons():
    assert decode_mask([[0, 0, 2, 0, 2, 1, 0, 1]], 2, 3).tolist() == [[1, 1, 0], [0, 0, 0]]
    assert not decode_mask([[0, 0, 2, 2]], 2, 3).any()
    with pytest.raises(DataError, match="pairs"):
        decode_mask([[0, 0, 2]], 2, 3)
