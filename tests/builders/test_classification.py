"""The ImageNet recipe: its steps beside torchvision's, and labels that match the pixels."""

import json

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import bakeline
from bakeline.builders import dataset_builder
from bakeline.errors import ConfigError, DataError
from bakeline.scripts.main import main
from tests.builders.segmentation import scenes
from tests.detection_records import feature, pixels, png, write_label_map
from tests.support import KERNEL_DEVICES, reader, write_records

DECLARED = """feature { key: "image/encoded" name: "image" type: IMAGE }
    feature { key: "image/class/label" name: "label" type: INT64 } """
IN_ORDER = "shuffle: false num_epochs: 1 "
DRAWS = 1500


def record(image, label, **more):
    values = {"image/encoded": png(image), "image/class/label": [label], **more}
    features = {key: feature(value) for key, value in values.items()}
    return tf.train.Example(features={"feature": features}).SerializeToString()


def steps(*texts):
    return " ".join(f"step {{ {text} }}" for text in texts)


def first(path, text, size):
    config = reader(path, text=f"seed: 1 {text}")
    return next(iter(dataset_builder.build(config, size).as_numpy_iterator()))


@pytest.fixture
def colours(tmp_path):
    """Class n, from 1, is an image of its own size that is 1 in channel n - 1 and else 0."""
    images = [np.broadcast_to(np.eye(3)[n], (10 + 4 * n, 20 - 3 * n, 3)) for n in range(3)]
    box = {f"image/object/bbox/{side}": [0.5] for side in ("xmin", "ymin", "xmax", "ymax")}
    box["image/object/bbox/label"] = [1]
    records = [record(image, n, **box if n > 1 else {}) for n, image in enumerate(images, 1)]
    return write_records(tmp_path / "colours", records)


@pytest.fixture(scope="module")
def v2():
    transforms = pytest.importorskip("torchvision.transforms.v2", reason="needs torchvision")
    pytest.importorskip("torch").manual_seed(0)
    return transforms


def rectangles(masks):
    """Top, left, height and width of what is true in each of bool [B, H, W]."""
    rows, columns = masks.any(axis=2), masks.any(axis=1)
    found = np.array([rows.argmax(1), columns.argmax(1), rows.sum(1), columns.sum(1)]).T
    np.testing.assert_array_equal(masks.sum(axis=(1, 2)), found[:, 2] * found[:, 3])
    return found


def assert_alike(ours, theirs):
    """Of rows of top, left, height and width."""

    def measures(rows):
        rows = np.array(rows)
        return [*rows.T, rows[:, 2] * rows[:, 3], rows[:, 2] / rows[:, 3].clip(1)]

    for own, other in zip(measures(ours), measures(theirs), strict=True):
        assert stats.ks_2samp(own, other, method="asymp").pvalue > 1e-3


def windows(tmp_path, size, settings=""):
    """And the first crop's pixels. The corners that the output gives tell each window."""
    path = write_records(tmp_path / "a", [record(pixels(*size), 0)])
    step = f"random_resized_crop {{ height: 12 width: 16 {settings} }}"
    batch = first(path, DECLARED + steps(step) + "output {}", DRAWS)
    origin, right, below = batch["original_corners"].transpose(1, 0, 2)
    scales = np.column_stack([(below - origin)[:, 0], (right - origin)[:, 1]]) / size
    return np.rint(np.hstack([-origin, 0 * origin + (12, 16)]) / np.tile(scales, 2)), batch["image"]


@pytest.mark.parametrize("size", [(36, 50), (90, 14)])
def test_a_resized_crop_is_torchvisions(tmp_path, v2, size):
    import torch

    ours, images = windows(tmp_path, size)
    image, theirs = torch.tensor(pixels(*size)).permute(2, 0, 1).float(), v2.RandomResizedCrop(9)
    assert_alike(ours, [list(theirs.make_params([image]).values()) for _ in range(DRAWS)])
    for window, got in zip(ours[:20].astype(int).tolist(), images, strict=False):
        wanted = v2.functional.resized_crop(image, *window, [12, 16])
        np.testing.assert_allclose(got, wanted.permute(1, 2, 0), atol=0.01)


def test_a_crop_that_cannot_fit_is_central_and_of_an_allowed_shape(tmp_path):
    found, _ = windows(tmp_path, (6, 90), "min_area: 0.9")
    assert np.unique(found, axis=0).tolist() == [[0, 41, 6, 8]]


