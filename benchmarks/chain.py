"""The whole 3D training input in batches of 8, on both engines and beside MONAI: crops a second.

python -m benchmarks.chain [--seconds=3] [--only=cache] [--source_shape=360,360,24] [--shards=8]
"""

import functools
import importlib.util
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from absl import app, flags
from scipy import ndimage

from bakeline import parallel
from bakeline.builders import dataset_builder
from bakeline.kernels.runtime import devices
from bakeline.tools.timing import meter
from benchmarks import workloads
from benchmarks.crops import BATCH_SIZE, reader, write_shards
from tests import oracle

WINDOWS = 5


def skeletons_of(example) -> dict[int, np.ndarray]:
    points, ids = example["skeleton_points"], example["skeleton_ids"]
    return {int(label): points[ids == label] for label in np.unique(ids)}


def check(example) -> None:
    """Compares a corner of the mask and of the smoothed bake with the oracle, which is slow."""
    labels, skeletons = example["instance_labels"], skeletons_of(example)
    assert labels.shape == (300, 300, 20)
    assert 0.75 <= example["image"].std(dtype=float) <= np.hypot(1.5, 0.2)
    corner = labels[:161, :161]
    near = {label: points[(points[:, :2] < 175).all(1)] for label, points in skeletons.items()}
    mask = example["skeleton_mask"][:161, :161, :, 0] > 0
    # The warps widen each point by an amount that an example does not show.
    least = oracle.instance_mask(corner, near, 9, 3)
    most = oracle.skeleton_to_mask(near, corner.shape, 12, 12)
    inner = ndimage.minimum_filter(labels, 3) == ndimage.maximum_filter(labels, 3)
    assert least.any() and mask[least & inner[:161, :161] & (corner > 0)].all()
    assert ndimage.maximum_filter1d(most, 3)[mask].all()

    nearest, _ = oracle.bake(corner, skeletons, workloads.ANISOTROPY)
    baked = np.moveaxis(example["baked_skeleton"][:161, :161], -1, 0)
    error = abs(baked - oracle.average_instance(nearest, corner)).max(axis=0)
    # Where two points tie in float32, either is right, and the choice shows in a whole window.
    assert (error[:160, :160] > 1e-3).mean() < 1e-3


def measure(batches, seconds: float, size: int = BATCH_SIZE):
    """Returns the medians of crops a second and of CPU milliseconds for each, and a batch."""
    iterator = iter(batches)
    last = next(iterator)  # compiles
    costs = [meter.steady_cost(iterator, size, seconds / WINDOWS) for _ in range(WINDOWS)]
    wall, cpu = np.median(costs, axis=0)
    return 1 / wall, 1e3 * cpu, next(iterator, last)


def monai_crops(shape):
    """MONAI's nearest chain, with its volume already on the device. It bakes and masks nothing."""
    import torch
    from monai import data, transforms

    device, both = "cuda" if devices.gpu_count() else "cpu", ["image", "label"]
    data.set_track_meta(False)
    torch.set_num_threads(1)
    volume = {
        "image": torch.rand(1, *shape, device=device) * 255,
        "label": torch.randint(0, 40, (1, *shape), device=device).float(),
    }
    ranges = {
        "rotate_range": (0, 0, np.pi),
        "scale_range": (0.15, 0.15, 0),
        "translate_range": (30, 30, 2),
    }
    sampling = {"mode": ("bilinear", "nearest"), "padding_mode": "zeros", "cache_grid": True}
    chain = transforms.Compose(
        [
            transforms.RandAffined(both, (300, 300, 20), 1, **ranges, **sampling, device=device),
            *[transforms.RandFlipd(both, 0.5, axis) for axis in range(3)],
            transforms.RandShiftIntensityd("image", 20, prob=0.4),
            transforms.RandScaleIntensityd("image", 0.2, prob=0.4),
            transforms.RandAdjustContrastd("image", 0.3),
            transforms.NormalizeIntensityd("image"),
        ]
    )
    while True:
        yield chain(volume)


def main(_) -> None:
    options = flags.FLAGS
    shape, on_gpu = tuple(map(int, options.source_shape)), bool(devices.gpu_count())
    for gpu in tf.config.list_physical_devices("GPU"):
        tf.config.experimental.set_memory_growth(gpu, True)

    def report(name: str, make, size: int = BATCH_SIZE) -> None:
        if options.only in name:
            rate, cpu_ms, batch = measure(make(), options.seconds, size)
            if "baked_skeleton" in batch:
                check({key: to_numpy(values[-1]) for key, values in batch.items() if key != "name"})
            print(f"  {name:44}{rate:8.1f} a second{cpu_ms:8.2f} ms of CPU each", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        size = write_shards(Path(folder), shape, options.shards)

        def build(text: str):
            return functools.partial(dataset_builder.build, reader(folder, text), BATCH_SIZE)

        def on_device(text: str):
            run = dataset_builder.build_on_device
            return functools.partial(run, reader(folder, text), BATCH_SIZE, framework="array")

        place = "GPU" if on_gpu else "CPU"
        print(f"{shape} records of {size / 1e6:.1f} MB, {place}, {parallel.cores()} cores:")
        report("GRAPH, to the host", build("engine: GRAPH"))
        report("BATCH, to the host", build(""))
        if on_gpu:
            report("GRAPH, copied back to the GPU", on_device("engine: GRAPH"))
            report("BATCH, left on the GPU", on_device(""))
        report(f"BATCH, cache_gib, left on the {place}", on_device("cache_gib: 4"))
        if importlib.util.find_spec("monai"):
            report(f"MONAI, volumes on the {place}, no targets", lambda: monai_crops(shape), 1)
        if on_gpu:  # last, as in benchmarks.detection
            report("BATCH, output_device: GPU", build("output_device: GPU"))
    print("The last crop of each of our chains matches the oracle.")


def to_numpy(array) -> np.ndarray:
    return array.get() if hasattr(array, "get") else np.asarray(array)


if __name__ == "__main__":
    # Batches come in bursts, so a window must hold many. The CPU makes only one or two a second.
    flags.DEFINE_float("seconds", 3 if devices.gpu_count() else 30, "How long to time a chain for.")
    flags.DEFINE_list("source_shape", "360,360,24", "The shape of a record's volume.")
    flags.DEFINE_integer("shards", 8, "The number of record files.")
    flags.DEFINE_string("only", "", "Times only the rows that have this in their name.")
    app.run(main)
