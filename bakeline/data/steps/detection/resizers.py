"""The five image resizers. Each scales, then pads, then turns gray, and may skip any of those.

Sampling is TensorFlow 1's: no half-pixel centres and no antialiasing. Sizes are int [B, 2].
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bakeline.data.core.specs import StaticShape
from bakeline.data.steps import checks, image_batch
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.steps.padding import Side
from bakeline.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class Resizer:
    """The identity, and the base of the others."""

    resize_method: str = "BILINEAR"
    convert_to_grayscale: bool = False

    align_corners: ClassVar[bool] = False

    @property
    def static_size(self) -> tuple[Side, Side]:
        """The height and width of every result, or None where they depend on the image."""
        return None, None

    def scaled_sizes(self, sizes: np.ndarray) -> Any:
        """What images of these sizes are scaled to: a pair, or int [B, 2]."""
        return sizes

    def padded_sizes(self, sizes: np.ndarray) -> Any:
        return sizes

    @property
    def has_batch_form(self) -> bool:
        return self.resize_method == "BILINEAR" and not self.convert_to_grayscale

    def scale_batch(self, batch: ImageBatch) -> None:
        batch.resize(self.scaled_sizes(batch.sizes), align_corners=self.align_corners)

    def pad_batch(self, batch: ImageBatch) -> None:
        batch.pad_pixels(self.padded_sizes(batch.sizes), self.pad_value or 0)

    @property
    def pad_value(self) -> tuple[float, ...]:
        """One for each channel. Empty is zeros."""
        return ()

    def check_channels(self, channels: int | None) -> None:
        if self.pad_value and channels not in (len(self.pad_value), None):
            raise ConfigError(
                f"per_channel_pad_value has {len(self.pad_value)} values, but the image has "
                f"{channels} channels. Give one for each."
            )
        if self.convert_to_grayscale and channels not in (3, None):
            raise ConfigError(
                f"convert_to_grayscale needs 3 channels, but the image has {channels}."
            )

    def resized_shape(self, shape: StaticShape) -> StaticShape:
        """Of an image [H, W, channels]."""
        self.check_channels(shape[2])
        size = shape[:2] if type(self) is Resizer else self.static_size
        return *size, 1 if self.convert_to_grayscale else shape[2]

    def for_any_channels(self) -> "Resizer":
        """The same geometry, without the settings that are about colours."""
        return dataclasses.replace(self, convert_to_grayscale=False)


@dataclass(frozen=True, kw_only=True)
class FixedShape(Resizer):
    height: int = 300
    width: int = 300

    def __post_init__(self) -> None:
        _require_positive(height=self.height, width=self.width)
        checks.within_pixels(self, "height", "width")

    @property
    def static_size(self) -> tuple[Side, Side]:
        return self.height, self.width

    def scaled_sizes(self, sizes: np.ndarray) -> Any:
        return self.static_size


@dataclass(frozen=True, kw_only=True)
class KeepAspectRatio(Resizer):
    min_dimension: int = 600
    max_dimension: int = 1024
    pad_to_max_dimension: bool = False
    per_channel_pad_value: tuple[float, ...] = ()  # empty is zeros, for any number of channels

    def __post_init__(self) -> None:
        _require_positive(min_dimension=self.min_dimension)
        side = "max_dimension" if self.pad_to_max_dimension else "min_dimension"
        checks.within_pixels(self, side, side)
        if self.min_dimension > self.max_dimension:
            raise ConfigError(
                f"min_dimension > max_dimension ({self.min_dimension} > {self.max_dimension}); "
                "lower the first or raise the second."
            )

    @property
    def static_size(self) -> tuple[Side, Side]:
        side = self.max_dimension if self.pad_to_max_dimension else None
        return side, side

    def scaled_sizes(self, sizes: np.ndarray) -> Any:
        sides = sizes.astype(np.float32)
        factors = np.minimum(self.min_dimension / sides.min(1), self.max_dimension / sides.max(1))
        return np.maximum(np.rint(factors[:, None] * sides).astype(np.int64), 1)

    def padded_sizes(self, sizes: np.ndarray) -> Any:
        return self.static_size if self.pad_to_max_dimension else sizes

    @property
    def pad_value(self) -> tuple[float, ...]:
        return self.per_channel_pad_value if self.pad_to_max_dimension else ()

    def for_any_channels(self) -> Resizer:
        return dataclasses.replace(self, convert_to_grayscale=False, per_channel_pad_value=())


@dataclass(frozen=True, kw_only=True)
class ConditionalShape(Resizer):
    condition: str = "GREATER"
    size_threshold: int = 300

    align_corners: ClassVar[bool] = True

    def __post_init__(self) -> None:
        _require_positive(size_threshold=self.size_threshold)
        if self.condition not in ("GREATER", "SMALLER"):
            raise ConfigError(f"condition is {self.condition}; give GREATER or SMALLER.")

    def scaled_sizes(self, sizes: np.ndarray) -> Any:
        pick, bound = (np.max, np.minimum) if self.condition == "GREATER" else (np.min, np.maximum)
        side = pick(sizes, axis=1, keepdims=True).astype(np.float32)
        return image_batch.scaled(sizes, bound(side, self.size_threshold) / side)


@dataclass(frozen=True, kw_only=True)
class PadToMultiple(Resizer):
    multiple: int = 1

    def __post_init__(self) -> None:
        _require_positive(multiple=self.multiple)
        checks.within_pixels(self, "multiple", "multiple")

    def padded_sizes(self, sizes: np.ndarray) -> Any:
        return sizes + -sizes % self.multiple


def _require_positive(**fields: int) -> None:
    for name, value in fields.items():
        if value < 1:
            raise ConfigError(f"{name} is {value}; give 1 or more.")
