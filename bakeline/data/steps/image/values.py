"""Steps that change the values in all of the image's channels. Results are float32."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bakeline.data.core.specs import Specs
from bakeline.data.core.value_ranges import KEEP_16_BITS, OTHER_UNITS, Range
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import checks, range_checks
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.steps.image_step import ColorStep, ImageStep, changed, image_of
from bakeline.kernels.images import render_ops


@dataclass(frozen=True)
class NormalizeImage(ImageStep):
    original_minval: float = 0.0
    original_maxval: float = 0.0
    target_minval: float = 0.0
    target_maxval: float = 1.0

    on_graph = True

    def __post_init__(self) -> None:
        if self.original_minval == self.original_maxval:
            cure = "give a value other than original_minval, such as 255"
            raise checks.wrong(self, "original_maxval", cure)

    def specs(self, specs: Specs) -> Specs:
        given, ends = image_of(specs).range, [self.target_minval, self.target_maxval]
        if given and not (given.loose or self._is_wrong_for(given)):
            ends = [
                (end - self.original_minval) * self.factor + ends[0]
                for end in (given.low, given.high)
            ]
        return changed(super().specs(specs), F.image, range=Range(min(ends), max(ends), self.name))

    def problems(self, specs: Specs) -> Iterator[str]:
        if (given := specs[F.image].range) and self._is_wrong_for(given):
            yield (
                f"{self.name} takes values from {self.original_minval:g} to "
                f"{self.original_maxval:g}, but {given}. Correct its original_minval and "
                "original_maxval, or remove it."
            )

    def _is_wrong_for(self, given: Range) -> bool:
        if given.loose:
            return given.source == KEEP_16_BITS and self.original_maxval <= 255
        width = abs(self.original_maxval - self.original_minval)
        return not given.width / OTHER_UNITS < width < given.width * OTHER_UNITS

    @property
    def factor(self) -> float:
        old_range = self.original_maxval - self.original_minval
        return (self.target_maxval - self.target_minval) / old_range

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        offset = self.target_minval - self.original_minval * self.factor
        batch.recolor(render_ops.affine(len(batch), self.factor, offset))


@dataclass(frozen=True)
class SubtractChannelMean(ImageStep):
    means: tuple[float, ...] = ()

    on_graph = True

    def __post_init__(self) -> None:
        if not self.means:
            raise checks.wrong(self, "means", "give one for each channel")

    def specs(self, specs: Specs) -> Specs:
        *size, channels = (image := image_of(specs)).shape
        if channels not in (None, len(self.means)):
            raise checks.wrong(self, "means", f"give one for each of the {channels} channels")
        after = range_checks.less_means(image.range, self.name, self.means)
        return changed(super().specs(specs), F.image, shape=[*size, len(self.means)], range=after)

    def problems(self, specs: Specs) -> Iterator[str]:
        return range_checks.means(specs[F.image].range, self.name, self.means)

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        batch.recolor(render_ops.affine(len(batch), 1, [-mean for mean in self.means]))


@dataclass(frozen=True)
class RandomPixelValueScale(ColorStep):
    minval: float = 0.9
    maxval: float = 1.1

    on_graph = is_random = True

    def __post_init__(self) -> None:
        checks.not_negative_range(self, "minval", "maxval")

    def has_batch_form(self, specs: Specs) -> bool:
        return False


@dataclass(frozen=True)
class RandomBlackPatches(ColorStep):
    max_black_patches: int = 10
    probability: float = 0.5
    size_to_image_ratio: float = 0.1

    on_graph = is_random = covers_pixels = True
    clips = False

    def __post_init__(self) -> None:
        checks.not_negative(self, "max_black_patches")
        checks.fraction(self, "probability", "size_to_image_ratio")

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        drawn = draws.table(3 * self.max_black_patches).reshape(len(batch), -1, 3)
        ratio, sizes = np.float32(self.size_to_image_ratio), batch.sizes[:, None].astype(np.float32)
        corners = (drawn[..., :2] * (1 - ratio) * sizes).astype(np.int64)
        sides = (sizes.min(axis=2, keepdims=True) * ratio).astype(np.int64)
        sides = sides * (drawn[..., 2:] < self.probability)
        batch.recolor(render_ops.patches(batch.sizes, np.dstack([corners, corners + sides])))


@dataclass(frozen=True)
class RandomPatchGaussian(ColorStep):
    """The augmentation of Lopes et al. 2019, "Patch Gaussian"."""

    random_coef: float = 0.0
    min_patch_size: int = 1
    max_patch_size: int = 250
    min_gaussian_stddev: float = 0.0
    max_gaussian_stddev: float = 1.0

    on_graph = is_random = True

    def __post_init__(self) -> None:
        checks.fraction(self, "random_coef")
        checks.not_negative_range(self, "min_patch_size", "max_patch_size")
        checks.not_negative_range(self, "min_gaussian_stddev", "max_gaussian_stddev")

    def has_batch_form(self, specs: Specs) -> bool:
        return False
