"""Times mosaic, affine, colour and flip at 640x640 beside Ultralytics' loader: images a second.

python -m benchmarks.mosaic

Both make uint8 batches of 32 from the same photographs. The peer's stay on the host.
"""

import functools
import itertools
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
import torch

from bakeline import parallel
from bakeline.builders import dataset_builder
from bakeline.kernels.runtime import devices
from benchmarks import detection, photos
from tests import support

SIZE, BATCH_SIZE, COPIES = 640, 32, 8
CONFIG = f"""
    step {{ random_mosaic {{ height: {SIZE} width: {SIZE} min_visible: 0 }} }}
    step {{ random_affine {{ min_visible: 0 }} }}
    step {{ random_distort_color {{}} }}
    step {{ random_horizontal_flip {{}} }}
    output {{ box_format: XYXY pixel_boxes: true min_box_size: 1
              channels_first: true image_dtype: UINT8 }}
"""


def write_yolo_folder(paths, folder):
    """With so many copies that an epoch keeps every worker busy. Returns the images' folder."""
    images, labels = Path(folder, "images"), Path(folder, "labels")
    images.mkdir(), labels.mkdir()
    for number, record in enumerate(tf.data.TFRecordDataset(paths).as_numpy_iterator()):
        stored = tf.train.Example.FromString(record).features.feature
        names = (f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax"))
        low, high = np.split(np.array([stored[name].float_list.value for name in names]), 2)
        rows = np.vstack([0 * low[:1], (low + high) / 2, high - low]).T
        for name in (f"{number}_{copy}" for copy in range(COPIES)):
            (images / f"{name}.jpg").write_bytes(stored["image/encoded"].bytes_list.value[0])
            np.savetxt(labels / f"{name}.txt", rows, "%g")
    return images


def summary(images, boxes):
    """The two pipelines draw other numbers, so only their statistics can agree."""
    assert images.shape == (BATCH_SIZE, 3, SIZE, SIZE) and images.dtype == torch.uint8
    return images[:, :, ::8, ::8].float().mean().item(), boxes / BATCH_SIZE


def ultralytics(images, cache):
    """Returns the rate of its default augmentations, and their summary."""
    os.environ |= {"YOLO_OFFLINE": "1", "YOLO_VERBOSE": "0"}
    from ultralytics import cfg, data

    settings, names = cfg.get_cfg(overrides={"cache": cache}), {"names": {0: "a"}, "channels": 3}
    dataset = data.build_yolo_dataset(settings, str(images), BATCH_SIZE, names | {"nc": 1})
    loader = data.build_dataloader(dataset, BATCH_SIZE, parallel.cores(), pin_memory=False)
    seen = [summary(batch["img"], len(batch["cls"])) for batch in loader]
    start = time.perf_counter()
    count = sum(len(batch["img"]) for _ in range(2) for batch in loader)
    return count / (time.perf_counter() - start), np.mean(seen, axis=0)


def ours(paths, text):
    reader = support.reader(*paths, text=CONFIG + text)
    build = functools.partial(
        dataset_builder.build_on_device, reader, BATCH_SIZE, framework="torch"
    )
    _, rate, _ = detection.measure(build, BATCH_SIZE, 0.5 if devices.gpu_count() else 6, 5)
    batches = itertools.islice(build(), 8)
    seen = [summary(b["image"], b["num_groundtruth_boxes"].sum().item()) for b in batches]
    return rate, np.mean(seen, axis=0)


def main():
    tf.config.set_visible_devices([], "GPU")
    with tempfile.TemporaryDirectory() as folder:
        paths = photos.write_records(folder)
        images = write_yolo_folder(paths, folder)
        peers = [ultralytics(images, cache) for cache in (False, "ram")]  # which fork, so go first
        for text, (theirs, wanted) in zip(("", "cache_gib: 4"), peers, strict=True):
            rate, got = ours(paths, text)
            print(
                f"{text or 'From files':14}bakeline {rate:7.0f}, Ultralytics {theirs:6.0f}"
                f"{rate / theirs:6.1f}x. Mean pixel and boxes: {got.round()}, {wanted.round()}"
            )
            # Ours shrinks its four images more, so more of their 28 boxes show.
            assert abs(got[0] - wanted[0]) < 25 and 7 < wanted[1] < got[1] < 28


if __name__ == "__main__":
    main()
