"""Times ordinary workloads of many kinds on both engines: examples a second.

python -m benchmarks.breadth [--only=PNG,matting] [--seconds=0.4]
"""

import itertools
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import skimage
from absl import app, flags, logging
from google.protobuf import text_format
from PIL import Image

from bakeline import parallel
from bakeline.builders import dataset_builder
from bakeline.data.layouts import tensor
from bakeline.data.writing import write_records
from bakeline.kernels.runtime import devices
from bakeline.protos import input_reader_pb2
from bakeline.tools.timing import meter
from benchmarks.records import encoded, example

_NAMES = "astronaut.png", "coffee.png", "motorcycle_left.png", "chelsea.png"
_PHOTOS = [Image.open(Path(skimage.data_dir) / name).convert("RGB") for name in _NAMES]


def photo(number, size):
    return _PHOTOS[number % 4].resize(size, Image.BILINEAR)


def web_photo(number, *, masks=False):
    """Sizes and settings as in COCO: each image differs, and one in fifty is gray."""
    rng = np.random.default_rng(number)
    size = (int(rng.choice([500, 640])), int(rng.integers(330, 500)))[:: rng.choice([1, 1, -1])]
    image = photo(number, size).convert("L" if number % 50 == 7 else "RGB")
    file = encoded(image, quality=int(rng.integers(85, 97)), subsampling=int(rng.choice([0, 2])))
    low = rng.uniform(0, 0.5, (7, 2))
    boxes = zip(("ymin", "xmin", "ymax", "xmax"), np.hstack([low, low + 0.4]).T, strict=True)
    features = {
        "image/encoded": [file],
        "image/source_id": [b"%d" % number],
        "image/object/class/label": [1] * 7,
        **{f"image/object/bbox/{name}": side.tolist() for name, side in boxes},
    }
    if masks:
        y, x = np.ogrid[0 : 1 : size[1] * 1j, 0 : 1 : size[0] * 1j]
        discs = (np.uint8(np.hypot(y - top - 0.2, x - left - 0.2) < 0.2) for top, left in low)
        files = [encoded(Image.fromarray(disc), "PNG") for disc in discs]
        features["image/object/mask"] = files
    return example(features)


def with_masks(number):
    return web_photo(number, masks=True)


