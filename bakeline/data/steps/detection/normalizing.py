"""What a detection model's `preprocess` does to pixels, without the model.

A normalisation maps values from 0 to 255 to the units that a network was trained in. Each is affine
and works pixel by pixel, so it commutes with scaling.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bakeline.data.core.specs import Spec
from bakeline.data.core.value_ranges import DECODING, Range
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import range_checks
from bakeline.data.steps.detection.resizers import Resizer
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.errors import ConfigError
from bakeline.kernels.images import render_ops


@dataclass(frozen=True)
class Standardize:
    """(x - means) / stds, with one of each for every channel. Empty means 0, or 1."""

    means: tuple[float, ...] = ()
    stds: tuple[float, ...] = ()
    gives: tuple[float, float] | None = None  # the range of a network's own, fixed normalisation
    is_for_rgb: bool = False  # it leaves any other image as it is

    def __post_init__(self) -> None:
        if not all(self.stds):
            raise ConfigError(f"channel_stds is {list(self.stds)}; none may be 0.")

    def applies_to(self, channels: int | None) -> bool:
        """Raises ConfigError if it should, but has other channels."""
        if self.is_for_rgb:
            return channels == 3
        for name, values in (("channel_means", self.means), ("channel_stds", self.stds)):
            if channels not in (1, None) and len(values) not in (0, 1, channels):
                raise ConfigError(
                    f"{name} has {len(values)} values for an image of {channels} channels."
                )
        return True

    def op(self, count: int) -> render_ops.Op:
        scale = 1 / np.array(self.stds or 1)
        return render_ops.affine(count, scale, -scale * np.array(self.means or 0))


@dataclass(frozen=True)
class ReverseChannels:
    def op(self, count: int) -> render_ops.Op:
        return render_ops.reverse_channels(count)


Normalization = Standardize | ReverseChannels

UNIT_RANGE = Standardize((127.5,), (127.5,), (-1, 1))
IMAGENET_MEANS = Standardize((123.68, 116.779, 103.939), (), (-124, 152), is_for_rgb=True)
IMAGENET_STANDARD = Standardize(
    tuple(255 * mean for mean in (0.485, 0.456, 0.406)),
    tuple(255 * std for std in (0.229, 0.224, 0.225)),
    (-2.2, 2.7),
    is_for_rgb=True,
)


@dataclass(frozen=True)
class Preprocess:
    """Resizes and normalises, as a model's `preprocess` method does."""

    resizer: Resizer
    normalizations: tuple[Normalization, ...] = ()
    normalize_padding: bool = True  # SSD pads in normalised units; the others pad raw pixels

    def apply(self, batch: ImageBatch) -> None:
        self.resizer.scale_batch(batch)
        batch.columns[F.true_image_shape] = batch.shapes()
        if self.normalize_padding:
            self.resizer.pad_batch(batch)
        for normalization in self.normalizations:
            batch.recolor(normalization.op(len(batch)))
        if not self.normalize_padding:
            self.resizer.pad_batch(batch)

    def problems(self, image: Spec) -> Iterator[str]:
        given = values = image.range
        is_gray = self.normalize_padding and self.resizer.convert_to_grayscale
        for each in self.normalizations:
            if not (
                isinstance(each, Standardize) and each.applies_to(1 if is_gray else image.shape[2])
            ):
                continue
            if each.gives:
                cure = "Remove that step, or pass a model with a preprocess method."
                claim = "The model normalises values from 0 to 255"
                yield from range_checks.white(values, 255, claim, cure)
                values = Range(*each.gives, "the model's normalisation")
            elif each.means or each.stds:
                if values and values.source != DECODING:
                    yield from range_checks.means(
                        values, "the model's feature_extractor", each.means
                    )
                values = None  # the config's own units
        padded = given if self.normalize_padding else values
        yield from range_checks.color(padded, "per_channel_pad_value", self.resizer.pad_value)
