"""Patches from a cohort of .nii.gz cases, beside batchgenerators and MONAI: patches a second.

python -m benchmarks.cohort
python -m benchmarks.cohort --cases=3 --case_shape=40,40,36 --patch=24 --seconds=0.2

Every patch is rotated, scaled, blurred, and given noise and a gamma. All interpolate linearly. The
peers start from normalised arrays in memory, and bakeline from the files.
"""

import importlib
import itertools
import math
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
from absl import app, flags
from google.protobuf import text_format

from bakeline import parallel
from bakeline.builders import dataset_builder
from bakeline.kernels.runtime import devices
from bakeline.protos.input_reader_pb2 import InputReader
from bakeline.tools.timing import meter

BATCH_SIZE, WINDOWS, WHITE = 2, 3, 1000
ANGLE, SCALES, SIGMAS, NOISE, GAMMAS = 30, (0.7, 1.4), (0.5, 1.0), 0.05, (0.7, 1.5)
STEPS = f"""
step {{ random_rotation_volume {{
  max_rotation: {ANGLE} min_scale: {SCALES[0]} max_scale: {SCALES[1]} }} }}
step {{ normalize_volume {{ window: [0, {WHITE}] }} }}
step {{ random_blur_volume {{ min_sigma: {SIGMAS[0]} max_sigma: {SIGMAS[1]} }} }}
step {{ random_noise_volume {{ max_stddev: {NOISE} }} }}
step {{ random_gamma_volume {{ min_gamma: {GAMMAS[0]} max_gamma: {GAMMAS[1]} }} }}"""


def write_case(folder: Path, shape: tuple[int, ...], number: int):
    """Blobs of two classes, whose brightness tells them. Every other case is stored as LPS."""
    rng = np.random.default_rng(number)
    x, y, z = (np.sin(np.arange(n, dtype="f4") * 16 / n + rng.uniform(0, 6)) for n in shape)
    field = x[:, None, None] + y[:, None] + z
    labels = (field > 0).astype(np.uint8) + (field > 1)
    image = rng.integers(100, 164, shape, np.int16) + labels * np.int16(300)
    turn = -1 if number % 2 else 1
    for name, array in ((f"{number}_0000", image), (f"{number}", labels)):
        stored = nibabel.Nifti1Image(array[::turn, ::turn], np.diag([turn, turn, 1, 1.0]))
        nibabel.save(stored, folder / f"case_{name}.nii.gz")
    return image.astype(np.float32)[None] / WHITE, labels[None]


def on_host(array) -> np.ndarray:
    array = array.cpu() if hasattr(array, "cpu") else array
    return array.get() if hasattr(array, "get") else np.asarray(array)


def check(images, labels, side: int) -> None:
    """The last patch has moved with its labels."""
    image, classes = (on_host(each[-1]).reshape(side, side, side) for each in (images, labels))
    assert image.dtype == np.float32 and set(np.unique(classes)) == {0, 1, 2}
    assert np.corrcoef(image.ravel(), classes.ravel())[0, 1] > 0.8


def rate(batches, seconds: float, wait=lambda: None, windows: int = WINDOWS) -> float:
    def finished():
        for batch in batches:
            wait()
            yield batch

    costs = [meter.steady_cost(finished(), BATCH_SIZE, seconds).wall for _ in range(windows)]
    return 1 / np.median(costs)


def reader(folder: Path, side: int, more: str) -> InputReader:
    paths = f'image: "{folder}/{{case}}_0000.nii.gz" labels: "{folder}/{{case}}.nii.gz"'
    crop = f"step {{ random_crop_volume {{ shape: {[side] * 3} }} }}"
    text = f"volume_input_reader {{ volume {{ {paths} }} }} seed: 1 {crop} {more}"
    return text_format.Parse(text, InputReader())


def check_plain_crops(folder: Path, cases, side: int) -> None:
    loader = dataset_builder.build_on_device(reader(folder, side, ""), 4, framework="array")
    batch = next(iter(loader))
    for i, (case, begin) in enumerate(
        zip(batch["case"], on_host(batch["crop_begin"]), strict=True)
    ):
        image, labels = cases[int(case.removeprefix(b"case_"))]
        box = 0, *map(slice, begin, begin + side)
        assert np.array_equal(on_host(batch["image"][i])[..., 0], np.rint(image[box] * WHITE))
        assert np.array_equal(on_host(batch["instance_labels"][i]), labels[box])


def ours(folder: Path, cases, side: int, seconds: float, more: str) -> tuple[float, float]:
    """Also returns the seconds until every case had been read."""
    start, seen = time.perf_counter(), set()
    config = reader(folder, side, STEPS + more)
    batches = iter(dataset_builder.build_on_device(config, BATCH_SIZE, framework="array"))
    while len(seen) < len(cases):
        seen.update(next(batches)["case"].tolist())
    warm_up, found, batch = time.perf_counter() - start, rate(batches, seconds), next(batches)
    check(batch["image"], batch["instance_labels"], side)
    batches.close()
    return found, warm_up


