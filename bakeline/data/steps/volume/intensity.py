"""Steps that change a volume's intensities, which for an integer image are scaled to 0-1 first."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.core.keys import INTENSITY_RANGE
from bakeline.data.core.random_source import Random
from bakeline.data.core.specs import Spec, Specs
from bakeline.data.core.value_ranges import Range
from bakeline.data.steps import checks, range_checks
from bakeline.data.steps.volume.volume_pass import (
    ImageFilter,
    ToneStep,
    anisotropy_of,
    scaled_range,
)
from bakeline.errors import ConfigError
from bakeline.kernels import Tone
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.volumes import tones, volume_filters

_STANDARD = 3  # standardised values mostly lie within this many deviations


def _clip_and_amount_problems(
    name: str, image: Spec, *, clips: bool, field: str = "", amount: float = 0, noise: float = 0
) -> Iterator[str]:
    """amount is the value of the field, and noise how much of it could drown the image."""
    values, sampled, harm = scaled_range(image), image.sampled, ""
    if sampled and sampled.width < noise <= 1:
        harm = f"changes values by {noise:g}"
    elif (
        sampled and clips and not values and max(sampled.high - 1, -sampled.low) > sampled.width / 2
    ):
        harm = "clips to 0-1"
    if harm:
        yield (
            f"{name} {harm}, but {sampled}, so it would erase the image. Put "
            "normalize_volume { percentiles: [1, 99.8] } before it."
        )
    if values and clips:
        cure = f"Put it before {values.source}, or unset clip."
        yield from range_checks.white(values, 1, f"{name} clips to 0-1", cure)
    if values and amount > values.width:
        yield range_checks.wrong_amount(values, f"The {field} of {name}", amount)


def _tone(random: Random, clip: bool = False, **settings: Any) -> Tone | None:
    """For the examples that are active, if any is."""
    return (
        Tone(only=random.active, limits=_limits(clip), **settings)
        if True in random.active
        else None
    )


def _limits(clip: bool) -> tuple[float, float]:
    return (0.0, 1.0) if clip else tones.NO_LIMITS


@dataclass(frozen=True)
class RandomBrightnessVolume(ToneStep):
    max_delta: float = 0.1
    probability: float = 1.0
    clip: bool = False

    on_graph = is_random = True

    def __post_init__(self) -> None:
        checks.not_negative(self, "max_delta")
        checks.fraction(self, "probability")

    def problems(self, specs: Specs) -> Iterator[str]:
        return _clip_and_amount_problems(
            self.name,
            specs["image"],
            clips=self.clip,
            field="max_delta",
            amount=self.max_delta,
            noise=self.max_delta * self.clip,
        )

    def draw(self, random: Random, *values: np.ndarray) -> Tone | None:
        random = random.chance(self.probability)
        delta = random.uniform(-self.max_delta, self.max_delta)
        return _tone(random, self.clip, offset=delta[:, None])


@dataclass(frozen=True)
class RandomContrastVolume(ToneStep):
    min_factor: float = 0.8
    max_factor: float = 1.25
    probability: float = 1.0
    clip: bool = False

    on_graph = is_random = mixes_voxels = True

    def __post_init__(self) -> None:
        checks.not_negative_range(self, "min_factor", "max_factor")
        checks.fraction(self, "probability")

    def problems(self, specs: Specs) -> Iterator[str]:
        return _clip_and_amount_problems(self.name, specs["image"], clips=self.clip)

    def draw(self, random: Random, *values: np.ndarray) -> Tone | None:
        random = random.chance(self.probability)
        factor = random.uniform(self.min_factor, self.max_factor)
        return _tone(random, self.clip, gain=factor[:, None], statistics="contrast")


@dataclass(frozen=True)
class RandomNoiseVolume(ToneStep):
    min_stddev: float = 0.0
    max_stddev: float = 0.05
    probability: float = 1.0
    clip: bool = False

    on_graph = is_random = True

    def __post_init__(self) -> None:
        checks.not_negative_range(self, "min_stddev", "max_stddev")
        checks.fraction(self, "probability")

    def problems(self, specs: Specs) -> Iterator[str]:
        return _clip_and_amount_problems(
            self.name,
            specs["image"],
            clips=self.clip,
            field="max_stddev",
            amount=self.max_stddev,
            noise=self.max_stddev,
        )

    def draw(self, random: Random, *values: np.ndarray) -> Tone | None:
        random = random.chance(self.probability)
        stddev = random.uniform(self.min_stddev, self.max_stddev)
        return _tone(random, self.clip, noise=stddev[:, None], seed=random.seeds()[:, None])


@dataclass(frozen=True)
class RandomInvertVolume(ToneStep):
    white: float = 1.0
    probability: float = 0.5

    on_graph = is_random = True

    def __post_init__(self) -> None:
        checks.not_negative(self, "white")
        checks.fraction(self, "probability")

    def problems(self, specs: Specs) -> Iterator[str]:
        if not (image := scaled_range(specs["image"])):
            return
        white = 0 if image.centered else image.low + image.high
        error = self.white - white
        if (error if image.loose and self.white else abs(error)) > 0.1 * image.width:
            yield f"{self.name} takes {self.white:g} for white, but {image}. Set white: {white:g}."

    def draw(self, random: Random, *values: np.ndarray) -> Tone | None:
        return _tone(random.chance(self.probability), gain=-1.0, offset=self.white)


@dataclass(frozen=True)
class NormalizeVolume(ToneStep):
    mean: tuple[float, ...] = ()
    stddev: tuple[float, ...] = ()
    percentiles: tuple[float, ...] = ()
    whole_volume: bool = False
    window: tuple[float, ...] = ()  # which volume_plan scales as an integer image is scaled

    on_graph = True
    batch_only_fields = ("percentiles", "whole_volume", "window")

    def __post_init__(self) -> None:
        widths = np.subtract(self.window[1::2], self.window[:-1:2])
        if len(self.window) % 2 or not all(0 < width < math.inf for width in widths):
            raise checks.wrong(self, "window", "give a lower and a higher value, or such pairs")
        if self.window and (self.mean or self.percentiles or self.whole_volume):
            raise checks.wrong(self, "window", "give it a normalize_volume step of its own")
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
    def mixes_voxels(self) -> bool:
        return not (self.mean or self.window or self.whole_volume)

    def ranges_after(self, image: Spec) -> tuple[Range | None, Range | None]:
        if self.percentiles or self.window:
            return Range(0, 1, self.name), None
        mean, stddev = max(self.mean, default=1), max(self.stddev, default=1)
        if mean >= stddev:  # with less, the step is more likely meant to stretch a window
            return Range(-_STANDARD, _STANDARD, self.name, centered=True), None
        if not (given := scaled_range(image)) or given.loose:
            return None, None
        low, high = ((end - mean) / stddev for end in (given.low, given.high))
        return dataclasses.replace(given, low=low, high=high, source=self.name), None

    def problems(self, specs: Specs) -> Iterator[str]:
        if (self.whole_volume or self.window) and (earlier := specs["image"].changed_by):
            field = "window" if self.window else "whole_volume"
            yield (
                f"The {field} of {self.name} goes by the stored values, but {earlier} has changed "
                f"them. Put it before {earlier}."
            )
        if not (self.mean and (image := scaled_range(specs["image"]))):
            return
        if not image.suits(self.mean):
            yield range_checks.wrong_amount(image, f"The mean of {self.name}", max(self.mean))
        elif max(self.stddev) > 2 * image.width:
            yield range_checks.wrong_amount(image, f"The stddev of {self.name}", max(self.stddev))

    @property
    def also_reads(self) -> tuple[str, ...]:
        return (INTENSITY_RANGE,) * self.whole_volume

    def check_channels(self, channels: int) -> None:
        if len(self.window) not in (0, 2, 2 * channels):
            raise ConfigError(
                f"normalize_volume has {len(self.window) // 2} windows; give one, or one for each "
                f"of {channels} channel(s)."
            )
        for field in ("mean", "stddev"):
            if len(getattr(self, field)) not in (0, 1, channels):
                cure = f"give normalize_volume one value, or one for each of {channels} channel(s)"
                raise checks.wrong(self, field, cure)

    def draw(self, random: Random, *values: np.ndarray) -> Tone | None:
        if self.whole_volume or self.window:
            ends = np.array([self.window] if self.window else values[0], np.float64)
            low, high = np.moveaxis(ends.reshape(len(ends), -1, 2), 2, 0)
            gains = 1 / np.where(high == low, 1, high - low)
            return Tone(low, gains, limits=_limits(bool(self.window)))
        if self.percentiles:
            return Tone(statistics=(self.percentiles[0], self.percentiles[1]))
        if not self.mean:
            return Tone(statistics="standardize")
        return Tone(centre=self.mean, gain=[1 / stddev for stddev in self.stddev])


@dataclass(frozen=True)
class AsFloat(ToneStep):
    """All that a grid keeps of the random steps: the image becomes float32, on their scale."""

    def draw(self, random: Random, *values: np.ndarray) -> Tone | None:
        return None


@dataclass(frozen=True)
class RandomGammaVolume(ToneStep):
    min_gamma: float = 0.7
    max_gamma: float = 1.5
    probability: float = 1.0

    is_random = True

    def __post_init__(self) -> None:
        checks.positive_range(self, "min_gamma", "max_gamma")
        checks.fraction(self, "probability")

    def draw(self, random: Random, *values: np.ndarray) -> Tone | None:
        random = random.chance(self.probability)
        ratios = (self.max_gamma / self.min_gamma) ** random.fractions(1)
        return _tone(random, power=self.min_gamma * ratios)


@dataclass(frozen=True)
class RandomBlurVolume(ImageFilter):
    min_sigma: float = 0.0
    max_sigma: float = 1.5
    probability: float = 1.0

    also_reads = ("voxel_size",)
    is_random = True

    def __post_init__(self) -> None:
        checks.within(self, 0, 32, "min_sigma", "max_sigma")
        checks.ordered(self, "min_sigma", "max_sigma")
        checks.fraction(self, "probability")

    def filter(self, images: Array, random: Random, *values: np.ndarray) -> Array:
        blurs = random.random() < self.probability
        sigmas = blurs * random.uniform(self.min_sigma, self.max_sigma)
        return volume_filters.blur(images, sigmas[:, None] / anisotropy_of(values[0]))


@dataclass(frozen=True)
class RandomMissingSlicesVolume(ImageFilter):
    slice_probability: float = 0.05
    value: float = 0.0

    is_random = True

    def __post_init__(self) -> None:
        checks.fraction(self, "slice_probability")
        if not math.isfinite(self.value):
            raise checks.wrong(self, "value", "give a finite number")

    def filter(self, images: Array, random: Random, *values: np.ndarray) -> Array:
        drawn = random.fractions(images.shape[3])
        fills = np.where(drawn < self.slice_probability, self.value, np.nan)
        volume_filters.blank_slices(images, fills.astype(np.float32))
        return images
