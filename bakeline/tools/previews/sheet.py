"""Runs a plan for a few examples, and lays their pictures out."""

import dataclasses
import itertools
import os
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from PIL import Image
from tqdm import tqdm

from bakeline.data import drawing
from bakeline.data.core.plan import Plan, RecordSource
from bakeline.data.core.records import Origin
from bakeline.data.drawing import Tile
from bakeline.data.layouts.sequence import SequenceLayout
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection import frames
from bakeline.data.steps.output import ORIGINAL_CORNERS, OutputBlock
from bakeline.data.tf import datasets
from bakeline.data.tf.codecs import images
from bakeline.data.tf.codecs.messages import plain_message
from bakeline.data.tf.example import Example
from bakeline.errors import ConfigError, DataError
from bakeline.tools.previews import tiles
from bakeline.tools.previews.legend import Legend

_COLUMNS = 4
_MOST_COLUMNS = 6


def draw(
    plan: Plan, legend: Legend, *, count: int, z: int | None = None, most_frames: int = _COLUMNS
) -> list[list[Tile]]:
    """The tiles of each of the plan's first examples, as they are just before batching."""
    pairs = itertools.islice(_distinct_first(plan), count)
    drawn: list[list[Tile]] = []
    for example, place in tqdm(
        pairs, "Drawing", count, leave=False, unit=" examples", disable=None
    ):
        name = os.path.basename(plan.source.name_of(place))
        if _has_sequences(plan):
            parts = dict(_frames(example, most_frames, plan.source.name_of(place)))
        else:
            parts = {"": example}
        drawn.append([])
        for suffix, part in parts.items():
            first, *others = _tiles(_arrays(part), legend, z)
            drawn[-1] += [first._replace(title=name + suffix), *others]
    if not drawn:
        raise DataError("The reader gives no example: all were filtered out or skipped.")
    return drawn


def draw_batch(plan: Plan, legend: Legend, *, z: int | None = None) -> list[list[Tile]]:
    """The tiles of each example of the first batch, with its padding."""
    if _has_sequences(plan):
        raise ConfigError("A batch of sequences holds encoded frames. Leave out --batch_size.")
    form = None if legend.output else plan.form  # which would only leave keys out
    plan = dataclasses.replace(plan, service=None, output_on_gpu=False, form=form)
    if (batch := next(iter(datasets.dataset(plan)), None)) is None:
        raise DataError("The reader gives no whole batch. Lower --batch_size.")
    is_pair = isinstance(batch, tuple)
    arrays, drawn = _arrays({**batch[0], **batch[1]} if is_pair else batch), []
    for i in range(len(next(iter(arrays.values())))):
        example = {key: values[i, ...] for key, values in arrays.items()}
        if F.true_image_shape in example and not (
            is_pair or legend.output or legend.boxes_in_pixels
        ):
            example = _plain(example, OutputBlock())
        first, *others = _tiles(example, legend, z)
        drawn.append([first._replace(title=f"Example {i} of the batch"), *others])
    return drawn


def _has_sequences(plan: Plan) -> bool:
    """Whether its examples are still sequences after the steps."""
    layout = plan.source.layout if isinstance(plan.source, RecordSource) else None
    return isinstance(layout, SequenceLayout) and not layout.for_model


def _distinct_first(plan: Plan) -> Iterator[tuple[Example, Origin]]:
    """One epoch, in which no record comes twice. If that is short, random steps get more draws."""
    # Examples taken from a service's named job would be lost to its trainers.
    plan = dataclasses.replace(plan, service=None)
    yield from datasets.examples(
        dataclasses.replace(plan, order=dataclasses.replace(plan.order, epochs=1))
    )
    is_random = any(step.is_random for step in plan.steps)
    if is_random and plan.order.epochs != 1:
        yield from (pair for pair in datasets.examples(plan) if pair[1].epoch)


def _tiles(example: dict[str, np.ndarray], legend: Legend, z: int | None) -> list[Tile]:
    if not legend.output:
        return tiles.of_example(example, legend, z=z)
    first, *others = tiles.of_example(_plain(example, legend.output), legend)
    return [first._replace(notes=[tiles.summary(example[F.image]), *first.notes[1:]]), *others]


def _plain(example: dict[str, np.ndarray], output: OutputBlock) -> dict[str, np.ndarray]:
    """Undoes an output block. Coordinates become fractions of the padded image."""
    image, true = example[F.image], example[F.true_image_shape][:2]
    image = np.moveaxis(image, 0, -1) if output.channels_first else image
    plain, size = (
        {F.image: (image * output.stddev + output.mean) if output.normalizes else image},
        image.shape[:2],
    )
    if F.groundtruth_boxes in example:
        plain[F.groundtruth_boxes] = output.plain_boxes(example[F.groundtruth_boxes], true) / (
            size * 2
        )
    if F.groundtruth_keypoints in example:
        plain[F.groundtruth_keypoints] = (
            output.plain_points(example[F.groundtruth_keypoints], true) / size
        )
    if F.groundtruth_classes in example:
        real = example[F.groundtruth_classes][: example.get(F.num_groundtruth_boxes)]
        plain[F.groundtruth_classes] = output.plain_classes(real)
    return {key: value for key, value in (example | plain).items() if key != ORIGINAL_CORNERS}


def lay_out(examples: list[list[Tile]]) -> Image.Image:
    """If all examples have the same number of tiles, each key gets its own columns."""
    each = max(map(len, examples))
    columns = each * max(1, _COLUMNS // each) if each <= _MOST_COLUMNS else _COLUMNS
    return drawing.contact_sheet([tile for row in examples for tile in row], columns=columns)


def _frames(sequence: Example, most: int, record: str) -> Iterator[tuple[str, Example]]:
    """Evenly spaced frames, decoded, each with the end of its title."""
    length = len(sequence[F.image])
    for index in np.linspace(0, length - 1, min(most, length)).round().astype(int):
        frame = frames.frame(sequence, index)
        try:
            image = images.decode_image(frame[F.image])
        except tf.errors.OpError as error:
            cause = plain_message(error.message)
            raise DataError(f"{record}, frame {index}: {cause}") from None
        yield f", frame {index}", {**frame, F.image: image}


def _arrays(example: Example) -> dict[str, np.ndarray]:
    def array(value: tf.Tensor) -> np.ndarray:
        if value.dtype in (tf.bfloat16, tf.float16):
            value = tf.cast(value, tf.float32)
        return np.asarray(value.numpy(), object if value.dtype == tf.string else None)

    return {key: array(value) for key, value in example.items()}
