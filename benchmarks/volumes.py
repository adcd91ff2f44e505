"""Crops from compressed Zarr, beside TensorStore alone; and how well perfect targets decode.

python -m benchmarks.volumes [--sides=256,1024] [--real=a.h5:raw,a.h5:label,img.tif,mask.tif]
"""

import collections
import concurrent.futures
import itertools
import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorstore
from absl import app, flags
from google.protobuf import text_format

from bakeline import parallel
from bakeline.builders import dataset_builder
from bakeline.data import prediction
from bakeline.data.volumes import zarr_files
from bakeline.kernels.volumes import instances
from bakeline.protos.input_reader_pb2 import InputReader
from bakeline.tools.timing import meter
from benchmarks import workloads

CROP, BATCH_SIZE, ROUNDS, TILE = (128, 128, 32), 8, 5, 128
STEP = f"step {{ random_crop_volume {{ shape: {list(CROP)} }} }}"
NEURITES = [((96, 96, 48), 200, 1), ((128, 128, 24), 120, 4), ((160, 160, 16), 100, 8)]
TARGETS = "step { bake_skeleton {} } step { skeleton_to_mask {} }"


def write(folder: Path, side: int) -> None:
    """A noisy uint8 image and uint32 labels in chunks of 64^3, and their skeletons."""
    labels, skeletons = workloads.tubes((TILE,) * 3, 12, *workloads.VOLUMES["crop"][2:])
    rng, points, ids = np.random.default_rng(0), [], []
    image, truth = (
        zarr_files.create(folder / name, (side,) * 3, dtype, (64,) * 3, {})
        for name, dtype in (("image.zarr", np.uint8), ("labels.zarr", np.uint32))
    )
    for n, box in enumerate(instances.blocks((side,) * 3, (TILE,) * 3)):
        image[box[::-1]] = (rng.integers(0, 32, labels.shape, "u1") + (labels > 0) * np.uint8(99)).T
        truth[box[::-1]] = np.where(labels, labels + 100 * n, 0).astype(np.uint32).T
        points += [own + instances.corners(box)[0] for own in skeletons.values()]
        ids += [np.full(len(own), label + 100 * n) for label, own in skeletons.items()]
    np.savez(folder / "skeletons.npz", points=np.concatenate(points), ids=np.concatenate(ids))


def ours(folder: Path, steps: str):
    paths = f'image: "{folder}/image.zarr" labels: "{folder}/labels.zarr"'
    volume = f'volume {{ {paths} skeletons: "{folder}/skeletons.npz" }}'
    reader = text_format.Parse(f"volume_input_reader {{ {volume} }} seed: 1 {steps}", InputReader())
    return dataset_builder.build_on_device(reader, BATCH_SIZE, framework="array")


def alone(folder: Path, begins: np.ndarray):
    """Reads the same regions as they are stored, with enough in flight to fill the cores."""
    specs = [
        {"driver": "zarr3", "kvstore": f"file://{folder}/{n}.zarr/"} for n in ("image", "labels")
    ]
    stores, pending = [tensorstore.open(spec).result() for spec in specs], collections.deque()
    for begin in itertools.cycle(begins):
        box = instances.box_of(begin, begin + CROP)[::-1]
        pending.append([store[box].read() for store in stores])
        if len(pending) > 2 * parallel.cores():
            yield [future.result() for future in pending.popleft()]


def rate(elements, size: int, seconds: float) -> float:
    """Each window has its own iterator, so that the other's threads are gone."""
    iterator = iter(elements)
    next(iterator)
    return 1 / meter.steady_cost(iterator, size, seconds).wall


def measure(folder: Path, seconds: float) -> str:
    plain, start = ours(folder, STEP), time.perf_counter()
    baked = ours(folder, STEP + TARGETS)
    build_seconds = time.perf_counter() - start
    first = [
        {k: a.get() if hasattr(a, "get") else a for k, a in b.items()}
        for b in itertools.islice(plain, 2)
    ]
    begins = np.concatenate([batch["crop_begin"] for batch in first])
    for key, stored in zip(("image", "instance_labels"), next(alone(folder, begins)), strict=True):
        assert np.array_equal(first[0][key][0].reshape(CROP), stored.T)
    begins = np.concatenate([b["crop_begin"].tolist() for b in itertools.islice(plain, 32)])
    rounds = [
        (rate(plain, BATCH_SIZE, seconds), rate(alone(folder, begins), 1, seconds))
        for _ in range(ROUNDS)
    ]
    own, peer = np.median(rounds, axis=0)
    peak = meter.peak_memory() / 2**20
    return (
        f"{own:.0f} crops a second, {own / peer:.0%} of TensorStore's {peer:.0f}; peak {peak:.0f} "
        f"MiB. With targets {rate(baked, BATCH_SIZE, 2 * seconds):.0f} a second, peak "
        f"{meter.peak_memory() / 2**20:.0f} MiB, after a first scan of {build_seconds:.1f} s."
    )


def decode_perfect_targets(volume: str, folder: str) -> float:
    steps = "step { bake_skeleton { return_offsets: true } } step { skeleton_to_mask {} }"
    text = f'volume_input_reader {{ volume {{ {volume} }} }} index_dir: "{folder}" {steps}'
    example = next(
        dataset_builder.build(text_format.Parse(text, InputReader())).as_numpy_iterator()
    )
    truth = example["instance_labels"]
    found = prediction.to_instances(
        example["skeleton_offsets"], example["skeleton_mask"], truth > 0
    )
    return prediction.f1_score(found, truth)


def main(_) -> None:
    options = flags.FLAGS
    for side in map(int, options.sides):
        spawn = multiprocessing.get_context("spawn")  # so that each has its own peak of memory
        pool = concurrent.futures.ProcessPoolExecutor(1, spawn)
        with tempfile.TemporaryDirectory() as folder, pool:
            write(Path(folder), side)
            print(f"{side}^3: {pool.submit(measure, Path(folder), options.seconds).result()}")
    with tempfile.TemporaryDirectory() as folder:
        for image, labels in zip(options.real[::2], options.real[1::2], strict=True):
            f1 = decode_perfect_targets(f'image: "{image}" labels: "{labels}"', folder)
            print(f"{labels}: F1 {f1:.3f}")
        for shape, count, step in NEURITES:
            for name in ("image", "labels"):
                np.save(f"{folder}/{name}.npy", workloads.neurites(shape, count, step).T)
            paths = f'image: "{folder}/image.npy" labels: "{folder}/labels.npy"'
            f1 = decode_perfect_targets(f"{paths} voxel_size: [1, 1, {step}]", folder)
            print(f"{count} neurites in {shape}, with slices {step} apart: F1 {f1:.3f}")


if __name__ == "__main__":
    flags.DEFINE_list("sides", "256,1024", "The volumes' sizes, in multiples of 128.")
    flags.DEFINE_float("seconds", 1.5, "The length of each timed window.")
    flags.DEFINE_list("real", "", "Pairs of an image and its labels, for the F1.")
    app.run(main)
