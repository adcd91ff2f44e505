"""Changes of intensity: the CPU twins of the tone kernels in resample.cu, and their callers."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from bakeline.errors import ConfigError
from bakeline.kernels.runtime import cuda, driver, threads
from bakeline.kernels.runtime.arrays import Array, gpu_of, move
from bakeline.kernels.runtime.threads import cpu_kernel

_ROW = np.dtype(
    [(name, "f4") for name in ("centre", "gain", "offset", "noise", "low", "high", "power")]
    + [("seed", "u8")],
    align=True,
)
NO_LIMITS = (-math.inf, math.inf)
_UNCHANGED = np.array((0, 1, 0, 0, *NO_LIMITS, 1, 0), _ROW)
_STATISTICS = (None, "contrast", "standardize")
_WARPS = 1024  # The warps that sum a channel: a fixed number, so the order of sums is too.
_BLOCK, _RUN = 256, 4  # The threads of a block, and the values that each adjusts.
_PER_BYTE_SUM = np.float32(0.004784196)  # 1 over the standard deviation of a sum of 8 random bytes

_RANKS, _DIGITS, _COUNTING_BLOCKS = 6, 256, 64  # Of the search for one channel's percentiles.

Statistics = Literal["contrast", "standardize"] | tuple[float, float] | None


class Tone(NamedTuple):
    """One change of intensity: clip(((value - centre) * gain + offset + noise * N)^power, *limits).

    centre and gain are one number, or one for each channel. N is nearly normal, with a standard
    deviation of 1, and depends only on the seed and the value's index.

    With statistics, centre is each channel's own mean at this point of the chain. "contrast" then
    adds that mean back, and "standardize" divides by the standard deviation, unless that is 0.
    Two percentiles, such as (1, 99.8), become 0 and 1. If they coincide, as in a sparse volume,
    they become 0, and the values' whole range gets a length of 1. A power keeps a value's sign.

    In a pipeline, a number may be a column [B, 1] with a value for each volume of a batch.
    """

    centre: Any = 0.0
    gain: Any = 1.0
    offset: Any = 0.0
    noise: Any = 0.0
    seed: Any = 0
    limits: tuple[float, float] = NO_LIMITS
    statistics: Statistics = None
    power: Any = 1.0
    only: np.ndarray | None = None  # bool [B]: the volumes of a batch that it changes


def pack(tones: Sequence[Tone], count: int, channels: int) -> np.ndarray:
    """Returns uint8 [count, T, C, bytes]: each tone's settings for each volume and channel."""
    table = np.zeros((count, len(tones), channels), _ROW)
    for place, (centre, gain, offset, noise, seed, limits, kind, power, only) in enumerate(tones):
        if not (kind in _STATISTICS or are_percentiles(kind)):
            raise ConfigError(
                f"statistics is {kind!r}; give one of {_STATISTICS}, or two percentiles."
            )
        rows = table[:, place]
        for name, value in (("centre", centre), ("gain", gain)):
            try:
                rows[name] = value
            except ValueError:
                raise ConfigError(
                    f"{name} is {np.asarray(value).tolist()}; give one value, or {channels}: one "
                    "a channel."
                ) from None
        rows["offset"], rows["noise"], rows["power"] = offset, noise, power
        rows["low"], rows["high"] = limits
        rows["seed"] = seed % 2**64 if type(seed) is int else seed
        if kind:
            rows["centre"] = math.nan  # which asks for the statistics
        if only is not None:
            rows[~only] = _UNCHANGED
    return table[..., None].view(np.uint8)


def are_percentiles(pair: Any) -> bool:
    return isinstance(pair, tuple) and len(pair) == 2 and 0 <= pair[0] < pair[1] <= 100


def apply(images: Array, statistics: Sequence[Statistics], table: Array, *, done: int) -> None:
    """Applies all but the first done tones, in place, to contiguous float32 images [B, ..., C].

    table is from pack, on the images' device. The statistics are written into it, so the host
    never waits for them.
    """
    if images.size == 0:
        return
    starts = [i for i in range(done, len(statistics)) if i == done or statistics[i]]
    bounds = itertools.pairwise([*starts, len(statistics)])
    runs = [(start, stop, statistics[start]) for start, stop in bounds]
    if not isinstance(images, np.ndarray):
        _run_on_gpu(images, table, runs)
        return
    for image, rows in zip(images, table, strict=True):
        for start, stop, kind in runs:
            _run_on_cpu(image, rows[start:stop], kind)


def change(images: Array, tones: Sequence[Tone]) -> None:
    """Like `apply`, for all of the tones."""
    table = move(pack(tones, len(images), images.shape[-1]), gpu_of(images))
    apply(images, [tone.statistics for tone in tones], table, done=0)


