"""Works out, from a reader, what its classes and keypoints were in the dataset's annotations."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bakeline.builders import label_map_util
from bakeline.builders.planning import step_builder
from bakeline.data.core.step import Step
from bakeline.data.layouts import source_ids
from bakeline.data.layouts.source_ids import SourceIds
from bakeline.data.layouts.vocabulary import Vocabulary
from bakeline.data.standard_fields import TfExampleFields
from bakeline.data.steps.image.boxes import RemapClasses, RemapLabels
from bakeline.data.steps.image.flips import RandomFlip, RandomRotation90
from bakeline.data.storage import record_files, sampling
from bakeline.errors import ConfigError
from bakeline.protos.input_reader_pb2 import InputReader

_FILES_TRIED = 4  # of an input_path, since some may be empty


class Source(NamedTuple):
    category_ids: dict[int, int | str | None]  # by the reader's id; None where several share it
    has_image_ids: bool
    image_ids_are_text: bool


def of_reader(reader: InputReader) -> Source:
    """Goes by the first record of each input_path, the label map and the steps that remap."""
    records = list(first_records(reader))
    tables = [
        SourceIds.decode(each[source_ids.KEY].bytes_list.value[0])
        for each in records
        if source_ids.KEY in each
    ]
    remaps, ids = remaps_of(reader), _label_map_ids(reader)
    pairs: list[tuple[Any, int | str]] = [
        (ids.get(name) if ids else stored, own)
        for table in tables
        for name, stored, own in table.categories
    ]
    if remaps and not tables:
        pairs = [(each, each) for each in set(ids.values()) or _ids_in_rules(remaps)]
    found: dict[int, int | str | None] = {}
    for new, own in pairs:
        for step in remaps:
            new = None if new is None else step.new_id(new)
        if new is not None:
            found[new] = own if found.get(new, own) == own else None
    return Source(
        found,
        not records
        or any(any(each[TfExampleFields.source_id].bytes_list.value) for each in records),
        any(table.image_ids_are_text for table in tables),
    )


def keypoint_order(reader: InputReader, forward: np.ndarray, count: int) -> np.ndarray:
    """int [count]: where the reader's steps put each of an image's stored keypoints.

    forward, [2, 2], is how they moved its y and x, which shows which of the flips were drawn.
    """
    outcomes = {((1, 0, 0, 1), tuple(range(count)))}
    for step in steps_of(reader, RandomFlip, RandomRotation90):
        if isinstance(step, RandomFlip):  # turn is what it does to y and x
            order, turn = step.keypoint_flip_permutation, np.diag(np.where(step.axes, -1, 1))
        else:
            order, turn = step.keypoint_rot_permutation, np.array([[0, -1], [1, 0]])
        if len(order := order or tuple(range(count))) != count:
            raise ConfigError(f"{step.name} orders {len(order)} keypoints, but {count} were given.")
        turned = {
            (tuple((turn @ np.reshape(matrix, (2, 2))).flat), tuple(np.take(slots, order)))
            for matrix, slots in outcomes
        }
        drawn = (outcomes if step.probability < 1 else (), turned if step.probability else ())
        outcomes = set(itertools.chain(*drawn))
    is_mirrored = np.linalg.det(forward) < 0
    signs = tuple(np.sign((forward / abs(forward).max()).round(4)).flat)
    orders = {slots for matrix, slots in outcomes if matrix == signs} or {
        slots for (a, b, c, d), slots in outcomes if (a * d < b * c) == is_mirrored
    }
    if len(orders) != 1:
        raise ConfigError(
            "The reader's flips and turns reorder keypoints, and an image does not show which of "
            "them were drawn. Evaluate with one flip at most, or with probabilities of 0 and 1."
        )
    return np.argsort(orders.pop())


def steps_of(reader: Any, *kinds: type[Step]) -> list[Any]:
    """Builds only those of the reader's steps that are of these classes, also from a one_of."""
    names = {name for name, step in step_builder.STEPS.items() if issubclass(step, kinds)}
    found = []
    for each in getattr(reader, "step", ()):
        if each.WhichOneof("preprocessing_step") in names:
            found.append(step_builder.build(each))
        found += map(_as_optional, steps_of(each.one_of, *kinds))
    return found


def _as_optional(step: Any) -> Any:
    """Of a flip or a turn, it matters whether it is drawn always, sometimes or never."""
    is_turn = isinstance(step, RandomFlip | RandomRotation90)
    return step.but(probability=step.probability / 2) if is_turn else step


def remaps_of(reader: Any) -> list[Any]:
    """The steps that change class ids. Each has a `new_id`."""
    return steps_of(reader, RemapLabels, RemapClasses)


def first_records(reader: InputReader) -> Iterator[Any]:
    """The features of each, if they are Examples."""
    for pattern in reader.tf_record_input_reader.input_path:
        paths = record_files.expand(pattern)[:_FILES_TRIED]
        files = record_files.find_record_files(paths, skip_bad_records=True)
        if not (sample := sampling.sample(files[:1], skip_bad_records=True)).is_sequence:
            yield sample.features[0].feature


def _label_map_ids(reader: InputReader) -> dict[str, int]:
    if not reader.label_map_path:
        return {}
    return Vocabulary.of(label_map_util.ids_by_any_name(reader.label_map_path)).by_name


def _ids_in_rules(remaps: Iterable[Any]) -> set[int]:
    rules = [rule for step in remaps for rule in getattr(step, "rule", None) or [vars(step)]]
    ids = {each for rule in rules for each in (*rule["original_labels"], rule.get("new_label"))}
    return ids - {None}
