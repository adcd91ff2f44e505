"""Times the ImageNet recipe at 224x224 beside DALI and torchvision's loader: images a second.

python -m benchmarks.classification

The recipe is crop, flip, erase and normalise, and then either nothing or CutMix or MixUp. It needs
no TensorFlow. DALI and bakeline leave their batches on the GPU, if there is one.
"""

import functools
import importlib.util
import itertools
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np
import simplejpeg
import skimage
from google.protobuf import text_format
from PIL import Image

from bakeline import parallel
from bakeline.builders import dataset_builder
from bakeline.data.writing import write_records
from bakeline.kernels.runtime import devices
from bakeline.protos.input_reader_pb2 import InputReader
from bakeline.tools.timing import meter
from benchmarks.records import example

SIZE, BATCH_SIZE, CLASSES, COUNT, ERASED = 224, 256, 1000, 2048, 0.25
MEAN, STDDEV = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
RECIPE = f"""
    step {{ random_resized_crop {{ height: {SIZE} width: {SIZE} }} }}
    step {{ random_horizontal_flip {{}} }}
    step {{ one_of {{ probability: {ERASED} step {{ random_erasing {{ color: {MEAN} }} }} }} }}
    output {{ form: TORCHVISION label_offset: -1 mean: {MEAN} stddev: {STDDEV} }}
"""
MIXING = f"""
    step {{ one_of {{ step {{ random_cutmix {{}} }} step {{ random_mixup {{ alpha: 0.2 }} }} }} }}
    output {{ one_hot_classes: {CLASSES} }}
"""
# Threads, hw_decoder_load, and whether only the crop is decoded.
DALI_SWEEP = [(16, 0.65, True), (16, 0.8, True), (16, 0.9, True), (8, 1.0, True), (16, 0.9, False)]
PHOTOS = (
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "ihc.png",
    "motorcycle_left.png",
    "rocket.jpg",
)
LONGEST = 2000


def made_up_jpeg(photos, number):
    """Like ImageNet's: most are 500 pixels long, a fifth from 150 to 800, and one in 40 larger."""
    rng, photo = np.random.default_rng(number), photos[number % len(photos)]
    ends = [(500, 500), (150, 800), (800, LONGEST)][rng.choice(3, p=[0.775, 0.2, 0.025])]
    long = int(rng.uniform(*ends))
    short = int(long * rng.choice([3 / 4, 2 / 3, rng.uniform(0.5, 1)], p=[0.5, 0.3, 0.2]))
    image = photo.resize((long, short) if rng.random() < 0.75 else (short, long), Image.BILINEAR)
    return simplejpeg.encode_jpeg(
        np.array(image), 95, colorsubsampling=rng.choice(["444", "420"]).item()
    )


def write(folder, files):
    records = [
        example({"image/encoded": [file], "image/class/label": [1 + number % CLASSES]})
        for number, file in enumerate(files)
    ]
    paths = [Path(folder) / f"train-{index}.tfrecord" for index in range(8)]
    write_records(records, paths, count=len(records))
    return list(map(str, paths))


def ours(paths, mixes):
    reader = text_format.Merge(RECIPE + MIXING * mixes, InputReader())
    reader.tf_record_input_reader.input_path.extend(paths)
    return iter(dataset_builder.build_on_device(reader, BATCH_SIZE, framework="array"))


