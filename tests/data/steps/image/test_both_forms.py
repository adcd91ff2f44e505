"""Batch forms on each kind of example: against the graph form under equal draws, or a like case."""

import numpy as np
import pytest
from google.protobuf import text_format
from numpy.testing import assert_allclose, assert_array_equal

from bakeline.builders import dataset_builder, image_resizer_builder, inputs
from bakeline.builders.planning import step_builder
from bakeline.data.layouts import tensor
from bakeline.data.order.draws import BatchDraws
from bakeline.data.steps.image_step import ImageStep
from tests.data.codecs import pictures
from tests.data.engine.test_images import fixed_draws  # noqa: F401
from tests.data.steps.image import scenes
from tests.data.steps.image.scenes import BOXES, CLASSES, KEYPOINTS, MASKS, SCORES
from tests.data.steps.samples import text_of
from tests.detection_records import detection_record, pixels, png
from tests.support import KERNEL_DEVICES, reader, write_records

PAIRED = [
    name
    for name, kind in step_builder.STEPS.items()
    if issubclass(kind, ImageStep) and kind.on_graph
    if scenes.step(text_of(name)).has_batch_form({})
]
TURN, PAD, RESIZE = map(text_of, ("random_rotation90", "random_pad_image", "resize_image"))
LAYERS = ("alpha", "foreground", "background")


def annotated(number):
    """Examples differ in their sizes, and in their numbers of boxes and of scores."""
    rng, (count, scores) = np.random.default_rng(number), [(3, 3), (0, 0), (1, 0), (2, 2)][number]
    size = rng.integers(24, 40, 2)
    return {
        "image": pixels(*size, seed=number),
        "alpha": rng.random(size, np.float32),
        "foreground": rng.random((*size, 3), np.float32),
        "background": rng.random((*size, 3), np.float32),
        "labels_class": pixels(*size, 1),
        BOXES: np.sort(rng.random((count, 2, 2), np.float32), axis=1).reshape(count, 4),
        CLASSES: np.arange(1, count + 1),
        SCORES: rng.random(count * scores, np.float32),
        KEYPOINTS: rng.random((count, 2, 2), np.float32),
        MASKS: rng.integers(0, 2, (count, *size), np.uint8),
        "num_groundtruth_boxes": np.int32(count),
    }


@pytest.fixture
def assert_agree(fixed_draws, monkeypatch):  # noqa: F811
    monkeypatch.setattr(BatchDraws, "table", lambda self, n: self.random()[:, None].repeat(n, 1))

    def check(texts, examples, **tolerances):
        for got, wanted in zip(scenes.on_batch(texts, examples), examples, strict=True):
            for text in texts:
                wanted = scenes.once(text, wanted)
            assert got.keys() == wanted.keys()
            for key, value in wanted.items():
                most = ({"image": 0.01, "background": 0.01} | tolerances).get(key, 1e-5)
                assert (got[key].dtype, got[key].shape) == (value.dtype, value.shape), key
                assert_allclose(got[key], np.float64(value), 1e-5, most, err_msg=key)

    return check


@pytest.mark.parametrize("name", PAIRED)
def test_each_step(assert_agree, name):
    assert_agree([text_of(name)], list(map(annotated, range(4))))


@pytest.mark.parametrize("name", PAIRED)
def test_a_result_does_not_depend_on_the_other_examples(name):
    among_more, among_none = (
        scenes.on_batch([text_of(name)], [annotated(other), annotated(3)])[1] for other in (0, 1)
    )
    np.testing.assert_equal(among_more, among_none)


@pytest.mark.parametrize(
    "texts",
    [
        [TURN, "random_black_patches {}", TURN, PAD, RESIZE],
        ["random_adjust_brightness {}", PAD, "random_adjust_contrast {}", PAD],
        [
            text_of("drop_label_probabilistically"),
            text_of("convert_class_logits_to_softmax"),
            "ssd_random_crop_pad {}",
            "random_jitter_boxes { jitter_mode: EXPAND_SYMMETRIC_XY ratio: 0.9 }",
            "scale_boxes_to_pixel_coordinates {}",
        ],
    ],
)
def test_chains(assert_agree, texts):
    assert_agree(texts, list(map(annotated, range(4))))


@pytest.mark.parametrize(("channels", "white"), [(1, np.uint8(255)), (3, np.uint16(65535))])
@pytest.mark.parametrize(
    "texts",
    [
        [TURN, "ssd_random_crop_pad_fixed_aspect_ratio {}", "random_pad_image { pad_color: 7 }"],
        [PAD, RESIZE, "random_black_patches {}", text_of("random_rgb_to_gray")],
        ["rgb_to_gray {}", PAD, "subtract_channel_mean { means: 3 }"],
        [text_of("adjust_gamma"), "random_adjust_contrast {}", "random_adjust_brightness {}"],
    ],
)
def test_gray_and_16_bit_images(assert_agree, texts, channels, white):
    images = np.random.default_rng(0).integers(white, size=(2, 24, 31, channels), dtype=white.dtype)
    assert_agree(texts, [{"image": images[0]}, {"image": images[1][3:]}])


