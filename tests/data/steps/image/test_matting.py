"""The matting steps, and how alpha and the colour layers follow the image."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from bakeline.builders import dataset_builder
from bakeline.data.layouts import tensor
from bakeline.data.steps.image import backgrounds
from bakeline.errors import BakelineError, DataError
from tests import oracle, support

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.integers(0, 256, (9, 14, 3), np.uint8)
ALPHA = np.linspace(-0.5, 1.5, 9 * 14, dtype=np.float32).clip(0, 1).reshape(9, 14, 1)
COLOR = np.array([10, 120, 250], np.uint8)


def build(folder, *steps, device="CPU", epochs=1, engine="", **stored):
    record = tensor.encode({"image": IMAGE, "alpha": ALPHA, **stored})
    text = f"seed: 3 shuffle: false num_epochs: {epochs} kernel_device: {device} {engine}"
    text += " ".join(f"step {{ {step} }}" for step in steps)
    path = support.write_records(folder / "subjects", [record])
    return dataset_builder.build(support.reader(path, text=text))


def one(*arguments, **options):
    (example,) = build(*arguments, **options).as_numpy_iterator()
    return example


def over(path):
    return f'composite_background {{ input_path: "{path}" return_background: true }}'


@pytest.mark.parametrize("device", support.KERNEL_DEVICES)
@pytest.mark.parametrize("white", [np.uint8(255), np.uint16(65535), np.float32(255)], ids=repr)
def test_the_foreground_is_the_oracles_in_the_images_units(tmp_path, device, white):
    image = (IMAGE * (float(white) / 255)).astype(white.dtype)
    step = "estimate_foreground { return_background: true n_small_iterations: 3 }"
    example = one(tmp_path, step, device=device, image=image)
    expected = oracle.estimate_foreground(IMAGE / 255, ALPHA[..., 0], n_small_iterations=3)
    for key, layer in zip(("foreground", "background"), expected, strict=True):
        np.testing.assert_allclose(example[key] / white, layer, atol=2e-3)


@pytest.mark.parametrize("device", support.KERNEL_DEVICES)
def test_a_stored_foreground_is_composited_over_a_color(tmp_path, device):
    pixels = np.full((1, 3, 3), 200, np.uint8)
    stored = {"image": 0 * pixels, "foreground": pixels, "alpha": np.uint8([[0, 51, 255]])}
    step = "composite_background { color: [100, 0, 50] }"
    example = one(tmp_path, step, device=device, background=pixels, **stored)
    expected = [[[100, 0, 50], [120, 40, 80], [200, 200, 200]]]
    np.testing.assert_allclose(example["image"], expected, atol=1e-4)
    assert example["background"].tolist() == [[[100, 0, 50]] * 3]


@pytest.mark.parametrize("device", support.KERNEL_DEVICES)
def test_the_old_background_leaves_no_fringe(tmp_path, device):
    alpha = np.linspace(-1, 2, 48, dtype=np.float32).clip(0, 1)[None, :, None].repeat(40, axis=0)
    red_on_green = np.float32(alpha * [255, 0, 0] + (1 - alpha) * [0, 255, 0])
    step = "composite_background { color: [0, 0, 255] }"
    example = one(tmp_path, step, device=device, image=red_on_green, alpha=alpha)
    assert (alpha * red_on_green)[..., 1].max() > 60  # what pasting the image itself would leave
    assert example["image"][..., 1].max() < 6


@pytest.mark.parametrize("device", support.KERNEL_DEVICES)
@pytest.mark.parametrize("size", [None, 4])
def test_one_normalised_image_among_others_is_refused(tmp_path, device, size, engine):
    images = [np.float32(IMAGE) / (255 if n == 5 else 1) for n in range(16)]
    records = [tensor.encode({"image": image, "alpha": ALPHA}) for image in images]
    text = f"""shuffle: false num_epochs: 1 kernel_device: {device} {engine}
        step {{ resize_image {{ new_height: 8 new_width: 8 }} }}
        step {{ estimate_foreground {{}} }}"""
    config = support.reader(support.write_records(tmp_path / "a", records), text=text)
    with pytest.raises(tf.errors.OpError, match=r"record 5.*looks normalised"):
        list(dataset_builder.build(config, size))


@pytest.mark.parametrize("device", support.KERNEL_DEVICES)
def test_a_nearly_black_image_of_8_bits_is_not_taken_for_normalised(tmp_path, device, engine):
    steps = "resize_image { new_height: 8 new_width: 8 }", "estimate_foreground {}"
    example = one(tmp_path, *steps, device=device, engine=engine, image=np.ones_like(IMAGE))
    np.testing.assert_allclose(example["foreground"], 1, atol=0.05)


def test_layers_follow_crops_flips_pads_and_resizes(tmp_path, engine):
    steps = [
        "random_crop_image { min_area: 0.3 max_area: 0.7 }",
        "random_horizontal_flip {}",
        "random_rotation90 {}",
        "random_absolute_pad_image { max_height_padding: 4 max_width_padding: 4 "
        "pad_color: [0, 0, 0] }",
        "resize_image { new_height: 7 new_width: 5 }",
    ]
    image = IMAGE.astype(np.float32)
    stored = {"alpha": image[..., 0] / 255, "foreground": image, "background": image}
    for example in build(tmp_path, *steps, epochs=8, engine=engine, **stored).as_numpy_iterator():
        np.testing.assert_allclose(example["alpha"] * 255, example["image"][..., 0], atol=1e-3)
        np.testing.assert_allclose(example["foreground"], example["image"], atol=1e-3)
        np.testing.assert_allclose(example["background"], example["image"], atol=1e-3)


def test_padding_is_background(tmp_path, engine):
    pad = "random_absolute_pad_image { max_height_padding: 9 max_width_padding: 9 }"
    composite = "composite_background { color: [1, 2, 3] return_background: true }"
    e = one(tmp_path, composite, pad, engine=engine)
    assert e["image"].shape > IMAGE.shape
    blend = e["alpha"] * e["foreground"] + (1 - e["alpha"]) * e["background"]
    np.testing.assert_allclose(e["image"], blend, atol=1e-3)


@pytest.mark.parametrize("device", support.KERNEL_DEVICES)
def test_backgrounds_are_drawn_from_all_files_and_resume_alike(tmp_path, device):
    for number in range(2):
        grays = [np.full((3, 4), 10 * (2 * number + i), np.uint8) for i in range(2)]
        support.write_records(tmp_path / f"b{number}", [tensor.encode({"image": g}) for g in grays])

    def grays_of(examples):
        return [int(example["background"][0, 0, 0]) for example in examples]

    dataset = build(tmp_path, over(tmp_path / "b?"), device=device, epochs=24)
    assert set(grays_of(dataset)) == {0, 10, 20, 30}
    iterator = iter(dataset)
    example = next(iterator)
    blend = ALPHA * example["foreground"] + (1 - ALPHA) * example["background"]
    np.testing.assert_allclose(example["image"], blend, atol=1e-3)
    saved = tf.train.Checkpoint(iterator=iterator).save(str(tmp_path / "checkpoint"))
    resumed = iter(build(tmp_path, over(tmp_path / "b?"), device=device, epochs=24))
    tf.train.Checkpoint(iterator=resumed).restore(saved)
    assert grays_of(resumed) == grays_of(iterator)


def background_record(layout):
    pixels = np.tile(COLOR, (4, 5, 1))
    Image.fromarray(pixels).save(png := io.BytesIO(), "PNG")
    record = tf.train.SequenceExample()
    if layout == "detection":
        record.context.feature["image/encoded"].bytes_list.value.append(png.getvalue())
    elif layout == "sequence":
        frames = record.feature_lists.feature_list["image/encoded"].feature
        frames.add().bytes_list.value.append(png.getvalue())
    elif layout == "volume":
        return support.volume_record(np.zeros((4, 5, 1), np.uint8), {}, image=pixels[:, :, None])
    else:
        return tensor.encode({"image": pixels * np.uint16(257)})
    return record.SerializeToString()


@pytest.mark.parametrize("layout", ["detection", "sequence", "volume", "16-bit tensor"])
def test_any_layout_with_images_gives_backgrounds(tmp_path, layout):
    path = support.write_records(tmp_path / "b", [background_record(layout)])
    background = one(tmp_path, over(path))["background"]
    np.testing.assert_allclose(background, np.broadcast_to(COLOR, IMAGE.shape), atol=1e-3)


def test_a_corrupt_background_is_named(tmp_path):
    path = support.write_records(tmp_path / "b", [tensor.encode({"image": IMAGE})])
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(DataError, match=r"record 0 at byte 0: .* corrupt"):
        backgrounds.Backgrounds([str(path)])


def test_wrong_settings_and_paths_fail_while_building(tmp_path):
    zipped = support.write_records(tmp_path / "z", [tensor.encode({"image": IMAGE})], "GZIP")
    imageless = support.write_records(tmp_path / "n", [tensor.encode({"other": IMAGE})])
    for step, error in [
        ("composite_background {}", "either input_path or color"),
        ("composite_background { color: [1, 2] }", "red, green and blue"),
        ("estimate_foreground { n_big_iterations: 0 }", "n_big_iterations is 0"),
        (over(tmp_path / "absent"), "No file matches"),
        (over(zipped), "is compressed"),
        (over(imageless), r"record 0 cannot be a background.*'other'"),
    ]:
        with pytest.raises(BakelineError, match=error):
            build(tmp_path, step)


@pytest.mark.parametrize(
    ("stored", "error"),
    [
        ({"alpha": ALPHA * 255}, "alpha is from 0 to 255"),
        ({"alpha": ALPHA * np.nan}, "alpha is from nan"),
        ({"alpha": ALPHA[1:]}, r"alpha is \[8, 14, 1\]"),
        ({"image": IMAGE * np.float32(257)}, "Set white_level"),
    ],
)
def test_values_out_of_range_name_the_record(tmp_path, stored, error):
    with pytest.raises(tf.errors.OpError, match=f"record 0, step estimate_foreground: .*{error}"):
        one(tmp_path, "estimate_foreground {}", **stored)
