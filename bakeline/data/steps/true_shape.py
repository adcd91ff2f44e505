"""`true_image_shape`, which locates boxes and keypoints once their image has been padded."""

from dataclasses import dataclass

import numpy as np

from bakeline.data.core import keys
from bakeline.data.core.specs import STRING, Spec, Specs
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.steps.image_step import ImageStep
from bakeline.errors import ConfigError


@dataclass(frozen=True)
class AddTrueImageShape(ImageStep):
    """As a last step, the batch engine does its work while it stacks, wherever the images are."""

    on_graph = True

    def specs(self, specs: Specs) -> Specs:
        if not _has_image(specs):
            raise ConfigError(
                "include_true_image_shape needs one decoded image, [height, width, channels], but "
                f"the example has {specs.get(F.image, 'none')}. Remove it from the reader."
            )
        return {**specs, F.true_image_shape: Spec([3], np.int32)}

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        batch.columns[F.true_image_shape] = batch.shapes()


def is_needed(specs: Specs, size: tuple[int | None, int | None] = (None, None)) -> bool:
    """Whether padding, to that size or to a batch's largest, would lose what locates the boxes."""
    if not (_has_image(specs) and keys.of_kind(specs, *keys.COORDINATE_KINDS)):
        return False
    sides = zip(specs[F.image].shape, size, strict=False)
    is_padded = any(own is None or wanted not in (None, own) for own, wanted in sides)
    return is_padded and F.true_image_shape not in specs


def _has_image(specs: Specs) -> bool:
    return F.image in specs and specs[F.image].dtype != STRING and specs[F.image].rank == 3