def batchgenerators(cases, side: int, seconds: float) -> float:
    """In a process for each core."""
    from batchgenerators.dataloading import data_loader, nondet_multi_threaded_augmenter
    from batchgenerators.transforms import (
        abstract_transforms,
        color_transforms,
        noise_transforms,
        spatial_transforms,
    )

    class Cases(data_loader.SlimDataLoaderBase):
        def generate_train_batch(self):
            chosen = [cases[n] for n in np.random.randint(len(cases), size=BATCH_SIZE)]
            return dict(zip(("data", "seg"), map(np.stack, zip(*chosen, strict=True)), strict=True))

    angles = {f"angle_{axis}": (-math.radians(ANGLE), math.radians(ANGLE)) for axis in "xyz"}
    sampling = {"order_data": 1, "order_seg": 0, "border_mode_data": "constant"}
    chain = [
        spatial_transforms.SpatialTransform(
            [side] * 3, [side // 2] * 3, False, scale=SCALES, **angles, **sampling
        ),
        noise_transforms.GaussianBlurTransform(SIGMAS),
        noise_transforms.GaussianNoiseTransform((0, NOISE)),
        color_transforms.GammaTransform(GAMMAS),
    ]
    batches = nondet_multi_threaded_augmenter.NonDetMultiThreadedAugmenter(
        Cases(None, BATCH_SIZE), abstract_transforms.Compose(chain), parallel.cores()
    )
    try:
        *_, batch = itertools.islice(batches, parallel.cores())
        check(batch["data"], batch["seg"], side)
        # Its workers deliver in waves, so it gets one long window.
        return rate(batches, 8 * seconds, windows=1)
    finally:
        batches._finish()


def monai(cases, side: int, seconds: float, draws_on_device: bool) -> float:
    """With its cases on the device. Its own noise is drawn on the host, which is slow."""
    import torch
    from monai import data, transforms

    device, both = "cuda" if torch.cuda.is_available() else "cpu", ["image", "label"]
    data.set_track_meta(False)
    kept = [
        {key: torch.from_numpy(a).to(device).float() for key, a in zip(both, case, strict=True)}
        for case in cases
    ]
    ranges = {
        "rotate_range": [math.radians(ANGLE)] * 3,
        "scale_range": [(SCALES[0] - 1, SCALES[1] - 1)] * 3,
        "translate_range": [(size - side) / 2 for size in cases[0][0].shape[1:]],
    }
    sampling = {"mode": ("bilinear", "nearest"), "padding_mode": "zeros", "cache_grid": True}
    noise = transforms.RandGaussianNoised("image", 1, std=NOISE)
    if draws_on_device:
        noise = transforms.Lambdad("image", lambda a: a + torch.randn_like(a) * (NOISE / 2))
    chain = transforms.Compose(
        [
            transforms.RandAffined(both, [side] * 3, 1, **ranges, **sampling, device=device),
            transforms.RandGaussianSmoothd("image", SIGMAS, SIGMAS, SIGMAS, prob=1),
            noise,
            transforms.RandAdjustContrastd("image", 1, GAMMAS),
        ]
    )
    rng = np.random.default_rng(0)
    rows = (
        [chain(kept[n]) for n in rng.integers(len(kept), size=BATCH_SIZE)] for _ in iter(int, 1)
    )
    batches = ([torch.stack([row[key] for row in each]) for key in both] for each in rows)
    check(*next(batches), side)
    return rate(batches, seconds, torch.cuda.synchronize if device == "cuda" else lambda: None)


def main(_) -> None:
    options, peers = flags.FLAGS, {}
    shape, side, seconds = tuple(map(int, options.case_shape)), options.patch, options.seconds

    def peer(name: str, package: str, measure) -> None:
        try:
            importlib.import_module(package)
        except ImportError as error:
            print(f"{name} is skipped: {error}.")
            return
        peers[name] = measure()
        print(f"{name}: {peers[name]:.1f} a second", flush=True)

    with tempfile.TemporaryDirectory() as name:
        folder, cores = Path(name), parallel.cores()
        cases = list(
            parallel.ordered_map(
                lambda n: write_case(folder, shape, n), range(options.cases), cores
            )
        )
        peer(  # first, since it forks
            f"batchgenerators on {cores} cores",
            "batchgenerators.transforms.spatial_transforms",
            lambda: batchgenerators(cases, side, seconds),
        )
        print(f"The rest runs on the {'GPU' if devices.gpu_count() else 'CPU'}.")
        peer("MONAI", "monai.transforms", lambda: monai(cases, side, seconds, False))
        peer(
            "MONAI with torch's noise",
            "monai.transforms",
            lambda: monai(cases, side, seconds, True),
        )
        check_plain_crops(folder, cases, side)
        for name, more in (("bakeline", ""), ("bakeline with cache_gib", " cache_gib: 4")):
            found, warm_up = ours(folder, cases, side, seconds, more)
            ratios = "".join(f"; {found / own:.1f}x {other}" for other, own in peers.items())
            print(f"{name}: {found:.1f} a second, after {warm_up:.1f} s{ratios}", flush=True)


if __name__ == "__main__":
    flags.DEFINE_integer("cases", 50, "The size of the cohort.")
    flags.DEFINE_list("case_shape", "192,192,160", "A case's voxels along X, Y and Z.")
    flags.DEFINE_integer("patch", 128, "A patch's side.")
    flags.DEFINE_float("seconds", 1.0, "The length of each timed window.")
    app.run(main)
