"""`true_image_shape`, which locates boxes and keypoints once their image has been padded."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.tf.example import Context, Example
from bakeline.errors import ConfigError

Described: TypeAlias = Mapping[str, tf.Tensor | tf.TensorSpec]


@dataclass(frozen=True)
class AddTrueImageShape:
    """A last step. Engines do its work as they stack, where it would take images off a GPU."""

    always: bool = True  # or else only where coordinates need it

    def applies_to(self, example: Described) -> bool:
        if self.always:
            _require_image(example)
        return self.always or is_needed(example)

    def __call__(self, example: Example, context: Context) -> Example:
        added = {F.true_image_shape: tf.shape(example[F.image])} if self.applies_to(example) else {}
        return {**example, **added}

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        batch.columns[F.true_image_shape] = batch.shapes()


def _require_image(example: Described) -> None:
    if not _has_image(example, rank=3):
        image = example.get(F.image)
        found = "none" if image is None else f"{image.dtype.name} {image.shape}"
        raise ConfigError(
            "include_true_image_shape needs one decoded image, [height, width, channels], but the "
            f"example has {found}. Remove it from the reader."
        )


def is_needed(example: Described, *, batched: bool = False) -> bool:
    """Whether it has coordinates in an image of varying size, and no true shape."""
    return (
        _has_image(example, rank=3 + batched)
        and not example[F.image].shape[-3:-1].is_fully_defined()
        and bool(keys.of_kind(example, *keys.COORDINATE_KINDS))
        and F.true_image_shape not in example
    )


def _has_image(example: Described, *, rank: int) -> bool:
    image = example.get(F.image)
    is_dense = isinstance(image, tf.Tensor | tf.TensorSpec)
    return is_dense and example[F.image].dtype != tf.string and example[F.image].shape.rank == rank