def erased(tmp_path, settings=""):
    path = write_records(tmp_path / "a", [record(np.full((20, 30, 3), 200), 0)])
    return first(path, DECLARED + steps(f"random_erasing {{ {settings} }}"), DRAWS)["image"]


def test_erasing_is_torchvisions(tmp_path, v2):
    import torch

    theirs = torch.stack([v2.RandomErasing(1)(torch.ones(3, 20, 30))[0] for _ in range(DRAWS)])
    assert_alike(rectangles(erased(tmp_path)[..., 0] == 0), rectangles(theirs.numpy() == 0))


def test_erasing_by_hand(tmp_path):
    shape = "min_area: 0.12 max_area: 0.12 min_aspect_ratio: 2 max_aspect_ratio: 2"
    images = erased(tmp_path, f"{shape} color: [1, 2, 3]")
    found = rectangles((images == [1, 2, 3]).all(axis=3))
    assert found.min(axis=0).tolist() == [0, 0, 6, 12] and found.max(axis=0).tolist() == [
        14,
        18,
        6,
        12,
    ]
    assert (images == 200).sum() == DRAWS * 3 * (600 - 72)


@pytest.mark.parametrize("name", ["CutMix", "MixUp"])
def test_mixing_is_torchvisions(tmp_path, v2, name):
    import torch

    path = write_records(tmp_path / "a", [record(np.full((20, 30, 3), n), n) for n in (0, 1)])
    batch = first(path, DECLARED + steps(f"random_{name.lower()} {{ alpha: 0.7 }}"), 2 * DRAWS)
    differs = batch["label"] != batch["mixup_label"]
    ours = abs(batch["image"][..., 0] - batch["label"][:, None, None])[differs]
    pair, mix = (
        torch.arange(2.0).expand(3, 20, 30, 2).movedim(3, 0),
        getattr(v2, name)(alpha=0.7, num_classes=2),
    )
    theirs = np.array([mix(pair, torch.arange(2))[0][0, 0].numpy() for _ in range(DRAWS)])
    assert stats.ks_2samp(ours.mean(axis=(1, 2)), theirs.mean(axis=(1, 2))).pvalue > 1e-3
    if name == "CutMix":
        assert_alike(rectangles(ours > 0), rectangles(theirs > 0))


CROP = "random_resized_crop { height: 12 width: 14 }"
CUTMIX, MIXUP = "random_cutmix { probability: 0.8 }", "random_mixup { alpha: 1 }"


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize(
    "mixes",
    [
        [CUTMIX],
        [MIXUP],
        [CROP, CUTMIX, MIXUP, "random_horizontal_flip {}"],
        [CROP, MIXUP, CUTMIX],
        [CROP, f"one_of {{ probability: 0.8 {steps(CUTMIX, MIXUP, 'random_vertical_flip {}')} }}"],
    ],
    ids=["cutmix", "mixup", "both", "reversed", "one_of"],
)
def test_a_soft_label_is_the_pixels_shares(colours, mixes, device):
    output = "output { one_hot_classes: 3 label_offset: -1 label_smoothing: 0.3 }"
    text = f"kernel_device: {device} {steps(*mixes)} {output}"
    batch = first(colours, text, 60)
    shares = batch["image"].sum(axis=(1, 2)) / batch["true_image_shape"][:, :2].prod(1)[:, None]
    np.testing.assert_allclose(batch["label"], 0.1 + 0.7 * shares, atol=1e-5)
    assert (shares.max(axis=1) < 0.99).sum() > 10 and "mixup_label" not in batch
    np.testing.assert_array_equal(first(colours, text, 7)["label"], batch["label"][:7])


