"""`evaluate` equals pycocotools on the source's own file, and label maps go there and back."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from bakeline.builders import config_util, dataset_builder, results
from bakeline.errors import ConfigError, DataError
from bakeline.scripts.main import main
from tests.builders.segmentation import scenes
from tests.detection_records import detection_record
from tests.support import KERNEL_DEVICES, reader, write_records

SIGMAS = [0.05, 0.1, 0.2]

pytestmark = pytest.mark.usefixtures("in_a_folder")


def annotation(rng, size):
    """A triangle, so that its area is not its box's."""
    low = rng.uniform(0, size / 2).round(2)
    sides = rng.uniform(5, size / 2).round(2)
    corners = low + sides * [[0, 0], [1, 0], [0.5, 1]]
    visible = rng.choice(3, 3) * (rng.random() < 0.8)
    points = np.column_stack([corners.round() * (visible > 0)[:, None], visible])
    return {
        **{"bbox": [*low, *sides], "area": sides.prod() / 2, "iscrowd": int(rng.random() < 0.15)},
        **{"segmentation": [corners.ravel().tolist()], "category_id": int(rng.choice([0, 5]))},
        **{"keypoints": points.ravel().tolist(), "num_keypoints": int((visible > 0).sum())},
    }


def converted():
    """Images whose ids are not in their order. Some have no object."""
    rng, images, rows = np.random.default_rng(0), [], []
    for image_id in rng.permutation(14).tolist():
        width, height = size = rng.integers(60, 400, 2)
        Image.new("L", (width, height)).save(name := f"{image_id}.png")
        images.append(
            {"id": image_id, "file_name": name, "width": int(width), "height": int(height)}
        )
        rows += [annotation(rng, size) | {"image_id": image_id} for _ in range(image_id % 6)]
    rows = [row | {"id": n} for n, row in enumerate(rows, 1)]
    categories = [{"id": n, "name": f"class {n}"} for n in (0, 5, 9)]
    document = {"info": {}, "images": images, "categories": categories, "annotations": rows}
    Path("a.json").write_text(json.dumps(document))
    assert main(["convert", "--format=coco", "--annotations=a.json", "--output=a.rec"]) == 0
    return COCO("a.json")


def guesses(coco):
    """Near the truth, with tied scores and some wrong classes. Three images get none."""
    rng, found = np.random.default_rng(1), []
    for image in list(coco.imgs.values())[3:]:
        rows = coco.imgToAnns[image["id"]] * 2
        boxes = np.reshape([row["bbox"] for row in rows], (-1, 2, 2)).cumsum(axis=1).reshape(-1, 4)
        masks = [np.roll(coco.annToMask(row), rng.integers(6), 1) for row in rows]
        points = np.reshape([row["keypoints"] for row in rows], (-1, 3, 3))[..., :2]
        classes = np.array([row["category_id"] for row in rows], int)
        found.append(
            results.Detections(
                str(image["id"]),
                boxes + rng.normal(0, 2, boxes.shape),
                1 + np.where(rng.random(len(rows)) < 0.8, classes, 5 - classes),
                rng.integers(1, 5, len(rows)) / 4,
                np.reshape(masks, (-1, image["height"], image["width"])) > 0,
                points + rng.normal(0, 3, points.shape),
            )
        )
    return found


def test_the_figures_are_pycocotools():
    coco, config = converted(), reader("a.rec", text="step { random_affine {} } output {}")
    got = results.evaluate(config, found := guesses(coco), keypoint_sigmas=SIGMAS)
    wanted = []
    for kind in ("bbox", "segm", "keypoints"):
        results.write_coco(f"{kind}.json", found, category_offset=-1, masks=kind == "segm")
        evaluation = COCOeval(coco := COCO("a.json"), coco.loadRes(f"{kind}.json"), kind)
        evaluation.params.kpt_oks_sigmas = np.array(SIGMAS)
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
        wanted += evaluation.stats.tolist()
    assert list(got.values()) == pytest.approx(wanted, abs=1e-9)
    assert [got[name] for name in ("AP", "AR", "mask_AP50", "keypoint_AP")] == pytest.approx(
        [wanted[n] for n in (0, 8, 13, 24)]
    )
    assert all(0.05 < got[name] < 0.9 for name in ("AP", "mask_AP", "keypoint_AP"))
    assert results.evaluate(config, [])["AP"] == 0
    with pytest.raises(ConfigError, match=r"keypoint_sigmas.*each of the 3"):
        results.evaluate(config, found)


def test_remapped_classes_are_scored_as_the_reader_gives_them():
    boxes = [[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1], [0, 0.5, 0.5, 1]]
    write_records(
        "a.rec",
        [
            detection_record(
                boxes=boxes, labels=[1, 2, 3], source_id=n, extra={"o/mask": np.ones((3, 6, 8))}
            )
            for n in "ab"
        ],
    )
    rules = "rule { original_labels: 2 new_label: 1 } rule { original_labels: 3 }"
    config = reader(
        "a.rec", text=f"shuffle: false step {{ remap_classes {{ {rules} }} }} output {{}}"
    )
    batch = next(iter(dataset_builder.build(config, 2)))
    found = results.to_original(
        config, batch, batch["groundtruth_boxes"], batch["groundtruth_classes"]
    )
    assert results.evaluate(config, found)["AP"] == pytest.approx(1)
    assert results.evaluate(config, found[:1])["AR"] == 0.5
    for wrong, error in (
        (found * 2, "'a' 2 times"),
        ([replace(found[0], source_id="c")], "no record left.*'c'"),
        ([replace(found[0], masks=np.ones((2, 3, 3), bool))], "its prediction"),
        ([found], "one flat list"),
    ):
        with pytest.raises(DataError, match=error):
            results.evaluate(config, wrong)