def scene(number):
    image = photo(number, (1024, 512))
    labels = image.convert("L").resize((64, 32)).point(lambda value: value // 14)
    files = {
        "image/encoded": encoded(image, "PNG", compress_level=3),
        "image/segmentation/class/encoded": encoded(
            labels.resize(image.size, Image.NEAREST), "PNG"
        ),
    }
    return example({key: [file] for key, file in files.items()})


def labelled(number, file):
    return example({"image": [file], "label": [number % 10]})


def thumbnail(number):
    return labelled(number, encoded(photo(number, (32, 32)), "PNG"))


def scan(number):
    return labelled(number, encoded(photo(number, (512, 512)).convert("L"), "PNG"))


def matte(number):
    y, x = np.ogrid[-1:1:512j, -1:1:512j]
    alpha = np.clip(4 - 6 * np.hypot(y, x), 0, 1).astype(np.float32)[..., None]
    return tensor.encode({"image": np.asarray(photo(number, (512, 512))), "alpha": alpha})


def spectrum(number):
    values = np.random.default_rng(number).random((128, 64), np.float32)
    return tensor.encode({"spectrum": values, "label": np.int64(number % 10)})


COUNTS = {
    web_photo: 512,
    with_masks: 64,
    scene: 64,
    thumbnail: 4096,
    scan: 64,
    matte: 64,
    spectrum: 1024,
}


class Row(NamedTuple):
    make: object
    size: int | None
    steps: tuple[str, ...] = ()
    fields: str = ""


FLIP, RESIZE = "random_horizontal_flip {}", "resize_image { new_height: 320 new_width: 320 }"
SSD = FLIP, "ssd_random_crop {}", RESIZE
JITTER = "random_scale_crop_and_pad_to_square { output_size: 512 scale_min: 0.5 scale_max: 2 }"
LABELLED = 'feature { key: "image" type: IMAGE } feature { key: "label" type: INT64 }'
MATTING = RESIZE, "estimate_foreground {}", 'composite_background { input_path: "%s/web_photo" }'
ROWS = {
    "SSD at COCO's sizes, batch 32": Row(web_photo, 32, SSD),
    "SSD at COCO's sizes, batch 2": Row(web_photo, 2, SSD),
    "JPEGs only decoded, unbatched": Row(web_photo, None),
    "SSD with jitter and patches, batch 32": Row(
        web_photo, 32, ("random_jitter_boxes {}", "random_black_patches {}", *SSD)
    ),
    "PNG scenes with labels, batch 8": Row(scene, 8, (FLIP, RESIZE)),
    "PNGs of 32x32, batch 256": Row(thumbnail, 256, (FLIP,), LABELLED),
    "Matting at 320, batch 16": Row(matte, 16, MATTING),
    "Entropy filter, batch 32": Row(web_photo, 32, (RESIZE, "filter_by_entropy { minimum: 0.1 }")),
    "Upright photos of any size, batch 4": Row(web_photo, 4, (), "apply_exif_orientation: true"),
    "Colour and scale jitter, batch 16": Row(web_photo, 16, ("random_distort_color {}", JITTER)),
    "Masks with scale jitter, batch 8": Row(
        with_masks, 8, (FLIP, JITTER), "load_instance_masks: true mask_type: PNG_MASKS"
    ),
    "Gray PNG scans, batch 32": Row(scan, 32, ("random_rotation90 {}", RESIZE), LABELLED),
    "Spectra as tensors, batch 128": Row(spectrum, 128),
}


def reader(folder, row, text):
    path = Path(folder) / row.make.__name__
    for make in {row.make, web_photo}:
        if not (own := path.with_name(make.__name__)).exists():
            records = parallel.ordered_map(make, range(COUNTS[make]), parallel.cores())
            write_records(records, [own], count=COUNTS[make])
    steps = "".join(f"step {{ {step} }}" for step in row.steps).replace("%s", folder)
    message = input_reader_pb2.InputReader(tf_record_input_reader={"input_path": [str(path)]})
    return text_format.Merge(f"shuffle_buffer_size: 64 {text} {row.fields} {steps}", message)


def means(batches, size):
    """Of each key, over 256 examples. The engines draw other numbers, so only these can agree."""
    seen = {}
    for batch in itertools.islice(batches, max(256 // (size or 1), 2)):
        for key, values in batch.items():
            values = values.get() if hasattr(values, "get") else np.asarray(values)
            if values.dtype.kind in "biuf" and values.size:
                seen.setdefault((key, values.dtype, values.ndim), []).append(
                    values.mean(dtype=float)
                )
    return {key: np.mean(values) for key, values in seen.items()}


def measure(folder, row, seconds):
    """Rates on GRAPH, on BATCH to the host, and on BATCH left on the device."""
    builds = [
        lambda: dataset_builder.build(reader(folder, row, "engine: GRAPH"), row.size),
        lambda: dataset_builder.build(reader(folder, row, "engine: BATCH"), row.size),
    ]
    if row.size and devices.gpu_count():
        config = reader(folder, row, "")
        builds.append(lambda: dataset_builder.build_on_device(config, row.size, framework="array"))
    wanted = None
    for build in builds:
        got = means(batches := iter(build()), row.size)
        wanted = wanted or got
        assert got.keys() == wanted.keys(), got.keys() ^ wanted.keys()
        for key, mean in wanted.items():
            np.testing.assert_allclose(got[key], mean, 0.25, 0.01, err_msg=str(key))
        costs = [meter.steady_cost(batches, row.size or 1, seconds).wall for _ in range(3)]
        del batches
        yield 1 / np.median(costs)


def main(_):
    import tensorflow as tf

    options = flags.FLAGS
    logging.set_verbosity(logging.WARNING)
    tf.config.set_visible_devices([], "GPU")
    print(f"{f'{parallel.cores()} cores':40}{'GRAPH':>8}{'BATCH, host':>16}{'on the GPU':>16}")
    with tempfile.TemporaryDirectory() as folder:
        for name, row in ROWS.items():
            if any(part in name for part in options.only or [""]):
                graph, *others = measure(folder, row, options.seconds)
                ratios = "".join(f"{rate:10,.0f}{rate / graph:5.1f}x" for rate in others)
                print(f"{name:40}{graph:8,.0f}{ratios}", flush=True)


if __name__ == "__main__":
    flags.DEFINE_list("only", [], "Times only the rows that have one of these in their name.")
    flags.DEFINE_float("seconds", 0.4, "The least length of each of three timed windows.")
    app.run(main)