def dali(paths, threads, load, crops_first):
    from nvidia.dali import fn, math, pipeline_def, tfrecord, types

    from benchmarks.dali_detection import _index

    has_gpu = bool(devices.gpu_count())
    hints = {"preallocate_width_hint": LONGEST, "preallocate_height_hint": LONGEST}
    decoding = {"device": "mixed", "hw_decoder_load": load, **hints} if has_gpu else {}
    window = {"random_area": [0.08, 1.0], "random_aspect_ratio": [3 / 4, 4 / 3]}

    @pipeline_def
    def recipe():
        features = {
            "image/encoded": tfrecord.FixedLenFeature((), tfrecord.string, ""),
            "image/class/label": tfrecord.FixedLenFeature([1], tfrecord.int64, -1),
        }
        record = fn.readers.tfrecord(
            path=paths,
            index_path=list(map(_index, paths)),
            features=features,
            random_shuffle=True,
            initial_fill=1024,
        )
        if crops_first:
            image = fn.decoders.image_random_crop(record["image/encoded"], **window, **decoding)
            image = fn.resize(image, size=[SIZE, SIZE])
        else:
            image = fn.decoders.image(record["image/encoded"], **decoding)
            image = fn.random_resized_crop(image, size=[SIZE, SIZE], **window)
        area = fn.random.uniform(range=[0.02, 0.33]) * fn.random.coin_flip(probability=ERASED)
        ratio = math.exp(fn.random.uniform(range=[-1.2, 1.2]))
        sides = math.min(math.sqrt(fn.stack(area * ratio, area / ratio)), 1.0)
        corner = fn.random.uniform(range=[0.0, 1.0], shape=[2]) * (1.0 - sides)
        fill = np.rint(MEAN).tolist()
        image = fn.erase(
            image, anchor=corner, shape=sides, axis_names="HW", normalized=True, fill_value=fill
        )
        image = fn.crop_mirror_normalize(
            image,
            mirror=fn.random.coin_flip(),
            mean=MEAN,
            std=STDDEV,
            dtype=types.FLOAT,
            output_layout="CHW",
        )
        label = record["image/class/label"][0] - 1
        return image, label.gpu() if has_gpu else label

    pipeline = recipe(
        batch_size=BATCH_SIZE,
        num_threads=min(threads, parallel.cores()),
        device_id=0 if has_gpu else None,
        prefetch_queue_depth=4,
    )
    pipeline.build()
    while True:
        yield pipeline.run()


def torchvision_loader(files, mixes):
    """From files in memory, on uint8 until it normalises. Each worker mixes its own batches."""
    import torch
    from torchvision import io
    from torchvision.transforms import v2

    each = v2.Compose(
        [
            v2.RandomResizedCrop(SIZE),
            v2.RandomHorizontalFlip(),
            v2.ToDtype(torch.float32),
            v2.Normalize(MEAN, STDDEV, inplace=True),
            v2.RandomErasing(ERASED, inplace=True),
        ]
    )
    mix = v2.RandomChoice(
        [v2.CutMix(num_classes=CLASSES), v2.MixUp(alpha=0.2, num_classes=CLASSES)]
    )
    # Where shared memory is small, the workers do all the work, but send only a few images.
    is_roomy = shutil.disk_usage("/dev/shm").free > 4 * parallel.cores() * BATCH_SIZE * 12 * SIZE**2
    if not is_roomy:
        print("/dev/shm is small, so torchvision is spared the copy between processes.")

    def collate(numbers):
        stored = (torch.frombuffer(bytearray(files[n % COUNT]), dtype=torch.uint8) for n in numbers)
        batch = torch.utils.data.default_collate(
            [
                (each(io.decode_image(file)), n % CLASSES)
                for file, n in zip(stored, numbers, strict=True)
            ]
        )
        images, labels = mix(*batch) if mixes else batch
        return (images, labels) if is_roomy else (images[:2].clone(), labels[:2])

    loader = torch.utils.data.DataLoader(
        range(10**9), BATCH_SIZE, num_workers=parallel.cores(), collate_fn=collate
    )
    return iter(loader)


def on_host(array):
    if hasattr(array, "as_cpu"):
        return array.as_cpu().as_array()
    return array.get() if hasattr(array, "get") else np.asarray(array)


