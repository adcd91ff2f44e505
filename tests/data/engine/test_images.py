"""Image steps and decoders give what the graph engine gives."""

import io

import numpy as np
import pytest
import simplejpeg
import tensorflow as tf
from PIL import Image
from scipy import ndimage, stats

from bakeline.builders import dataset_builder, inputs
from bakeline.data.core.warning_log import WarningLog
from bakeline.data.engine.image_decoder import ImageDecoder
from bakeline.data.order.draws import BatchDraws
from bakeline.data.steps.image import crop_sampling, crops
from bakeline.data.tf.example import Context
from bakeline.data.tf.steps import geometry, windows
from bakeline.errors import DataError
from tests.builders.segmentation import scenes as segmentation
from tests.data.codecs import pictures
from tests.detection_records import detection_record, pixels, png, write_label_map
from tests.support import KERNEL_DEVICES, reader, write_records

ONCE = "shuffle: false num_epochs: 1 "
ANNOTATED = "load_instance_masks: true mask_type: PNG_MASKS num_keypoints: 2 "
CHAINS = [
    (
        "random_horizontal_flip { keypoint_flip_permutation: [1, 0] }",
        "ssd_random_crop {}",
        "random_adjust_contrast {}",
        "resize_image { new_height: 20 new_width: 27 }",
        "random_adjust_hue { max_delta: 0.3 }",
    ),
    (
        "random_pad_image { pad_color: [1, 0, 0] }",
        "random_vertical_flip { keypoint_flip_permutation: [0, 1] }",
        "random_crop_image { clip_boxes: false }",
        "random_adjust_saturation {}",
        "random_image_scale {}",
        "random_adjust_brightness {}",
    ),
    (
        "random_square_crop_by_scale {}",
        "random_distort_color { color_ordering: 1 }",
        "random_absolute_pad_image { max_height_padding: 9 max_width_padding: 5 }",
        "random_crop_to_aspect_ratio { aspect_ratio: 1.4 }",
        "subtract_channel_mean { means: [1, 2, 3] }",
    ),
    (
        "ssd_random_crop_fixed_aspect_ratio {}",
        "random_scale_crop_and_pad_to_square { output_size: 32 }",
        "resize_image { new_height: 50 new_width: 41 }",
        "normalize_image { original_minval: 0 original_maxval: 255 target_minval: -1 }",
    ),
]


