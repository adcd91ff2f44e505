"""With nothing set, no example is lost, and no field or step is skipped."""

import io

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from bakeline.builders import dataset_builder
from bakeline.data.layouts import tensor
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.runtime import driver
from tests.builders.test_bad_annotations import GOOD, REFUSED
from tests.detection_records import detection_record, feature, jpeg, pixels, png
from tests.support import KERNEL_DEVICES

MATTE = tensor.encode({"image": pixels(16, 16), "alpha": np.full((16, 16), 255, np.uint8)})
ESTIMATE, PASTE = (
    "step { estimate_foreground {} }",
    "step { composite_background { color: [0, 9, 0] } }",
)


@pytest.mark.parametrize(
    ("text", "static", "sizes"),
    [("", None, [4, 4, 2]), ("drop_remainder: true", 4, [4, 4]), ("num_epochs: 0", 4, [4] * 4)],
)
def test_only_drop_remainder_drops_the_short_batch(config, engine, text, static, sizes):
    records = [tensor.encode({"n": np.int32(n)}) for n in range(10)]
    dataset = dataset_builder.build(config(records, engine + text), 4)
    assert dataset.element_spec["n"].shape.as_list() == [static]
    assert [len(batch["n"]) for batch in dataset.take(4)] == sizes


def test_a_sharp_pattern_has_pillows_pixels(config, engine):
    board, file = np.uint8((np.indices((64, 64)) // 4).sum(axis=0) % 2 * 255), io.BytesIO()
    Image.fromarray(board).convert("RGB").save(file, "JPEG", quality=100)

    def image(text):
        text += engine + "kernel_device: CPU"
        (example,) = dataset_builder.build(config([detection_record(file.getvalue())], text))
        return example["image"].numpy().astype(int)

    np.testing.assert_array_equal(image(""), Image.open(file))
    recoded = image("step { random_jpeg_quality { min_jpeg_quality: 99 } }")
    assert abs(recoded - board[..., None]).max() < 8
    fast = tf.io.decode_jpeg(file.getvalue(), dct_method="INTEGER_FAST")
    np.testing.assert_array_equal(image("dct_method: INTEGER_FAST"), fast)


@pytest.mark.parametrize("kind", ["lossless", "12-bit"])
def test_a_rare_jpeg_is_refused_by_its_kind(config, engine, kind):
    options = {"lossless": True} if kind == "lossless" else {"bitspersample": 12}
    gray = pixels(16, 16)[..., 0].astype(np.uint8 if kind == "lossless" else np.uint16)
    record = detection_record(bytes(imagecodecs.jpeg8_encode(gray, **options)))
    with pytest.raises(REFUSED, match=f"The JPEG is {kind},"):
        list(dataset_builder.build(config([record], engine)))


def test_each_copy_of_a_record_has_its_own_draws(config, engine):
    records = [detection_record(pixels(seed=n), extra={"pid": n // 2}) for n in range(3)]
    text = 'identity_batches { feature: "pid" p: 2 k: 5 } step { random_adjust_brightness {} }'
    batch = next(iter(dataset_builder.build(config(records, f"{engine} {text} shuffle: true"), 10)))
    assert len({image.tobytes() for image in batch["image"].numpy()}) == 10


@pytest.mark.parametrize("layout", ["tensor", "detection"])
def test_a_crop_acts_on_records_without_boxes(config, engine, layout):
    photo = tf.train.Example(features={"feature": {"image/encoded": feature(png(pixels(16, 16)))}})
    record = MATTE if layout == "tensor" else photo.SerializeToString()
    crop = "step { random_crop_image { min_area: 0.2 max_area: 0.5 } }"
    for example in dataset_builder.build(config([record] * 4, engine + crop)):
        assert 0.2 <= np.prod(example["image"].shape[:2]) / 256 <= 0.5


BOXED = detection_record(boxes=[GOOD], labels=[1])


@pytest.mark.parametrize(
    ("record", "text", "message"),
    [
        (
            MATTE,
            f"{ESTIMATE} step {{ random_adjust_hue {{}} }} {PASTE}",
            "hue would have no effect",
        ),
        (MATTE, "step { random_jitter_boxes {} }", "never act"),
        (
            MATTE,
            "step { random_crop_image { min_object_covered: 0.9 max_area: 0.5 } }",
            "never act",
        ),
        (MATTE, "load_instance_masks: true", "load_instance_masks would have no effect"),
        (MATTE, "num_keypoints: 3", "num_keypoints would have no effect"),
        (BOXED, "load_instance_masks: true", "no record has image/object/mask"),
        (BOXED, "num_keypoints: 3", "no record has image/object/keypoint/x"),
        (BOXED, "load_track_id: true", "no record has image/object/track/label"),
        (BOXED, "use_keypoint_label_map: true", "Set num_keypoints"),
        (BOXED, 'feature { key: "tags" type: INT64 shape: -1 }', 'no feature "tags"'),
        (
            BOXED,
            "step { compute_entropy {} } output { form: KERAS }",
            "entropy would have no effect",
        ),
        (BOXED, "step { resize_image { new_height: 99999 new_width: 99999 } }", "above the limit"),
        (BOXED, "step { random_image_scale { max_scale_ratio: 1e9 } }", "0 to 1000"),
        (BOXED, "step { random_crop_volume { shape: [3000, 3000, 3000] } }", "voxels in all"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_what_would_be_skipped_or_could_not_fit_is_refused(config, record, text, message):
    with pytest.raises(ConfigError, match=message):
        dataset_builder.build(config([record], text))


def test_a_size_that_only_a_draw_makes_too_large_is_refused(config):
    text = "engine: BATCH step { random_image_scale { min_scale_ratio: 900 max_scale_ratio: 999 } }"
    batches = dataset_builder.build_on_device(config([detection_record(pixels(64, 64))], text), 1)
    with pytest.raises(DataError, match="above the limit"):
        list(batches)


def test_steps_that_are_meant_to_do_nothing_stay_legal(config):
    text = "step { random_horizontal_flip { probability: 0 } } queue_capacity: 5 num_readers: 3"
    (example,) = dataset_builder.build(config([BOXED], text))
    np.testing.assert_array_equal(example["image"], pixels())


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_every_delivered_array_is_aligned(config, device):
    records = [detection_record(jpeg(pixels(64, 64)), [GOOD], labels=[1])] * 70
    text = f"kernel_device: {device} step {{ letterbox {{ height: 99 width: 99 }} }}"
    for batch in dataset_builder.build_on_device(config(records, text), 3, framework="array"):
        for array in (array for array in batch.values() if array.dtype != object and array.size):
            assert not (driver.address(array) % 64 if device == "CPU" else array.data.ptr % 256)


def test_one_gpu_dataset_cannot_feed_several_replicas(config):
    context = tf.distribute.InputContext(num_replicas_in_sync=2)
    with pytest.raises(ConfigError, match="several replicas"):
        dataset_builder.build(config([BOXED], "output_device: GPU"), 2, input_context=context)