def blocks(seed, size):
    return np.random.default_rng(seed).integers(0, 4, size, np.uint8).repeat(4, 0).repeat(4, 1)


LABELS = [blocks(0, (3, 5)), blocks(1, (6, 2)), blocks(2, (4, 4))]


def starter(text):
    """The config that convert writes, and text."""
    for folder in ("photos", "masks"):
        Path(folder).mkdir()
        for n, labels in enumerate(LABELS):
            Image.fromarray(labels).save(f"{folder}/{n}.png")
    flags = ["--images=photos", "--labels=masks", "--output=a.rec", "--ignore_label=3"]
    assert main(["convert", "--format=segmentation", *flags]) == 0
    (path := Path("a.rec.config")).write_text(path.read_text() + text)
    return config_util.read_input_reader(path)


def sent_back(config, change=lambda labels: labels, **options):
    found = []
    for batch in dataset_builder.build(config, batch_size=2, **options):
        found += results.to_original(config, batch, label_maps=change(batch["labels_class"]))
    return found


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_the_starter_config_feeds_pytorchs_loss(device):
    torch = pytest.importorskip("torch")
    config = starter(f"kernel_device: {device}")
    plain = next(iter(dataset_builder.build_on_device(config, 2, framework="torch")))
    assert plain["labels_class"].dtype == torch.int64
    config.output.form, config.output.pad_to_multiple = config.output.TORCHVISION, 16
    images, labels = next(iter(dataset_builder.build_on_device(config, 2, framework="torch")))
    assert images.shape == (2, 3, 32, 32) and images.dtype == torch.float32
    np.testing.assert_array_equal(
        labels[0].cpu(), np.pad(LABELS[0], [(0, 20), (0, 12)], constant_values=3)
    )
    loss = torch.nn.functional.cross_entropy(0 * images, labels, ignore_index=3)
    assert loss.item() == pytest.approx(np.log(3))


@pytest.mark.parametrize(
    ("text", "options"), [("rheight: 48 rwidth: 80", {}), ("", {"pad_to_shape": (40, 24)})]
)
def test_a_segmentation_readers_labels_come_back(text, options):
    found = sent_back(config := starter(f"{text} output {{}}"), **options)
    np.testing.assert_equal(
        [(each.source_id, each.labels) for each in found], [*zip("012", LABELS, strict=True)]
    )
    assert results.evaluate(config, found)["mIoU"] == 1


def test_label_maps_of_any_size_come_back_through_any_steps():
    starter("")
    steps = (
        "random_horizontal_flip {}",
        "random_rotation90 {}",
        "letterbox { height: 96 width: 112 }",
    )
    text = " ".join(f"step {{ {step} }}" for step in steps)
    config = reader("a.rec", text=f"seed: 1 num_epochs: 3 {text} output {{ channels_first: true }}")
    found = sent_back(config, lambda labels: labels[:, ::2, ::2, 0])
    assert len(found) == 9
    for each in found:
        np.testing.assert_array_equal(each.labels, LABELS[int(each.source_id)])


def test_what_a_crop_hid_gets_the_ignore_label():
    starter("")
    text = "shuffle: false num_epochs: 1 step { center_crop { height: 8 width: 8 } } output {}"
    wanted = np.pad(LABELS[2][4:12, 4:12], 4, constant_values=255)
    np.testing.assert_array_equal(sent_back(reader("a.rec", text=text))[2].labels, wanted)


def test_overlaps_by_hand():
    true = np.uint8([[0, 0, 1, 255]]), np.uint8([[1, 1, 2, 2]]), np.uint8([[0, 255, 255, 255]])
    write_records("a.rec", [scenes.embedded(n, t, t) for n, t in zip("aab", true, strict=True)])
    found = [results.LabelMap("a", np.uint8([row])) for row in ([0, 1, 1, 2], [1, 1, 2, 0])]
    each = {"IoU_0": 1 / 4, "IoU_1": 3 / 4, "IoU_2": 1 / 2}
    wanted = {"mIoU": 0.5, "pixel_accuracy": 5 / 8, **each}
    assert results.evaluate(reader("a.rec", text="shuffle: false"), found) == wanted
    with pytest.raises(ConfigError, match="Set shuffle: false"):
        results.evaluate(reader("a.rec"), found)


def test_the_way_back_names_what_is_missing():
    config = starter("")
    with pytest.raises(ConfigError, match=r"add output \{\}"):
        sent_back(config)
    config.output.SetInParent()
    with pytest.raises(DataError, match="argmax"):
        sent_back(config, lambda labels: labels.numpy().repeat(4, axis=3))
    batch = next(iter(dataset_builder.build(config, batch_size=1)))
    with pytest.raises(ConfigError, match="as label_maps="):
        results.to_original(config, batch, np.ones((1, 1, 4)), np.ones((1, 1)))
    config.output.form = config.output.KERAS
    with pytest.raises(ConfigError, match="form: DICT"):
        results.to_original(
            config, next(iter(dataset_builder.build(config, batch_size=1))), label_maps=[0]
        )