def summary(batches, count, mixes):
    """The pixels' mean and deviation, and the share that is erased. Only statistics can agree."""
    rows = []
    for images, labels in (map(on_host, batch) for batch in itertools.islice(batches, count)):
        assert images.shape[1:] == (3, SIZE, SIZE) and images.dtype == np.float32
        if mixes:
            assert labels.shape == (len(images), CLASSES) and np.allclose(labels.sum(axis=1), 1)
        else:
            assert labels.shape == (len(images),) and 0 <= labels.min() <= labels.max() < CLASSES
        some = images[:, :, ::4, ::4]
        rows.append([some.mean(), (some**2).mean(), (abs(some) < 0.01).all(axis=1).mean()])
    mean, square, erased = np.mean(rows, axis=0)
    return mean, np.sqrt(square - mean**2), erased


def in_rounds(batches, mixes):
    """All of a DataLoader's workers finish at about the same time, so whole rounds are timed."""
    first, count = list(itertools.islice(batches, parallel.cores())), 2 * parallel.cores()
    start = time.perf_counter()
    for _ in range(count):
        next(batches)
    return count * BATCH_SIZE / (time.perf_counter() - start), summary(first, len(first), mixes)


def steadily(batches, mixes):
    seen, seconds = summary(batches, 3, mixes), 0.6 if devices.gpu_count() else 2
    costs = [meter.steady_cost(batches, BATCH_SIZE, seconds).wall for _ in range(4)]
    return 1 / np.median(costs[1:]), seen


def rows(files, paths):
    """The name, whether it mixes, how to measure it and how to build it."""
    missing = [name for name in ("torchvision", "nvidia.dali") if not is_installed(name)]
    for name in missing:
        print(f"{name} is not installed, so it is not timed.")
    # The workers fork before anything has touched the GPU.
    for mixes in () if "torchvision" in missing else (False, True):
        yield "torchvision", mixes, in_rounds, functools.partial(torchvision_loader, files, mixes)
    for mixes in (False, True):
        yield "bakeline", mixes, steadily, functools.partial(ours, paths, mixes)
    sweep = DALI_SWEEP if devices.gpu_count() else DALI_SWEEP[::4]
    for settings in () if "nvidia.dali" in missing else sweep:
        name = "DALI, {} threads, load {}".format(*settings) + ", crop decoded" * settings[2]
        yield name, False, steadily, functools.partial(dali, paths, *settings)


def is_installed(name):
    try:
        return bool(importlib.util.find_spec(name))
    except ModuleNotFoundError:
        return False


def main():
    photos = [Image.open(Path(skimage.data_dir) / name).convert("RGB") for name in PHOTOS]
    make = functools.partial(made_up_jpeg, photos)
    files = list(parallel.ordered_map(make, range(COUNT), parallel.cores()))
    print(f"JPEGs of {np.mean(list(map(len, files))) / 1000:.0f} kB, {parallel.cores()} cores")
    print(f"{'':48}{'images/s':>9}{'mean':>7}{'stddev':>7}{'erased':>7}")
    found, has_failed = {False: {}, True: {}}, False
    with tempfile.TemporaryDirectory() as folder:
        for name, mixes, measure, build in rows(files, write(folder, files)):
            try:
                rate, seen = found[mixes][name] = measure(build(), mixes)
            except Exception:  # The other rows are still of use.
                traceback.print_exc()
                has_failed = True
                continue
            print(
                f"{name + ', mixing' * mixes:48}{rate:9.0f}",
                *(f"{n:6.3f}" for n in seen),
                flush=True,
            )
    for mixes, results in found.items():
        rate, seen = results.pop("bakeline")
        for peer in ("DALI", "torchvision"):
            if rates := [results[name][0] for name in results if name.startswith(peer)]:
                print(f"{'With' if mixes else 'Without'} mixing: {rate / max(rates):.2f}x {peer}")
        for name, (_, theirs) in results.items():
            # torchvision draws one way of mixing for a whole batch, and MixUp hides what is erased.
            if (abs(np.subtract(seen, theirs)) > (0.15, 0.1, 0.06 if mixes else 0.02)).any():
                print(f"The pixels of {name} differ from ours.")
                has_failed = True
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
