"""Steps that change a volume's intensities, which for an integer image are scaled to 0-1 first."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bakeline.data.core.kernel_step import Random
from bakeline.data.core.keys import INTENSITY_RANGE
from bakeline.data.steps import checks
from bakeline.data.steps.volume.volume_pass import ImageFilter, ToneStep, anisotropy_of
from bakeline.kernels import Tone
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.volumes import tones, volume_filters


def _limits(clip: bool) -> tuple[float, float]:
    return (0.0, 1.0) if clip else (-math.inf, math.inf)


@dataclass(frozen=True)
class RandomBrightnessVolume(ToneStep):
    max_delta: float = 0.1
    probability: float = 1.0
    clip: bool = False

    def __post_init__(self) -> None:
        checks.not_negative(self, "max_delta")
        checks.fraction(self, "probability")

    def draw(self, random: Random, *values: np.ndarray) -> Tone | None:
        if random.random() >= self.probability:
            return None
        delta = random.uniform(-self.max_delta, self.max_delta)
        return Tone(offset=delta, limits=_limits(self.clip))


@dataclass(frozen=True)
class RandomContrastVolume(ToneStep):
    min_factor: float = 0.8
    max_factor: float = 1.25
    probability: float = 1.0
    clip: bool = False

    def __post_init__(self) -> None:
        checks.not_negative_range(self, "min_factor", "max_factor")
        checks.fraction(self, "probability")

    def draw(self, random: Random, *values: np.ndarray) -> Tone | None:
        if random.random() >= self.probability:
            return None
        factor = random.uniform(self.min_factor, self.max_factor)
        return Tone(gain=factor, limits=_limits(self.clip), statistics="contrast")


@dataclass(frozen=True)
class RandomNoiseVolume(ToneStep):
    min_stddev: float = 0.0
    max_stddev: float = 0.05
    probability: float = 1.0
    clip: bool = False

    def __post_init__(self) -> None:
        checks.not_negative_range(self, "min_stddev", "max_stddev")
        checks.fraction(self, "probability")

    def draw(self, random: Random, *values: np.ndarray) -> Tone | None:
        if random.random() >= self.probability:
            return None
        stddev = random.uniform(self.min_stddev, self.max_stddev)
        return Tone(noise=stddev, seed=int(random.integers(2**63)), limits=_limits(self.clip))


@dataclass(frozen=True)
class RandomInvertVolume(ToneStep):
    white: float = 1.0
    probability: float = 0.5

    def __post_init__(self) -> None:
        checks.not_negative(self, "white")
        checks.fraction(self, "probability")

    def draw(self, random: Random, *values: np.ndarray) -> Tone | None:
        return Tone(gain=-1.0, offset=self.white) if random.random() < self.probability else None


@dataclass(frozen=True)
class NormalizeVolume(ToneStep):
    mean: tuple[float, ...] = ()
    stddev: tuple[float, ...] = ()
    percentiles: tuple[float, ...] = ()
    whole_volume: bool = False

    def __post_init__(self) -> None:
        if self.percentiles and not tones.are_percentiles(self.percentiles):
            raise checks.wrong(self, "percentiles", "give a lower and a higher, from 0 to 100")
        if self.mean and (self.percentiles or self.whole_volume):
            raise checks.wrong(self, "mean", "with percentiles or whole_volume, leave it out")
        if not all(map(math.isfinite, self.mean)):
            raise checks.wrong(self, "mean", "give finite numbers")
        if not all(0 < stddev < math.inf for stddev in self.stddev):
            raise checks.wrong(self, "stddev", "give numbers above 0")
        if bool(self.mean) != bool(self.stddev):
            cure = "give both mean and stddev, or neither for the image's own"
            raise checks.wrong(self, "stddev" if self.mean else "mean", cure)

    @property
    def also_reads(self) -> tuple[str, ...]:
        return (INTENSITY_RANGE,) * self.whole_volume

    def check_channels(self, channels: int) -> None:
        for field in ("mean", "stddev"):
            if len(getattr(self, field)) not in (0, 1, channels):
                cure = f"give normalize_volume one value, or one for each of {channels} channel(s)"
                raise checks.wrong(self, field, cure)

    def draw(self, random: Random, *values: np.ndarray) -> Tone | None:
        if self.whole_volume:
            ends = values[0].tolist()
            return Tone([low for low, _ in ends], [1 / (high - low or 1) for low, high in ends])
        if self.percentiles:
            return Tone(statistics=(self.percentiles[0], self.percentiles[1]))
        if not self.mean:
            return Tone(statistics="standardize")
        return Tone(centre=self.mean, gain=[1 / stddev for stddev in self.stddev])


@dataclass(frozen=True)
class RandomGammaVolume(ToneStep):
    min_gamma: float = 0.7
    max_gamma: float = 1.5
    probability: float = 1.0

    def __post_init__(self) -> None:
        checks.positive_range(self, "min_gamma", "max_gamma")
        checks.fraction(self, "probability")

    def draw(self, random: Random, *values: np.ndarray) -> Tone | None:
        if random.random() >= self.probability:
            return None
        return Tone(power=self.min_gamma * (self.max_gamma / self.min_gamma) ** random.random())


@dataclass(frozen=True)
class RandomBlurVolume(ImageFilter):
    min_sigma: float = 0.0
    max_sigma: float = 1.5
    probability: float = 1.0

    also_reads = ("voxel_size",)

    def __post_init__(self) -> None:
        checks.within(self, 0, 32, "min_sigma", "max_sigma")
        checks.ordered(self, "min_sigma", "max_sigma")
        checks.fraction(self, "probability")

    def filter(
        self, images: Array, randoms: Sequence[Random], *values: Sequence[np.ndarray]
    ) -> Array:
        sigmas = [
            [(random.random() < self.probability) * random.uniform(self.min_sigma, self.max_sigma)]
            for random in randoms
        ]
        return volume_filters.blur(images, sigmas / np.array(list(map(anisotropy_of, values[0]))))


@dataclass(frozen=True)
class RandomMissingSlicesVolume(ImageFilter):
    slice_probability: float = 0.05
    value: float = 0.0

    def __post_init__(self) -> None:
        checks.fraction(self, "slice_probability")
        if not math.isfinite(self.value):
            raise checks.wrong(self, "value", "give a finite number")

    def filter(
        self, images: Array, randoms: Sequence[Random], *values: Sequence[np.ndarray]
    ) -> Array:
        drawn = np.array([random.uniform(0, 1, images.shape[3:4]) for random in randoms])
        fills = np.where(drawn < self.slice_probability, self.value, np.nan)
        volume_filters.blank_slices(images, fills.astype(np.float32))
        return images
