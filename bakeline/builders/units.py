"""Follows the ranges and units of values through a plan, to find steps that get the wrong ones.

No pixel is looked at. A range is that from black to white, and what is unknown is never reported.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from bakeline.builders import plan_steps
from bakeline.data.layouts.declared import DeclaredLayout
from bakeline.data.layouts.tensor import TensorLayout
from bakeline.data.layouts.volume import VolumeLayout
from bakeline.data.layouts.volume_files import VolumeFiles
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection import normalizing, resizers
from bakeline.data.steps.detection.transform import Transform
from bakeline.data.steps.image import boxes, colors, matting, pads, values
from bakeline.data.steps.output import Output
from bakeline.data.steps.volume import intensity
from bakeline.data.steps.volume.targets import Target
from bakeline.data.steps.volume.volume_pass import VolumeStep
from bakeline.data.tf.steps.fast_path import FastTransform
from bakeline.errors import ConfigError

_NEED_FRACTIONS = (
    *plan_steps.MOVES,
    *plan_steps.RESIZES,
    boxes.RandomJitterBoxes,
    boxes.ScaleBoxesToPixelCoordinates,
)
_FOR_RGB_ONLY = (normalizing.subtract_imagenet_means, normalizing.standardize_as_imagenet)

_RECORDS, _16_BITS, _SCALING = "decoding", "keep_16_bits", "the scaling of integer volumes"
_OTHER_UNITS = 100  # a range this many times wider than another is in other units
_STANDARD = 3  # standardised values mostly lie within this many deviations


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    source: str  # the step or the setting that gave it
    loose: bool = False  # the data may fill only a small part of it, as 12 bits do of 16
    centered: bool = False  # its mean has been subtracted

    @property
    def width(self) -> float:
        return self.high - self.low

    def fits(self, white: float) -> bool:
        """Whether most of it lies from 0 to white, and takes a fair part of that."""
        inside = min(self.high, white) - max(self.low, 0)
        return not self.centered and inside >= max(0.8 * self.width, white / 8)

    def suits(self, color: Sequence[float]) -> bool:
        """Whether a colour lies in the range, and is no fraction where the range counts levels."""
        slack = 0.1 * self.width
        is_fraction = max(color) <= 1 and any(0 < value < 1 for value in color)
        return all(
            value == 0 or self.low - slack <= value <= self.high + slack for value in color
        ) and not (is_fraction and self.width > _OTHER_UNITS and not self.centered)

    def __str__(self) -> str:
        span = f"from {self.low:.5g} to {self.high:.5g}"
        return f"{self.source} gives values {'around 0' if self.centered else span}"

    def cure(self, white: float) -> str:
        """For a step that needs values from 0 to white."""
        if self.source not in (_RECORDS, _16_BITS):
            return f"Put it before {self.source}."
        fields = f"original_maxval: {self.high:g} target_maxval: {white:g}"
        return f"Put this before it: step {{ normalize_image {{ {fields} }} }}"


_NORMALIZED: dict[normalizing.Normalization, Range] = {
    normalizing.to_unit_range: Range(-1, 1, "the model's normalisation"),
    normalizing.subtract_imagenet_means: Range(-124, 152, "the model's normalisation"),
    normalizing.standardize_as_imagenet: Range(-2.2, 2.7, "the model's normalisation"),
}


def problems(layout: Any, steps: Sequence[Any]) -> list[str]:
    """A message for each of the unfused steps that is given the wrong values.

    Raises:
        ConfigError: a step would clip what keep_16_bits keeps.
    """
    tracker = _Tracker(layout)
    for step in steps:
        tracker.follow(step)
    return tracker.problems


class _Tracker:
    def __init__(self, layout: Any) -> None:
        self.problems: list[str] = []
        dtype, source = _stored_image(layout)
        self.image = None  # a Range, if known
        if dtype in (tf.uint8, tf.uint16):
            self.image = Range(0, dtype.max, source, loose=dtype == tf.uint16)
        self.stored_dtype = dtype  # None once a volume step has made it float32
        self.sampled = None  # the Range that a volume's values really fill, until it is normalised
        if ends := getattr(layout, "image_range", None):
            white = dtype.max if dtype and dtype.is_integer else 1
            self.sampled = Range(ends[0] / white, ends[1] / white, "a sample of the volumes")
        self.has_16_bits = source == _16_BITS  # until normalize_image
        self.is_rgb = not getattr(layout, "additional_channels", 0)
        self.foreground: Range | None = None  # that of an estimated one
        self.in_pixels = self.is_softmax = False

    def follow(self, step: Any) -> None:
        name = plan_steps.name_of(step)
        self._labels(step, name)
        if not isinstance(step, VolumeStep | Target):
            self.sampled = None
        if isinstance(step, plan_steps.CLIP_AT_255):
            self._clip(name)
        elif isinstance(step, values.NormalizeImage):
            self._normalize(step, name)
        elif isinstance(step, values.SubtractChannelMean):
            self._subtract(step.means, name)
        elif isinstance(step, Output):
            if self.image and max(step.stddev) > 2 * self.image.width:
                self._wrong_amount("The stddev of output", max(step.stddev), self.image)
            self._subtract(step.mean, name)
            if step.image_dtype == "UINT8":
                self._need(255, "output has image_dtype: UINT8", "Give a float type.")
        elif isinstance(step, colors.RGBtoGray):
            self.is_rgb = False
        elif isinstance(step, plan_steps.PADS_WITH_COLOR):
            self._color(f"The pad_color of {name}", step.pad_color)
        elif isinstance(step, pads.SSDRandomCropPad):
            for operation in step.operations:
                color = [operation.get(f"pad_color_{channel}", 0) for channel in "rgb"]
                self._color(f"A pad colour of {name}", color)
        elif isinstance(step, matting.EstimateForeground | matting.CompositeBackground):
            self._matting(step, name)
        elif isinstance(step, VolumeStep) and not step.exact:
            self._volume(step, name)
        elif isinstance(step, FastTransform) and step.transform.retain_original_image:
            cure = "Unset it, or make that step one of the data_augmentation_options."
            self._need(255, "retain_original_images keeps the image as uint8", cure)
        elif isinstance(step, Transform):
            self._model(step)

    def _need(self, white: float, claim: str, cure: str = "") -> None:
        if self.image and not self.image.fits(white):
            self.problems.append(f"{claim}, but {self.image}. {cure or self.image.cure(white)}")

    def _color(self, setting: str, color: Sequence[float]) -> None:
        if self.image and color and not self.image.suits(color):
            shown = ", ".join(f"{value:g}" for value in color)
            self.problems.append(f"{setting} is [{shown}], but {self.image}. Use those units.")

    def _labels(self, step: Any, name: str) -> None:
        if self.in_pixels and isinstance(step, Output):
            raise ConfigError(
                "Remove scale_boxes_to_pixel_coordinates, and set the output's pixel_boxes."
            )
        if self.in_pixels and isinstance(step, _NEED_FRACTIONS):
            self.problems.append(
                f"{name} needs boxes and keypoints as fractions of the image, but "
                "scale_boxes_to_pixel_coordinates gives pixels. Put that step last, and only once."
            )
        self.in_pixels |= isinstance(step, boxes.ScaleBoxesToPixelCoordinates)
        if isinstance(step, boxes.ConvertClassLogitsToSoftmax):
            if self.is_softmax:
                self.problems.append(f"{name} needs logits, but gets its own results. Keep one.")
            self.is_softmax = True

    def _clip(self, name: str) -> None:
        if self.has_16_bits:
            stored = Range(0, tf.uint16.max, _16_BITS)
            raise ConfigError(f"{name} clips at 255, but {stored}. {stored.cure(255)}")
        self._need(255, f"{name} clips at 255 and at 0")

    def _normalize(self, step: values.NormalizeImage, name: str) -> None:
        image, low, high = self.image, step.original_minval, step.original_maxval
        ends = (step.target_minval, step.target_maxval)
        if not image:
            wrong = False
        elif image.loose:
            wrong = image.source == _16_BITS and high <= 255
        else:
            wrong = not image.width / _OTHER_UNITS < abs(high - low) < image.width * _OTHER_UNITS
        if wrong:
            self.problems.append(
                f"{name} takes values from {low:g} to {high:g}, but {image}. Correct its "
                "original_minval and original_maxval, or remove it."
            )
        elif image and not image.loose:
            gain = (ends[1] - ends[0]) / (high - low)
            ends = ((image.low - low) * gain + ends[0], (image.high - low) * gain + ends[0])
        self.image, self.has_16_bits = Range(min(ends), max(ends), name), False

    def _subtract(self, means: Sequence[float], name: str) -> None:
        if not any(means):
            return
        if self.image and self.image.centered:
            self.problems.append(f"{name} subtracts means, but {self.image} already. Keep one.")
        else:
            self._color(f"What {name} subtracts", means)
        image, mean = self.image or Range(-math.inf, math.inf, name, True), sum(means) / len(means)
        self.image = Range(image.low - mean, image.high - mean, name, image.loose, centered=True)

    def _matting(self, step: Any, name: str) -> None:
        if self.image and self.image.loose and not self.image.centered:
            return  # the steps go by the dtype, and refuse values far above their white
        white = step.white_level or 255
        claim = f"{name} takes {white:g} for white"
        self._need(white, claim, "Set its white_level, or normalise after the matting steps.")
        if isinstance(step, matting.EstimateForeground):
            self.foreground = Range(0, white, name)
            return
        if self.foreground and not self.foreground.fits(white):
            self.problems.append(f"{claim}, but {self.foreground}. Give both one white_level.")
        self.image = Range(0, white, name)
        self._color(f"The color of {name}", step.color)

    def _volume(self, step: Any, name: str) -> None:
        if self.stored_dtype is not None and self.stored_dtype.is_integer:
            self.image = Range(0, 1, _SCALING, loose=self.stored_dtype != tf.uint8)
        self.stored_dtype, image = None, self.image
        if isinstance(step, intensity.NormalizeVolume):
            self._standardize(step, name)
        self._erases(step, name)
        if not image:
            return
        if getattr(step, "clip", False):
            self._need(1, f"{name} clips to 0-1", f"Put it before {image.source}, or unset clip.")
        for field in ("max_delta", "max_stddev"):
            if (amount := getattr(step, field, 0)) > image.width:
                self._wrong_amount(f"The {field} of {name}", amount, image)
        if isinstance(step, intensity.RandomInvertVolume):
            white = 0 if image.centered else image.low + image.high
            error = step.white - white
            if (error if image.loose and step.white else abs(error)) > 0.1 * image.width:
                self.problems.append(
                    f"{name} takes {step.white:g} for white, but {image}. Set white: {white:g}."
                )

    def _erases(self, step: Any, name: str) -> None:
        if not (sampled := self.sampled):
            return
        clips = getattr(step, "clip", False)
        amount = getattr(step, "max_stddev", getattr(step, "max_delta", 0) * clips)
        if sampled.width < amount <= 1:
            harm = f"changes values by {amount:g}"
        elif clips and not self.image and max(sampled.high - 1, -sampled.low) > sampled.width / 2:
            harm = "clips to 0-1"
        else:
            return
        self.problems.append(
            f"{name} {harm}, but {sampled}, so it would erase the image. Put "
            "normalize_volume { percentiles: [1, 99.8] } before it."
        )

    def _standardize(self, step: intensity.NormalizeVolume, name: str) -> None:
        image, standard = self.image, Range(-_STANDARD, _STANDARD, name, centered=True)
        self.sampled = None
        if step.percentiles:
            self.image = Range(0, 1, name)
            return
        if not step.mean:
            self.image = standard
            return
        mean, stddev = max(step.mean), max(step.stddev)
        if image and not image.suits(step.mean):
            self._wrong_amount(f"The mean of {name}", mean, image)
        elif image and stddev > 2 * image.width:
            self._wrong_amount(f"The stddev of {name}", stddev, image)
        if mean >= stddev:  # with less, the step is more likely meant to stretch a window
            self.image = standard
        elif image and not image.loose:
            low, high = ((end - mean) / stddev for end in (image.low, image.high))
            self.image = replace(image, low=low, high=high, source=name)
        else:
            self.image = None

    def _wrong_amount(self, setting: str, amount: float, image: Range) -> None:
        self.problems.append(f"{setting} is {amount:g}, but {image}. Use those units.")

    def _model(self, transform: Transform) -> None:
        resizer, preprocess = transform.resizer, transform.preprocess
        if self.in_pixels and type(resizer) is not resizers.Resizer:
            self.problems.append(
                "The image_resizer needs boxes and keypoints as fractions of the image, but "
                "scale_boxes_to_pixel_coordinates gives pixels. Remove that step, and scale the "
                "batch's boxes by the size of its images."
            )
        if not isinstance(preprocess, normalizing.Preprocess):
            return  # a model's own method may take any units
        padded = self.image
        if preprocess.normalize_padding and preprocess.resizer.convert_to_grayscale:
            self.is_rgb = False
        for normalize in preprocess.normalizations:
            if isinstance(normalize, normalizing.Standardize):
                if self.image and self.image.source != _RECORDS:
                    self._subtract(normalize.means, "the model's feature_extractor")
                if normalize.means or normalize.stds:
                    self.image = None  # the config's own units
            elif normalize in _NORMALIZED and (self.is_rgb or normalize not in _FOR_RGB_ONLY):
                cure = "Remove that step, or pass a model with a preprocess method."
                self._need(255, "The model normalises values from 0 to 255", cure)
                self.image = _NORMALIZED[normalize]
        if preprocess.normalize_padding:
            self.image = padded
        if isinstance(resizer, resizers.KeepAspectRatio) and resizer.pad_to_max_dimension:
            self._color("per_channel_pad_value", resizer.per_channel_pad_value)


def _stored_image(layout: Any) -> tuple[tf.DType | None, str]:
    """The dtype of the layout's image, if it has one, and what chose that."""
    if isinstance(layout, VolumeLayout | VolumeFiles):
        return layout.image_dtype, _RECORDS
    if isinstance(layout, TensorLayout):
        return next((spec.dtype for key, spec in layout.specs if key == F.image), None), _RECORDS
    if isinstance(layout, DeclaredLayout):
        feature = next((f for f in layout.features if (f.name or f.key) == F.image), None)
        if feature is None or feature.type != "IMAGE":
            return feature and tf.as_dtype(feature.dtype or feature.stored_as), _RECORDS
    is_deep = hasattr(layout, "decoding") and layout.decoding.keep_16_bits
    return (tf.uint16, _16_BITS) if is_deep else (tf.uint8, _RECORDS)