@pytest.mark.parametrize("text", [PAD, "random_pad_image { pad_color: [-9, 2, 70000] }", RESIZE])
@pytest.mark.parametrize("unit", [np.uint8(1), np.uint16(257)], ids=repr)
def test_integer_layers_are_rounded_and_never_wrap(assert_agree, text, unit):
    example = {"image": pixels(), **{key: pixels(seed=1) * unit for key in LAYERS}}
    halves = dict.fromkeys(LAYERS, 1) if text == RESIZE else {}  # which TensorFlow rounds to even
    assert_agree([text], [example], **halves)


def test_an_uneven_list_of_scores_that_is_kept_has_one_for_each_box():
    example = {**annotated(3), SCORES: np.float32([1, 2, 3, 4, 5])}
    assert scenes.on_batch([TURN], [example, annotated(0)])[0][SCORES].tolist() == [1, 2]


def stored_apart(number):
    example = annotated(number)
    halved = {key: example[key][::2] for key in ("alpha", "labels_class")}
    return example | halved | {MASKS: example[MASKS].repeat(2, axis=2)}


@pytest.mark.parametrize(
    "name", ["ssd_random_crop", "random_pad_image", "adjust_gamma", "drop_label_probabilistically"]
)
def test_keys_of_another_size_get_the_images_only_if_they_must_move(assert_agree, name):
    assert_agree([text_of(name)], [stored_apart(0), annotated(2), stored_apart(3)])


@pytest.mark.parametrize(
    "resizer",
    [
        "identity_resizer {}",
        "fixed_shape_resizer { height: 16 width: 24 }",
        "fixed_shape_resizer { height: 8 width: 6 }",
        "pad_to_multiple_resizer { multiple: 5 }",
    ],
)
def test_masks_of_another_size_follow_a_models_resizer(tmp_path, resizer):
    masks = [np.kron(pixels(4, 6)[..., 0] > 127, np.ones((n, n), "f")) for n in (2, 8, 4)]

    def record(mask):
        extra = {"o/mask": [png(mask)]}
        return detection_record(pixels(16, 24), [[0, 0, 1, 1]], labels=[1], extra=extra)

    text = "load_instance_masks: true mask_type: PNG_MASKS max_number_of_boxes: 1 engine: BATCH"
    config = pictures.pipeline_config(tmp_path, map(record, masks), text)
    config.model.ssd.feature_extractor.type = "ssd_mobilenet_v2"
    config.model.ssd.image_resizer.Clear()
    resize = image_resizer_builder.build(text_format.Parse(resizer, config.model.ssd.image_resizer))
    batches = inputs.train_input(config.train_config, config.train_input_reader, config.model)
    for mask, (_, labels) in zip(masks, batches, strict=True):
        assert_array_equal(labels[MASKS][0], resize(pixels(16, 24), mask[None])[1])


DETECTOR_STEPS = [
    *map(text_of, ("letterbox", "center_crop", "resize_shortest_edge", "random_affine")),
    "random_blur { probability: 1 }",
]


def of_tensors(folder, arrays, text, device):
    path = write_records(folder / "a", [tensor.encode(arrays)])
    config = reader(path, text=f"seed: 1 num_epochs: 1 kernel_device: {device} {text}")
    (batch,) = dataset_builder.build_on_device(config, 1, framework="array")
    return {key: (a.get() if hasattr(a, "get") else a)[0] for key, a in batch.items()}


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize("text", [*DETECTOR_STEPS, "rand_augment { num_ops: 16 }"])
def test_a_detector_step_treats_gray_as_three_equal_channels(tmp_path, text, device):
    gray, text = pixels(30, 41, 1), f"step {{ {text} }} output {{ channels_first: true mean: 9 }}"
    got, wanted = (
        of_tensors(tmp_path, {"image": image}, text, device) for image in (gray, gray.repeat(3, 2))
    )
    assert_array_equal(got["image"], wanted["image"][:1], strict=True)
    assert got["true_image_shape"].tolist() == [*got["image"].shape[1:], 1]


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize("text", DETECTOR_STEPS)
def test_a_detector_step_treats_16_bits_as_floats(tmp_path, text, device):
    deep = pixels(30, 41) * np.uint16(257)
    got, wanted = (
        of_tensors(tmp_path, {"image": image}, f"step {{ {text} }}", device)["image"]
        for image in (deep, np.float32(deep))
    )
    assert_array_equal(got, wanted)


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize("text", [*DETECTOR_STEPS[:-1], PAD])
def test_layers_move_as_the_image_does_and_only_the_background_has_its_fill(tmp_path, text, device):
    image, text = np.float32(pixels(30, 41)), f"step {{ {text} }} output {{ pad_to_multiple: 7 }}"
    layers = {"alpha": np.ones((30, 41, 1), "f"), "foreground": image, "background": image + 50}
    got = of_tensors(tmp_path, {"image": image, **layers}, text, device)
    shown = got["alpha"][..., 0]
    assert shown.min() == 0 and shown.max() == pytest.approx(1)
    assert_allclose(got["background"], got["image"] + 50 * got["alpha"], atol=1e-3)
    assert_allclose(got["foreground"][shown >= 1], got["image"][shown >= 1], atol=1e-3)
    assert not got["foreground"][shown == 0].any()
