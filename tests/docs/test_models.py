"""Each row of the table of models in docs/detectors.md, against the real model's loss."""

import re

import numpy as np
import pytest

from bakeline.builders import dataset_builder
from bakeline.protos import input_reader_pb2
from tests import painted
from tests.docs.pages import PAGES, snippets

(PAGE,) = (page for page in PAGES if page.name == "detectors.md")
ROWS = dict(re.findall(r"^\| (\w+)[^|]* \| `(\w+: [^`]+)`", PAGE.read_text("utf-8"), re.MULTILINE))
CLASSES, LETTERBOX = 20, "letterbox { height: 128 width: 128 }"
STEPS = {
    "letterbox": [LETTERBOX],
    "mixed": ["random_mosaic { height: 128 width: 128 }", "random_affine {}", "random_mixup {}"],
    "varied": ["resize_shortest_edge { sizes: [96, 128] }"],
}


def needs(library):
    return pytest.importorskip(library, reason=f"needs {library}")


def config(folder, row, steps, *, boxes_only=True):
    reader = painted.config(folder, f"shuffle: false output {{ {ROWS[row]} }}", *STEPS[steps])
    if boxes_only:
        reader.load_instance_masks, reader.num_keypoints = False, 0
    return reader


def torch_batch(*arguments, **options):
    """Of five images, of which the last has no object."""
    needs("torch").manual_seed(0)
    reader = config(*arguments, **options)
    reader.kernel_device = input_reader_pb2.CPU
    return next(iter(dataset_builder.build_on_device(reader, 5, framework="torch")))


def function_of_the_page(name):
    (source,) = (each.text for each in snippets(PAGE) if f"def {name}(" in each.text)
    exec(source, names := {})
    return names[name]


def assert_trains(model, loss):
    loss.backward()
    gradients = [each.grad for each in model.parameters() if each.grad is not None]
    assert 0 < loss.item() < np.inf and all(each.isfinite().all() for each in gradients)


def test_every_row_is_tested():
    assert set(ROWS) == {"KerasHub", "torchvision", "DETR", "YOLO"}


def test_keras_hub(tmp_path):
    models = needs("keras_hub").models
    resnet = models.ResNetBackbone([64], [3], [64] * 4, [1] * 4, [1, 2, 2, 2], "basic_block")
    backbone = models.RetinaNetBackbone(resnet, min_level=3, max_level=5, use_p5=True)
    model = models.RetinaNetObjectDetector(backbone, CLASSES, pre_logits_num_conv_layers=1)
    model.compile("adam")
    dataset = dataset_builder.build(config(tmp_path, "KerasHub", "letterbox"), 5)
    losses = model.fit(dataset, steps_per_epoch=1, shuffle=False, verbose=0).history
    assert len(losses) == 3 and all(0 < value < np.inf for (value,) in losses.values())


@pytest.mark.parametrize("steps", ["mixed", "varied"])
@pytest.mark.parametrize("name", ["RetinaNet", "FCOS", "FasterRCNN", "MaskRCNN", "KeypointRCNN"])
def test_torchvision(tmp_path, name, steps):
    detection = needs("torchvision.models.detection")
    backbone = detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18",
        weights=None,
        norm_layer=needs("torch").nn.BatchNorm2d,
        trainable_layers=5,
    )
    options = {"box_batch_size_per_image": 4} if "RCNN" in name else {}
    options |= {"num_keypoints": 2} if name == "KeypointRCNN" else {}
    model = getattr(detection, name)(backbone, CLASSES + 1, 96, 128, **options)
    images, targets = torch_batch(tmp_path, "torchvision", steps, boxes_only=False)
    assert_trains(model, sum(model(images, targets).values()))


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("name", ["Detr", "DeformableDetr", "ConditionalDetr"])
def test_detr(tmp_path, name, steps):
    transformers = needs("transformers")
    stages = ["stage2", "stage3", "stage4"][-3 if name == "DeformableDetr" else -1 :]
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=stages
    )
    sizes = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "num_queries": 30}
    settings = getattr(transformers, f"{name}Config")(
        backbone_config=backbone, encoder_layers=1, decoder_layers=2, num_labels=CLASSES, **sizes
    )
    model = getattr(transformers, f"{name}ForObjectDetection")(settings)
    batch = torch_batch(tmp_path, "DETR", steps)
    assert_trains(model, model(**function_of_the_page("for_detr")(batch)).loss)


@pytest.mark.parametrize("steps", ["letterbox", "mixed"])
def test_yolo(tmp_path, monkeypatch, steps):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    model = needs("ultralytics.nn.tasks").DetectionModel("yolov8n.yaml", nc=CLASSES, verbose=False)
    model.args = needs("ultralytics.cfg").get_cfg()
    losses, _ = model(function_of_the_page("for_yolo")(torch_batch(tmp_path, "YOLO", steps)))
    assert (losses > 0).all()
    assert_trains(model, losses.sum())