@pytest.fixture(params=[0.3, 0.8])
def fixed_draws(request, monkeypatch):
    """Every draw is this far into its range, and every crop is one window."""
    fraction = request.param

    def uniform(_, low=0, high=1, shape=(), dtype=tf.float32):
        low, high = (tf.cast(bound, tf.float64) for bound in (low, high))
        return tf.broadcast_to(tf.cast(low + (high - low) * fraction, dtype), shape)

    def pair(context, low, high):
        return low + uniform(context, 0, tf.maximum(high - low, 1), [2], tf.int32)

    monkeypatch.setattr(Context, "uniform", uniform)
    monkeypatch.setattr(geometry, "draw_pair", pair)
    monkeypatch.setattr(BatchDraws, "random", lambda self: np.full(len(self.keys), fraction))
    monkeypatch.setattr(windows, "_draw_window", lambda view, *_: (view.size // 5, view.size // 2))
    monkeypatch.setattr(crops, "draw_windows", lambda _, s, *__: np.hstack([s // 5, s // 2]))


def annotated(seed):
    rng = np.random.default_rng(seed)
    image, count = pixels(*rng.integers(24, 48, 2), seed=seed), seed % 5
    corners = np.sort(rng.random((count, 2, 2)), axis=1)
    extra = {
        "o/mask": [png(rng.random(image.shape[:2]) < 0.5) for _ in range(count)],
        "o/keypoint/y": rng.random(2 * count),
        "o/keypoint/x": rng.random(2 * count),
        "o/keypoint/visibility": rng.integers(0, 3, 2 * count),
        "o/area": rng.random(count * (seed % 2)),
    }
    return detection_record(image, corners, labels=range(1, count + 1), extra=extra)


def fallbacks(config):
    stages = dataset_builder.build_on_device(config, 2).batches.program.stages
    return [name for stage in stages for name in stage.fallbacks]


def assert_same(got, wanted, **tolerance):
    for ours, theirs in zip(got, wanted, strict=True):
        assert ours.keys() == theirs.keys()
        for key, value in theirs.items():
            assert (ours[key].dtype, ours[key].shape) == (value.dtype, value.shape), key
            if value.dtype.is_floating:
                most = tolerance.get(key, 1e-5)
                np.testing.assert_allclose(ours[key], value, 0, most, err_msg=key)
            else:
                np.testing.assert_array_equal(ours[key], value, key)


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize("chain", CHAINS, ids=lambda chain: chain[0].split()[0])
def test_steps_equal_their_graph_forms(tmp_path, chain, device, fixed_draws):
    path = write_records(tmp_path / "a", map(annotated, range(10)))
    text = ONCE + ANNOTATED + " ".join(f"step {{ {step} }}" for step in chain)
    text += f" kernel_device: {device} include_true_image_shape: true "
    config = reader(path, text=text + "engine: BATCH")
    assert not fallbacks(config)
    wanted = dataset_builder.build(reader(path, text=text), 5)
    assert_same(dataset_builder.build(config, 5), wanted, image=0.01)


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_a_step_without_a_batch_form_runs_between_the_others(tmp_path, device):
    path = write_records(tmp_path / "a", map(annotated, range(4)))
    text = f"""{ONCE} load_instance_masks: true mask_type: PNG_MASKS kernel_device: {device}
        step {{ random_horizontal_flip {{ probability: 1 }} }}
        step {{ resize_image {{ new_height: 9 new_width: 12 method: BICUBIC }} }}
        step {{ random_rotation90 {{ probability: 1 }} }} """
    config = reader(path, text=text + "engine: BATCH")
    assert fallbacks(config) == ["resize_image"]
    wanted = dataset_builder.build(reader(path, text=text), 2)
    assert_same(dataset_builder.build(config, 2), wanted, image=0.01)


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_segmentation_steps_equal_their_graph_forms_and_resume(tmp_path, device, fixed_draws):
    block = segmentation.block(segmentation.write_block(tmp_path / "a", 6, (21, 30)))
    steps = segmentation.steps(
        "random_image_scale { min_scale_ratio: 0.7 max_scale_ratio: 1.5 }",
        "random_image_crop { crop_height: 12 crop_width: 16 }",
        "random_horizontal_flip {}",
    )

    def build(text, **options):
        config = segmentation.reader(f"{block} shuffle: false seed: 1 {text}")
        return dataset_builder.build(config, 1, batch_size=2, steps=steps, **options)

    text, wanted = f"engine: BATCH kernel_device: {device}", list(build(""))
    loose = dict.fromkeys(wanted[0], 0.01)
    assert_same(dataset := build(text), wanted, **loose)
    assert_same(build(text, start_step=1), wanted[1:], **loose)
    next(iter(dataset))
    assert_same(build(text, state=dataset.state_dict()), wanted[1:], **loose)


def test_crop_windows_are_distributed_as_tensorflows():
    count, boxes = 1500, np.float32([[[0.1, 0.2, 0.5, 0.6], [0.6, 0.7, 0.9, 0.95]]])
    rules = {"min_object_covered": 0.7, "aspect_ratio_range": (0.5, 2), "area_range": (0.1, 1)}

    def sample(n):
        seed = tf.stack([n, 1])
        corner, size, _ = tf.image.stateless_sample_distorted_bounding_box(
            [300, 400, 3], boxes, seed, **rules
        )
        return tf.concat([corner[:2], size[:2]], 0)

    theirs = next(iter(tf.data.Dataset.range(count).map(sample).batch(count))).numpy()
    each = lambda values: np.repeat(values, count, axis=0)  # noqa: E731
    ours = crop_sampling.draw_windows(
        np.arange(count) * 7919,
        each([[300, 400]]),
        each(boxes),
        each([[True, True]]),
        each([[0.7, 0.5, 2, 0.1, 1]]),
    )
    assert stats.ks_2samp(ours, theirs).pvalue.min() > 0.005


def photo(height, width, mode="RGB", file_format="JPEG", **options):
    smooth = ndimage.gaussian_filter(pixels(height, width).astype(float), (5, 5, 0))
    image, file = Image.fromarray(np.uint8(np.clip(smooth * 8 - 896, 0, 255))), io.BytesIO()
    image.convert(mode).save(file, file_format, **options)
    return file.getvalue()


def sound_files():
    return [
        *(photo(64 + n, 99 - n, subsampling=n) for n in range(3)),
        photo(70, 50, "L"),
        photo(64, 64, progressive=True),
        photo(64, 64, restart_marker_rows=1),
        photo(64, 80, "CMYK"),
        photo(9, 11),
        photo(64, 64) + b"trailing bytes",
        pictures.tagged("JPEG", 6, pictures.as_stored(photo(64, 80))),
        photo(50, 60, "RGBA", "PNG"),
        photo(50, 60, "P", "GIF"),
    ]


DECODERS = [
    "kernel_device: CPU",
    *(
        pytest.param(f"jpeg_decoder: {name}", marks=pytest.mark.gpu)
        for name in ("FASTEST", "NVJPEG_CUDA", "LIBJPEG")
    ),
]


@pytest.mark.parametrize("decoder", DECODERS)
def test_a_batch_may_mix_all_kinds_of_file(tmp_path, decoder, monkeypatch):
    path = write_records(tmp_path / "a", map(detection_record, files := sound_files()))
    text = "shuffle: false num_epochs: 1 apply_exif_orientation: true "
    wanted = [example["image"] for example in dataset_builder.build(reader(path, text=text))]
    dataset = dataset_builder.build(reader(path, text=f"{text} cache_gib: 1 {decoder}"))
    first = [example["image"].numpy() for example in dataset]
    for number, (ours, theirs) in enumerate(zip(first, wanted, strict=True)):
        assert ours.shape == theirs.shape
        if number in (0, 1, 2, 3, 5) and decoder.endswith(("FASTEST", "CUDA")):
            theirs = simplejpeg.decode_jpeg(files[number], fastupsample=True)  # as nvJPEG does
            assert abs(ours - np.float32(theirs)).mean() < 1, number
        else:
            np.testing.assert_array_equal(ours, theirs)
    monkeypatch.delattr(ImageDecoder, "images")
    np.testing.assert_equal([example["image"].numpy() for example in dataset], first)


@pytest.mark.parametrize("decoder", DECODERS)
def test_damaged_images_give_the_graph_engines_errors(tmp_path, decoder, monkeypatch):
    whole = photo(96, 96, quality=95)
    middle = len(whole) // 2
    damaged = [whole[:middle], b"", pictures.claiming("JPEG", 60000), photo(9, 9, "L", "PNG")[:50]]
    damaged += [whole[:middle] + b"\xff\xd9", whole[:middle] + whole[middle + 300 :]]
    path = write_records(
        tmp_path / "a",
        [
            detection_record(file, source_id=str(n))
            for n, file in enumerate([whole, *damaged, whole])
        ],
    )

    def read(text):
        words = set()
        monkeypatch.setattr(WarningLog, "add", lambda log, *found: words.add(log.describe(*found)))
        dataset = dataset_builder.build(reader(path, text=f"{ONCE} on_bad_record: SKIP {text}"))
        images = {int(e["source_id"].numpy()): np.float32(e["image"]) for e in dataset}
        return images, words

    (wanted, their_words), (got, our_words) = read(""), read(f"engine: BATCH {decoder}")
    assert got.keys() == wanted.keys() and not {1, 2, 3, 4} & set(got)
    assert our_words == their_words and len(our_words) >= 4
    # Where a scan is damaged but its end is marked, each decoder makes up pixels of its own.
    assert all(abs(got[n] - wanted[n])[: 32 if n in (5, 6) else 96].mean() < 4 for n in got)
    config = reader(path, text=f"{ONCE} engine: BATCH {decoder}")
    with pytest.raises(DataError, match=r"a, record 1.*(cut off|damaged)"):
        list(dataset_builder.build_on_device(config, 4))


def test_warnings_are_the_graph_engines(tmp_path, caplog):
    box = [0.1, 0.1, 0.5, 0.5]
    records = [
        detection_record(boxes=[[0, 0, 30, 40]], text=["cat"]),
        detection_record(boxes=[box], text=["cta"]),
        detection_record(boxes=[[0.2, 0.2, 0.2, 0.5]], text=["cat"]),
        detection_record(boxes=[box] * 101, text=["cat"] * 101),
    ]
    text = f'label_map_path: "{write_label_map(tmp_path / "map", "cat")}"'
    text += " on_bad_annotation: DROP max_number_of_boxes: 100"

    def warnings(engine):
        caplog.clear()
        config = pictures.pipeline_config(tmp_path, records, f"{text} {engine}")
        parts = config.train_config, config.train_input_reader, config.model
        list(inputs.train_input(*parts, pictures.Unchanged))
        return sorted(m for m in caplog.messages if ", record " in m)

    wanted = warnings("")
    assert len(wanted) >= 4
    assert warnings("engine: BATCH") == wanted
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"record 0.*strict"):
        warnings("engine: BATCH strict: true")