def _run_on_gpu(images: Array, table: Array, runs: Sequence[tuple[int, int, Any]]) -> None:
    batch, tone_rows, channels, _ = table.shape
    size, planes = images.size // batch, batch * channels
    voxels, blocks = size // channels, cuda.ceil_div(size, _BLOCK * _RUN)
    measure, write, adjust, *_ = _kernels(channels)
    sums = driver.empty((planes, _WARPS, 2), np.float64) if runs else None
    for start, stop, statistics in runs:
        rows = (table.data.ptr + start * channels * _ROW.itemsize, tone_rows)
        if isinstance(statistics, tuple):
            _write_percentiles_on_gpu(images, voxels, statistics, rows)
        elif statistics:
            cuda.launch(measure, 32 * _WARPS * planes, images, voxels, sums)
            standardize = int(statistics == "standardize")
            cuda.launch(write, 32 * planes, images, voxels, sums, standardize, *rows, block=32)
        cuda.launch(adjust, batch * blocks * _BLOCK, images, size, blocks, *rows, stop - start)


def _write_percentiles_on_gpu(
    images: Array, voxels: int, percentiles: tuple[float, float], rows: tuple[int, int]
) -> None:
    """Finds the values on either side of each percentile, a byte at a time."""
    *_, count, choose, write = _kernels(images.shape[-1])
    planes, gpu = images.size // voxels, gpu_of(images)
    places = np.array(percentiles) / 100 * (voxels - 1)
    searches = np.zeros((planes, _RANKS, 2), np.int64)
    searches[..., 0] = [*np.column_stack([np.floor(places), np.ceil(places)]).flat, 0, voxels - 1]
    searches, counts = move(searches, gpu), driver.empty((planes, _RANKS, _DIGITS), np.uint64)
    for shift in (24, 16, 8, 0):
        driver.clear(counts)
        threads_in_all = planes * _COUNTING_BLOCKS * _DIGITS
        arguments = (images, voxels, _COUNTING_BLOCKS, shift, searches, counts)
        cuda.launch(count, threads_in_all, *arguments, block=_DIGITS)
        cuda.launch(choose, planes * _RANKS, planes * _RANKS, shift, counts, searches)
    cuda.launch(write, planes, planes, searches, move(places % 1, gpu), *rows)


@functools.cache
def _kernels(channels: int) -> list[Any]:
    names = (
        "sum_moments",
        "write_statistics",
        "adjust",
        "count_digits",
        "choose_digits",
        "write_percentiles",
    )
    return [
        cuda.kernel("volumes/resample.cu", name, CHANNELS=channels, WARPS=_WARPS, RUN=_RUN)
        for name in names
    ]


def _run_on_cpu(image: np.ndarray, table: np.ndarray, statistics: Statistics) -> None:
    values, rows = image.reshape(-1, image.shape[-1]), table.view(_ROW)[..., 0]
    if statistics and np.isnan(rows[0, 0]["centre"]):
        if isinstance(statistics, tuple):
            with np.errstate(invalid="ignore"):  # An infinite value is its caller's to report.
                low, high = np.percentile(values, statistics, axis=0)
            rows[0]["centre"] = low
            width = np.where(high > low, high - low, 0 if all(high > low) else np.ptp(values, 0))
            rows[0]["gain"] /= np.where(width > 0, width, 1)
        else:
            _write_statistics(values, statistics == "standardize", rows[0])
    threads.split(_adjust, len(values), values, rows, elements=values.size // 8)


@cpu_kernel
def _write_statistics(values: Array, standardize: bool, row: Array) -> None:
    """Writes each channel's statistics into its tone."""
    for channel in range(len(row)):
        # Summing about the first value keeps a small variance under a large mean.
        first, total, squares = np.float64(values[0, channel]), 0.0, 0.0
        for voxel in range(len(values)):
            difference = values[voxel, channel] - first
            total += difference
            squares += difference * difference
        shift, tone = total / len(values), row[channel]
        variance = squares / len(values) - shift * shift
        tone.centre = first + shift
        if not standardize:
            tone.offset += tone.centre
        elif variance > 0:
            tone.gain /= math.sqrt(variance)


@cpu_kernel
def _adjust(start: int, stop: int, values: Array, rows: Array) -> None:
    channels = values.shape[1]
    for step in range(len(rows)):
        for channel in range(channels):
            tone = rows[step, channel]
            centre, gain, offset, noise = tone.centre, tone.gain, tone.offset, tone.noise
            low, high, power, seed = tone.low, tone.high, tone.power, tone.seed
            for voxel in range(np.uint64(start), np.uint64(stop)):
                value = (values[voxel, channel] - centre) * gain + offset
                if noise != 0:
                    value += noise * _normal(seed, np.int64(voxel) * channels + channel)
                if power != 1:
                    value = np.copysign(abs(value) ** power, value)
                values[voxel, channel] = low if value < low else high if value > high else value


@cpu_kernel
def split_mix(seed: np.uint64, index: int) -> np.uint64:
    """The SplitMix64 generator's output at an index."""
    bits = seed + np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@cpu_kernel
def _normal(seed: np.uint64, index: int) -> np.float32:
    """The centred sum of a hash's bytes. Unlike a logarithm, it is exact anywhere."""
    bits = split_mix(seed, index)
    alternate = np.uint64(0x00FF00FF00FF00FF)
    pairs = (bits & alternate) + ((bits >> np.uint64(8)) & alternate)
    total = (pairs * np.uint64(0x0001000100010001)) >> np.uint64(48)
    return np.float32(np.int64(total) - 1020) * _PER_BYTE_SUM
