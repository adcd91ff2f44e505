"""Drawing sets from made-up files."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from bakeline.errors import DataError
from bakeline.tools.importers import splits, variants
from bakeline.tools.importers.annotations import Problems

SHARES = {"train": 0.75, "val": 0.25}


class File(NamedTuple):
    path: str
    split: str


def files(folder, contents, given=None):
    for number, content in enumerate(contents):
        (folder / str(number)).write_text(str(content))
    return [File(str(folder / str(n)), given[n] if given else "") for n in range(len(contents))]


@pytest.mark.parametrize("seed", range(5))
def test_copies_stay_together_and_order_does_not_matter(tmp_path, seed):
    images = files(tmp_path, np.random.default_rng(seed).integers(0, 25, 40))
    sets = splits.draw(images, SHARES, seed)
    assert sorted(sets["train"] + sets["val"]) == sorted(images)
    train, val = ({Path(each.path).read_text() for each in part} for part in sets.values())
    assert not train & val
    assert splits.draw(images[::-1], SHARES, seed)["val"] == sets["val"][::-1]


@pytest.mark.parametrize("seed", range(5))
def test_each_class_is_divided_alike_and_trained_on(tmp_path, seed):
    sizes = np.random.default_rng(seed).integers(1, 20, 8)
    classes = np.repeat(list("abcdefgh"), sizes).tolist()
    images = files(tmp_path, range(len(classes)))
    val = [
        classes[images.index(each)]
        for each in splits.draw(images, SHARES, seed, classes=classes)["val"]
    ]
    assert abs(len(val) - len(images) / 4) <= 1
    for name, size in zip("abcdefgh", sizes, strict=True):
        assert val.count(name) < size
        assert abs(val.count(name) - size / 4) <= 1.5


def test_a_test_set_stays_and_keeps_its_copies(tmp_path, caplog):
    images = files(tmp_path, [0, 0, 1, 2, 3, 4], ["test", *["train"] * 4, "val"])
    sets = splits.draw(images, SHARES, 0)
    assert (sets["test"], len(sets["train"]), len(sets["val"])) == (images[:2], 3, 1)
    assert "pools the dataset's own train and val" in caplog.text


@pytest.mark.parametrize(
    ("keys", "expected"), [("aab", {"train": [2], "val": [0]}), ("aaa", {"train": [1, 2]})]
)
def test_training_gives_up_a_copy_unless_it_has_nothing_else(tmp_path, keys, expected):
    images, problems = files(tmp_path, keys, ["val", "train", "train"]), Problems()
    sets = splits.as_given(images, problems, keys=keys)
    assert {name: list(map(images.index, each)) for name, each in sets.items()} == expected
    with pytest.raises(DataError, match="another set has them too"):
        problems.report(strict=True)


def photo(seed):
    coarse = np.random.default_rng(seed).integers(0, 200, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize((96, 72), Image.Resampling.BICUBIC)


def test_variants_are_found_by_their_pixels(tmp_path):
    one, flat = photo(0), [Image.new("L", (9, 9), shade) for shade in (1, 2)]
    changed = [one.resize((40, 40)), one.convert("L"), one.point(lambda value: value * 0.8 + 40)]
    pictures = [one, *changed, *map(one.transpose, Image.Transpose), *flat, *map(photo, (1, 2, 3))]
    paths = [str(tmp_path / f"{n}.{'jpg' if n % 2 else 'png'}") for n in range(len(pictures))]
    for picture, path in zip(pictures, paths, strict=True):
        picture.save(path)
    assert variants.photos(paths, paths) == [0] * 11 + [1, 2, 3, 4, 5]


def test_variants_are_found_by_their_names(tmp_path):
    groups = [
        [
            f"a_jpg.rf.{1:032x}.jpg",
            f"a_jpg.rf.{2:032x}.jpg",
            f"a_jpg.rf.{3:032x}_jpg.rf.{4:032x}.jpg",
        ],
        ["b.png", "b_flipped.png", "b_rot90_crop.png", "aug_2_b.png"],
        ["c_aug0.png", "c_aug1.png"],
        *([name] for name in ("black_rot_1.png", "black_rot_2.png", "x/1.png", "y/1.png")),
    ]
    names = [name for group in groups for name in group]
    paths = [str(tmp_path / f"{n}.png") for n in range(len(names))]
    for seed, path in enumerate(paths):
        photo(seed).save(path)
    assert variants.photos(paths, names) == [n for n, group in enumerate(groups) for _ in group]


def test_too_few_different_images(tmp_path):
    with pytest.raises(DataError, match=r"val set empty: of 4 image\(s\), 1 differ"):
        splits.draw(files(tmp_path, [0] * 4), SHARES, 0)