def test_without_one_hot_classes_cutmix_gives_both_labels(colours):
    batch = first(colours, DECLARED + steps(CROP, CUTMIX), 40)
    weights, (own, other) = (
        batch["mixup_weight"][:, None],
        np.eye(4)[[batch["label"], batch["mixup_label"]], 1:],
    )
    wanted = weights * own + (1 - weights) * other
    np.testing.assert_allclose(batch["image"].mean(axis=(1, 2)), wanted, atol=1e-5)


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_cutmix_takes_a_label_map_along(tmp_path, device):
    images = [np.full((20 + 3 * n, 30, 3), 10 * n, np.uint8) for n in range(5)]
    path = write_records(tmp_path / "a", [scenes.embedded("a", i, i[..., 0] // 10) for i in images])
    text = steps("random_cutmix {}", "center_crop { height: 12 width: 14 }")
    batch = first(path, f"kernel_device: {device} {text}", 20)
    np.testing.assert_allclose(batch["image"][..., :1] / 10, batch["labels_class"], atol=1e-3)
    assert np.ptp(batch["labels_class"], axis=(1, 2, 3)).any()


def test_imagenets_records_feed_keras_and_pytorch(colours):
    torch = pytest.importorskip("torch")
    text = IN_ORDER + steps(CROP)
    images, labels = first(colours, text + "output { form: KERAS label_offset: -1 }", 3)
    assert images.shape == (3, 12, 14, 3) and labels.tolist() == [0, 1, 2]
    config = reader(colours, text=text + "output { form: TORCHVISION one_hot_classes: 4 }")
    images, labels = next(iter(dataset_builder.build_on_device(config, 3, framework="torch")))
    assert images.shape == (3, 3, 12, 14) and labels.dtype == torch.float32
    assert labels.tolist() == np.eye(4)[1:].tolist()


def test_check_proposes_the_label_of_imagenets_records(colours, tmp_path, capsys):
    assert main(["check", f"--input_path={colours}", "--json"]) == 0
    (config := tmp_path / "a.config").write_text(json.loads(capsys.readouterr().out)["config"])
    assert "label_offset: -1" in config.read_text() and 'name: "label"' in config.read_text()
    recipe = tmp_path / "b.config"
    recipe.write_text(
        str(reader(colours, text=steps(CROP, CUTMIX) + "output { form: KERAS one_hot_classes: 4 }"))
    )
    for path in (config, recipe):
        assert main(["check", f"--config={path}", "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["warnings"] == 0
    assert main(["preview", str(recipe), f"--output={tmp_path}/a.png"]) == 0


def test_dense_classes_change_the_label_only_through_a_label_map(tmp_path):
    path = write_records(tmp_path / "a", [record(pixels(), label) for label in (7, 1, 4)])
    items = "item { name: 'b' id: 7 } item { name: 'c' id: %d }"

    def labels(output, last=None):
        names = last and write_label_map(tmp_path / f"map{last}", "a", text=items % last)
        text = f"{DECLARED} {IN_ORDER} label_map_path: '{names or ''}' output {{ {output} }}"
        return first(path, text, 3)

    assert labels("dense_classes: true")["label"].tolist() == [7, 1, 4]
    assert labels("dense_classes: true", 4)["label"].tolist() == [2, 0, 1]
    assert labels("form: KERAS", 4)[1].tolist() == [2, 0, 1]
    assert labels("form: KERAS label_offset: -1", 4)[1].tolist() == [6, 0, 3]
    with pytest.raises(
        (DataError, tf.errors.OpError), match=r"record 2.*4, is not in the label map"
    ):
        labels("form: KERAS", 5)


def test_a_label_beyond_the_classes_names_its_own_record(colours):
    config = reader(colours, text=steps(MIXUP) + "output { one_hot_classes: 3 }")
    with pytest.raises(DataError, match=r"record 2.*label_offset: -1"):
        next(iter(dataset_builder.build_on_device(config, 9, framework="array")))


def test_a_transform_crops_and_erases():
    transform = bakeline.transform(steps(CROP, "one_of { step { random_erasing { color: 9 } } }"))
    image = np.asarray(transform({"image": np.full((30, 40, 3), 5, np.uint8)}, seed=1)["image"])
    assert image.shape == (12, 14, 3) and np.unique(image.round(3)).tolist() == [5, 9]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (steps("random_resized_crop { height: 5 }"), "width is 0"),
        (steps("random_erasing { min_area: 0.5 }"), "min_area is 0.5"),
        (steps(CUTMIX), "cannot mix boxes.*one_hot_classes"),
        (DECLARED + steps(CUTMIX, CROP), "random_resized_crop would change the images' shares"),
        (DECLARED + steps(f"one_of {{ {steps(CUTMIX)} }}", "random_erasing {}"), "Put it before"),
        (DECLARED + steps(CUTMIX, MIXUP), "one_of, or set the output's one_hot_classes"),
        (steps(CUTMIX) + "output { form: KERAS }", "set the output's one_hot_classes"),
        ("output { label_smoothing: 0.1 }", "give one_hot_classes"),
        ("output { one_hot_classes: 0 }", "one_hot_classes is 0"),
        ("layout: DETECTION output { label_offset: 1 }", "label_offset needs one integer"),
        ("engine: GRAPH " + steps(CROP), "random_resized_crop needs engine: BATCH"),
    ],
)
def test_mistakes(colours, text, error):
    with pytest.raises(ConfigError, match=error):
        dataset_builder.build(reader(colours, text=text), 2)
