from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from bakeline.builders.dataset_builder import build, build_on_device
from bakeline.data.layouts import segmentation
from bakeline.data.tf.codecs import label_png
from bakeline.data.tf.layouts import records
from tests import support
from tests.builders.segmentation import scenes
from tests.builders.segmentation.scenes import block, png, reader, scene, write_block
from tests.support import write_records

decode_labels = tf.function(
    label_png.decode, input_signature=[tf.TensorSpec([], tf.string)], autograph=False
)
IDS = np.random.default_rng(0).permutation(299).reshape(13, 23).astype(np.uint8)


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_palettes_and_shallow_grays_give_the_stored_numbers(bits):
    ids = IDS >> (8 - bits)
    for encoded in (
        png(ids, palette=True, bits=bits),
        png(ids, palette=True, bits=bits, transparency=1, dpi=(72, 72)),
        scenes.shallow_gray_png(ids, bits),
    ):
        np.testing.assert_array_equal(decode_labels(encoded), ids[..., None])


def test_wide_labels_are_read_only_if_nothing_is_lost():
    for pixels in (IDS.astype(np.uint16), *(np.dstack([IDS] * n) for n in (2, 3, 4))):
        np.testing.assert_array_equal(decode_labels(png(pixels)), IDS[..., None])
    for encoded, message in (
        (png(IDS.astype(np.uint16) + 45), "reach.*300"),
        (png(scene()[0]), "colours"),
        (b"\xff\xd8\xff" + bytes(99), "no PNG"),
        (png(IDS, palette=True)[:99], "Invalid PNG"),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            decode_labels(encoded)


def test_path_records_with_palettes_unlabelled_images_and_a_missing_file():
    image, labels = scene()
    Path("i.png").write_bytes(png(image))
    Path("l.PNG").write_bytes(png(labels, palette=True))
    pairs = [("i.png", "l.PNG"), ("i.png", ""), ("i.png", "l.tif"), ("gone.png", "l.PNG")]
    write_records("paths", [scenes.by_path(*pair) for pair in pairs], "GZIP")
    examples = iter(build(reader(block("paths") + "shuffle: false"), 1))
    first = next(examples)
    tf.train.Checkpoint(iterator=examples).save("reading-files-holds-no-state")
    assert set(first) == {"image", "labels_class", "image_name"}
    np.testing.assert_array_equal(first["image"], image)
    np.testing.assert_array_equal(first["labels_class"], labels[..., None])
    np.testing.assert_array_equal(next(examples)["labels_class"], np.full((6, 8, 1), 254))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"record 2: .*l\.tif are no PNG"):
        next(examples)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"paths, record 3: .*gone\.png"):
        next(examples)


def test_each_block_is_resized_or_held_to_its_promise():
    write_block("small", 1, (3, 4))
    write_block("right", 1)
    text = block("small", "rheight: 6 rwidth: 8") + block("right") + block("small")
    dataset = build(reader(text + "height: 6 width: 8 shuffle: false"), 1)
    assert dataset.element_spec["image"] == tf.TensorSpec([6, 8, 3], tf.uint8)
    assert dataset.element_spec["labels_class"] == tf.TensorSpec([6, 8, 1], tf.uint8)
    examples = dataset.as_numpy_iterator()
    resized, (image, labels) = next(examples), scene(3, 4)
    expected = Image.fromarray(labels).resize((8, 6), Image.Resampling.NEAREST)
    np.testing.assert_array_equal(resized["labels_class"][..., 0], expected)
    np.testing.assert_array_equal(resized["image"][::2, ::2], image)
    between = (image[:, :-1] + image[:, 1:].astype(int) + 1) // 2
    np.testing.assert_array_equal(resized["image"][::2, 1:-1:2], between)
    assert (resized["height"], resized["width"]) == (3, 4)
    np.testing.assert_array_equal(next(examples)["image"], scene()[0])
    message = "small, record 0: The image is 3 x 4 but its block promises 6 x 8"
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        next(examples)


def test_batches_are_padded_with_the_ignore_label_under_either_names():
    write_block("a", 1, (2, 3))
    write_block("b", 1, (3, 2))
    text = block("a") + block("b") + "shuffle: false ignore_label: [99] key_names: INPUT_IMAGE"
    (batch,) = build(reader(text), 1, batch_size=2).as_numpy_iterator()
    assert set(batch) == set(segmentation.INPUT_IMAGE_NAMES.values())
    np.testing.assert_array_equal(
        batch["label_mask"][..., 0] == 99, batch["input_image"][..., 0] == 0
    )
    assert (batch["label_mask"] == 99).sum() == 6


def test_the_main_reader_detects_the_records_and_its_steps_move_the_labels():
    write_block("a", 2)
    text = """shuffle: false num_epochs: 1 seed: 1
        step { random_rotation90 { probability: 1 } }
        step { random_pad_image { pad_color: [0, 0, 0] } }"""
    dataset = build(support.reader("a", text=text), batch_size=2, spatial_image_shape=[20, -1])
    (batch,) = dataset.as_numpy_iterator()
    red = batch["image"][..., :1]
    assert red.shape[1] == 20
    np.testing.assert_array_equal(batch["labels_class"], np.where(red == 0, 255, red))
    assert not segmentation.recognizes(["image/segmentation/filename", "image/object/bbox/xmin"])


def test_batches_that_stay_on_the_device_are_padded_alike():
    paths = write_block("a", 1, (2, 3)), write_block("b", 1, (3, 2))
    config = support.reader(*paths, text="num_epochs: 1 kernel_device: CPU")
    (batch,) = build_on_device(config, 2, framework="array")
    red = batch["image"][..., :1]
    np.testing.assert_array_equal(batch["labels_class"], np.where(red == 0, 255, red))


def test_unusable_records_are_explained():
    layout = segmentation.SegmentationLayout()
    for record, message in (
        (scenes.embedded("a", scene()[0], scene(3, 4)[1]), "(?s)labels are.*3.*4.*image is.*6.*8"),
        (scenes.record({segmentation.VERSION_KEY: 2}), "newer bakeline"),
        (scenes.record({}), "has no image"),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            records.decode(layout, tf.constant(record))


def test_version_1_still_opens():
    path = support.ROOT / "tests/fixtures/segmentation_v1.tfrecord"
    labelled, bare = build(reader(block(path) + "shuffle: false"), 1).as_numpy_iterator()
    np.testing.assert_array_equal(labelled["image"], np.arange(18).reshape(2, 3, 3))
    assert labelled["labels_class"][..., 0].tolist() == [[0, 1, 2], [18, 19, 255]]
    assert (labelled["image_name"], bare["image_name"]) == (b"labelled", b"bare")
    assert (bare["labels_class"] == 7).all()
