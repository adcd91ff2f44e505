"""Kernel steps that turn an image and its alpha into matting data without colour fringes.

`image`, `foreground` and `background` share one unit, from 0 to the white level. `alpha` is from 0
to 1, or over the whole range of uint8 or uint16.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bakeline import kernels
from bakeline.data.codecs.images import DEFAULT_OPTIONS, ImageOptions
from bakeline.data.core.kernel_step import KernelStep, Workspace
from bakeline.data.core.keys import ALPHA, BACKGROUND, FOREGROUND
from bakeline.data.core.specs import Spec, Specs
from bakeline.data.core.value_ranges import Range
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import checks, range_checks
from bakeline.data.steps.image.backgrounds import Backgrounds
from bakeline.data.steps.image_step import changed
from bakeline.data.storage.framing import MAX_RECORD_BYTES
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.matting.fractions import to_fractions
from bakeline.kernels.runtime.arrays import Array, module_of

_WHITES = {np.dtype(np.uint8): 255.0, np.dtype(np.uint16): 65535.0}
_OVERSHOOT = 0.5  # bicubic resizing stays within this fraction of the range; it is clipped
_IMAGE_CURE = "Set white_level, or put normalize_image after the matting steps."


class MattingStep(KernelStep):
    white_level: float | None

    on_graph = True

    def problems(self, specs: Specs) -> Iterator[str]:
        if levels := self._levels(specs):
            cure = "Set its white_level, or normalise after the matting steps."
            yield from range_checks.white(specs[F.image].range, levels.high, self._claim, cure)

    @property
    def _claim(self) -> str:
        return f"{self.name} takes {self.white_level or 255:g} for white"

    def _levels(self, specs: Specs) -> Range | None:
        """None for 16 bits: the steps go by the dtype, and refuse values far above their white."""
        image = specs[F.image].range
        is_deep = image and image.loose and not image.centered
        return None if is_deep else Range(0, self.white_level or 255, self.name)

    def _colors(self, specs: Specs) -> Spec:
        image = specs[F.image]
        if image.dtype.kind not in "iuf" or not image.fits([None, None, 3]):
            raise ConfigError(
                f"Matting needs a colour image, [height, width, 3], but the example has {image}."
            )
        size = image.shape[:2] or (None, None)
        return Spec([*size, 3], np.float32, self._levels(specs) or image.range)


@dataclass(frozen=True)
class EstimateForeground(MattingStep):
    regularization: float = 1e-5
    n_small_iterations: int = 10
    n_big_iterations: int = 2
    small_size: int = 32
    return_background: bool = False
    white_level: float | None = None

    def __post_init__(self) -> None:
        checks.within(self, 1e-12, 1e12, "regularization")
        checks.within(self, 1, 10_000, "n_small_iterations", "n_big_iterations")
        if self.white_level is not None:
            checks.positive(self, "white_level")

    def reads(self, specs: Specs) -> Sequence[str]:
        return F.image, ALPHA

    def specs(self, specs: Specs) -> Specs:
        return changed(super().specs(specs), F.image, changed_by="")

    def writes(self, specs: Specs) -> Specs:
        written = (FOREGROUND, BACKGROUND) if self.return_background else (FOREGROUND,)
        return dict.fromkeys(written, self._colors(specs))

    def run(self, work: Workspace) -> Mapping[str, Array]:
        white, known = _white(work, self.white_level), work.specs[F.image].range
        is_sure = self.white_level or (known and not known.loose and known.fits(white))
        layers = kernels.estimate_foreground(
            _fractions(work, F.image, white, is_guess=not is_sure),
            _alpha(work),
            self.regularization,
            self.n_small_iterations,
            self.n_big_iterations,
            self.small_size,
            return_background=self.return_background,
        )
        layers = layers if self.return_background else [layers]
        for layer in layers:
            layer *= white
        return dict(zip((FOREGROUND, BACKGROUND), layers, strict=False))


@dataclass(frozen=True)
class CompositeBackground(MattingStep):
    input_path: tuple[str, ...] = ()
    color: tuple[float, ...] = ()
    return_background: bool = False
    white_level: float | None = None
    index_dir: str | None = None
    max_record_bytes: int = MAX_RECORD_BYTES  # this and options are the reader's
    options: ImageOptions = DEFAULT_OPTIONS

    def __post_init__(self) -> None:
        if bool(self.input_path) == bool(self.color):
            raise ConfigError("give either input_path or color, as in color: [0, 177, 64].")
        if self.color and (len(self.color) != 3 or not all(0 <= c < np.inf for c in self.color)):
            raise checks.wrong(self, "color", "give red, green and blue, none negative")
        if self.white_level is not None:
            checks.positive(self, "white_level")
        if self.input_path:
            _ = self._backgrounds  # so that a wrong path fails while building

    @functools.cached_property
    def _backgrounds(self) -> Backgrounds:
        return Backgrounds(self.input_path, self.index_dir, self.max_record_bytes, self.options)

    def reads(self, specs: Specs) -> Sequence[str]:
        return F.image, ALPHA, *(key for key in (FOREGROUND, BACKGROUND) if key in specs)

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return bool(self.input_path)

    @property
    def decodes_jpegs(self) -> bool:
        return bool(self.input_path)

    def problems(self, specs: Specs) -> Iterator[str]:
        yield from super().problems(specs)
        if FOREGROUND in specs and (earlier := specs[F.image].changed_by):
            yield (
                f"{earlier} would have no effect, since {self.name} builds the image anew from the "
                f"foreground. Put it before estimate_foreground, or after {self.name}."
            )
        if levels := self._levels(specs):
            if (
                FOREGROUND in specs
                and (estimated := specs[FOREGROUND].range)
                and not estimated.loose
            ):
                cure = "Give both one white_level."
                yield from range_checks.white(estimated, levels.high, self._claim, cure)
            yield from range_checks.color(levels, f"The color of {self.name}", self.color)

    def writes(self, specs: Specs) -> Specs:
        written = [F.image]
        if FOREGROUND not in specs:
            written.append(FOREGROUND)
        if self.return_background or BACKGROUND in specs:
            written.append(BACKGROUND)
        return dict.fromkeys(written, self._colors(specs))

    def run(self, work: Workspace) -> Mapping[str, Array]:
        white, alpha = _white(work, self.white_level), _alpha(work)[..., None]
        results: dict[str, Array] = {}
        if FOREGROUND in work:
            foreground = _stored_foreground(work, white)
        else:
            results.update(EstimateForeground(white_level=self.white_level).run(work))
            foreground = results[FOREGROUND]
        background = self._background(work, white)
        results[F.image] = image = foreground * alpha
        image += background * (1 - alpha)
        if self.return_background or BACKGROUND in work:
            results[BACKGROUND] = module_of(image).broadcast_to(background, image.shape).copy()
        return results

    def _background(self, work: Workspace, white: float) -> Array:
        """Float32, of the image's shape or [3], on the device, in the image's units."""
        if self.color:
            if max(self.color) > white:
                raise checks.wrong(self, "color", f"give none above the white level, {white:g}")
            return work.upload(np.array(self.color, np.float32))
        shape = work[F.image].shape
        groups = self._backgrounds.draw(work, *shape[-3:-1])
        if len(groups) == 1:
            return _in_units(groups[0][1], white).reshape(shape)
        colors = module_of(groups[0][1]).empty(shape, np.float32)
        for places, stack in groups:
            colors[places] = _in_units(stack, white)
        return colors


def _white(work: Workspace, white_level: float | None) -> float:
    return white_level or _WHITES.get(work[F.image].dtype, 255.0)


def _alpha(work: Workspace) -> Array:
    """Float32 [..., H, W] on the device, from 0 to 1."""
    size, shape = work.shapes(F.image)[0][:2], work.shapes(ALPHA)[0]
    if shape not in (size, (*size, 1)):
        raise DataError(f"alpha is {list(shape)}, but must be {list(size)}, as the image is.")
    alpha = _fractions(work, ALPHA, _WHITES.get(work[ALPHA].dtype, 1.0))
    return alpha.reshape(*work.batch_shape, *size)


def _stored_foreground(work: Workspace, white: float) -> Array:
    shape, wanted = work.shapes(FOREGROUND)[0], work.shapes(F.image)[0]
    if shape != wanted:
        raise DataError(f"foreground is {list(shape)}, but the image {list(wanted)}.")
    return _in_units(work.on_device(FOREGROUND), white)


def _in_units(colors: Array, white: float) -> Array:
    """Integers go from their own range to the image's. Floats are in it already."""
    return _scaled(colors, white / _WHITES.get(colors.dtype, white))


def _scaled(values: Array, factor: float) -> Array:
    """Float32. It may be values itself."""
    if factor == 1:
        return values.astype(np.float32, copy=False)
    return module_of(values).multiply(values, np.float32(factor), dtype=np.float32)


def _fractions(work: Workspace, key: str, white: float, *, is_guess: bool = False) -> Array:
    """A key's values over white, as float32 on the device. Those far out of range are an error."""
    values = work.on_device(key)
    if _WHITES.get(values.dtype) == white or not values.size:
        return _scaled(values, 1 / white)
    fractions, ranges = to_fractions(values.reshape(*work.batch_shape or [1], -1), white)
    for low, high in ranges:
        if not (low >= -_OVERSHOOT * white and high <= (1 + _OVERSHOOT) * white):  # or NaN
            cure = "Store it as uint8, or scale it." if key == ALPHA else _IMAGE_CURE
            raise DataError(f"{key} is from {low:g} to {high:g}, not from 0 to {white:g}. {cure}")
        if is_guess and (0 < high <= 1 or low < -_OVERSHOOT * high):
            raise DataError(f"{key} looks normalised, from {low:g} to {high:g}. {_IMAGE_CURE}")
    return fractions.reshape(values.shape)
