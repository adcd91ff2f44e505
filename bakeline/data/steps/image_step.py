"""What the steps for 2D images have in common."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from bakeline.data.core import keys
from bakeline.data.core.column import Column
from bakeline.data.core.specs import STRING, Spec, Specs, StaticShape
from bakeline.data.core.step import Step
from bakeline.data.core.value_ranges import KEEP_16_BITS, Range
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import batch_pixels, range_checks
from bakeline.data.steps.image_batch import MASKS, ImageBatch
from bakeline.errors import ConfigError
from bakeline.kernels.runtime.streams import StreamContext

Size = StaticShape  # a height and a width


class ImageStep(Step):
    """Changes each example by itself. `apply` does so for a whole batch, without its pixels."""

    changes_size = False
    gives_floats = True  # or else the image keeps its dtype

    def has_batch_form(self, specs: Specs) -> bool:
        """If not, the batch engine runs its graph form, through the fallback."""
        return True

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        """It must take from draws the same number of times for any batch."""
        raise NotImplementedError

    def new_size(self, size: Size) -> Size:
        """For a step that changes_size: the result's, where that is known."""
        return None, None

    def specs(self, specs: Specs) -> Specs:
        image = image_of(specs)
        if self.batch_only_parts():
            batch_pixels.require_accepted(specs)
        if self.moves_pixels or self.changes_size:
            _check_grids(specs)
        size = self.new_size(image.shape[:2]) if self.changes_size else None
        return with_image(specs, size, np.float32 if self.gives_floats else None)

    def problems(self, specs: Specs) -> Iterator[str]:
        if self.moves_pixels or self.changes_size:
            yield from range_checks.fractions(specs, self.name)


class ColorStep(ImageStep):
    """Changes the image's values, and nothing else."""

    clips = True  # its results to 0-255, so that it needs such values

    def specs(self, specs: Specs) -> Specs:
        specs = super().specs(specs)
        if self.clips and (given := specs[F.image].range) and given.has_16_bits:
            stored = Range(0, 65535, KEEP_16_BITS)
            raise ConfigError(f"{self.name} clips at 255, but {stored}. {stored.cure(255)}")
        return changed(specs, F.image, changed_by=self.name)

    def problems(self, specs: Specs) -> Iterator[str]:
        yield from super().problems(specs)
        if self.clips:
            claim = f"{self.name} clips at 255 and at 0"
            yield from range_checks.white(specs[F.image].range, 255, claim)


class PaddingStep(ImageStep):
    """Shows pad_color where the image does not reach."""

    pad_color: tuple[float, ...]

    moves_pixels = changes_size = True

    def specs(self, specs: Specs) -> Specs:
        check_channels(specs, "pad_color", len(self.pad_color))
        return super().specs(specs)

    def problems(self, specs: Specs) -> Iterator[str]:
        yield from super().problems(specs)
        setting = f"The pad_color of {self.name}"
        yield from range_checks.color(specs[F.image].range, setting, self.pad_color)


class MixingStep(ImageStep):
    """Makes one example of `copies`: itself and others. It has `mix` in place of `apply`."""

    probability: float

    copies: ClassVar[int]
    is_random = moves_pixels = True

    def specs(self, specs: Specs) -> Specs:
        image, others = image_of(specs), keys.of_kind(specs, keys.Kind.LAYER)
        others += specs.keys() & {F.multiclass_scores}
        others += [k for k in batch_pixels.MAPS if k in specs and specs[k].dtype != np.uint8]
        if others or image.shape[2] != 3:
            found = f'has "{others[0]}"' if others else f"has the image {image}"
            raise ConfigError(
                f"{self.name} mixes RGB images and their objects or labels. The example {found}."
            )
        return super().specs(specs)

    def mix(
        self,
        parts: ImageBatch,
        chosen: np.ndarray,
        draws: BatchDraws,
        specs: Specs,
        stream: StreamContext,
    ) -> dict[str, Column]:
        """parts has each example and then its others, which count only where bool [B] chosen."""
        raise NotImplementedError


class CheckRows(ImageStep):
    """Comes before a MixingStep, so that an odd record is mended, or named, as itself."""

    gives_floats = False

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        batch.require_rows(F.groundtruth_classes, MASKS)


def image_of(specs: Specs) -> Spec:
    """Raises ConfigError, unless the example has one decoded image."""
    image = specs.get(F.image)
    if image is None or image.dtype == STRING or image.rank not in (3, None):
        raise ConfigError(
            f"Augmentations need one decoded image, [height, width, channels], but the example "
            f"has {image or 'none'}. Volumes have steps of their own; for sequences, use "
            "data_augmentation_options, which come after the cut into frames."
        )
    return image if image.rank else image.but(shape=[None] * 3)


def check_channels(specs: Specs, setting: str, values: int) -> None:
    if values > (channels := image_of(specs).shape[2] or values):
        raise ConfigError(
            f"{setting} has {values} values, but the image has {channels} channel(s)."
        )


def changed(specs: Specs, key: str, **changes: Any) -> Specs:
    return {**specs, key: specs[key].but(**changes)}


def with_image(specs: Specs, size: Size | None = None, dtype: Any = None) -> Specs:
    """The specs after a step that may drop boxes, and gives the image this size or dtype."""
    result = dict(specs)
    if dtype is not None:
        result[F.image] = image_of(specs).but(dtype=dtype)
    for key in keys.of_kind(specs, *keys.PER_BOX_KINDS, *keys.GRIDS):
        shape, kind = list(result[key].shape), keys.KINDS[key]
        if size and shape and (grid := keys.GRIDS.get(kind)):
            shape[grid.axis : grid.axis + 2] = size
        if shape:
            shape[0] = None if kind in keys.PER_BOX_KINDS else shape[0]
            result[key] = result[key].but(shape=shape)
    return result


def _check_grids(specs: Specs) -> None:
    for key in keys.of_kind(specs, *keys.GRIDS):
        is_stack = keys.GRIDS[keys.KINDS[key]].axis
        if specs[key].rank not in (3, None, 3 if is_stack else 2):
            raise ConfigError(
                f'"{key}" is {specs[key].shape}, so it cannot follow the image. Store it as '
                f"{'[N, height, width]' if is_stack else '[height, width, channels]'}."
            )
