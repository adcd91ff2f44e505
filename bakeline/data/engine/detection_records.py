"""Parses a chunk of the Object Detection API's records."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bakeline.data.codecs import images
from bakeline.data.codecs.images import ImageOptions
from bakeline.data.codecs.png_batches import LazyMasks
from bakeline.data.core.column import Column, fit
from bakeline.data.core.record_issues import sentence
from bakeline.data.core.specs import STRING
from bakeline.data.engine.fallback import Fallback
from bakeline.data.engine.features import Features
from bakeline.data.engine.image_decoder import Decoded, ImageDecoder, decode_masks
from bakeline.data.engine.image_records import Columns, Parser
from bakeline.data.layouts import annotation_checks, detection, keypoints, lists
from bakeline.data.layouts.vocabulary import UNKNOWN, Vocabulary
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.checks import MOST_SIDE
from bakeline.data.steps.image_batch import BOXES, KEYPOINTS, MASKS, ImageBatch, is_inside
from bakeline.errors import DataError


class DetectionParser(Parser):
    def __init__(
        self, layout: detection.DetectionLayout, identity: str, fallback: Callable[[], Fallback]
    ) -> None:
        scalars: dict[str, Any] = dict.fromkeys(
            (*detection.STRINGS.values(), "image/format"), STRING
        )
        scalars |= {"image/height": np.int64, "image/width": np.int64}
        super().__init__(layout.lists(), scalars, identity)
        self._layout, self._fallback = layout, fallback() if layout.for_model else None

    @staticmethod
    def reads(layout: detection.DetectionLayout) -> bool:
        is_rare = layout.hierarchy or layout.context_features
        return not (is_rare or layout.masks is detection.Masks.NUMERICAL)

    def pixels(
        self, features: Features, chosen: np.ndarray, decoder: ImageDecoder
    ) -> dict[str, Decoded]:
        spans = features.table(detection.STRINGS[F.image], 1)[chosen, 0]
        decoded = {F.image: decoder.images(features.data, spans)}
        formats = features.table("image/format", 1)[chosen, 0]
        could_be_raw = formats[:, 1] - formats[:, 0] == len("raw")
        could_be_raw &= features.data.take(formats[:, 0], mode="clip") | 32 == ord("r")
        for i in could_be_raw.nonzero()[0].tolist():
            if features.data[slice(*formats[i])].tobytes() in (b"raw", b"RAW"):
                pictures = decoded[F.image] = list(decoded[F.image])
                pictures[i] = _raw(features, chosen[i], decoder.options, pictures[i])
        if self._layout.masks:
            decoded[MASKS] = _masks(features, chosen, decoder)
        return decoded

    def blanks(self, record: Any) -> list[str]:
        name = record.get(detection.STRINGS[F.source_id])
        is_hashed = self._fallback and not (name and any(name.bytes_list.value))
        return [] if is_hashed else [detection.STRINGS[F.image], detection.MASK]

    def columns(self, features: Features, sizes: np.ndarray) -> Columns:
        layout, counts = self._layout, features.counts(detection.BOX_CORNERS[0])
        strings = {n: features.string(key) for n, key in detection.STRINGS.items() if n != F.image}
        if self._fallback and (missing := strings[F.source_id] == b"").any():
            records = features.strings(features.spans[missing])
            numbers = self._fallback.hash_buckets(records, detection.ID_BUCKETS).tolist()
            strings[F.source_id][missing] = [b"%d" % number for number in numbers]
        columns = {name: Column(None, values) for name, values in strings.items()}
        for name, (key, dtype) in layout.plain_lists().items():
            columns[name] = features.column(key, dtype)
        columns |= self._classes(features)
        columns[F.groundtruth_boxes] = _boxes(features)
        columns[F.groundtruth_weights] = _or_ones(features, detection.WEIGHT, counts)
        columns[F.num_groundtruth_boxes] = Column(None, counts.astype(np.int32))
        columns[F.original_image_spatial_shape] = Column(None, sizes.astype(np.int32))
        if layout.masks:
            weights = _or_ones(features, detection.MASK_WEIGHT, features.counts(detection.MASK))
            columns[F.groundtruth_instance_mask_weights] = weights
        if layout.keypoints:
            columns |= _keypoints(features, layout.keypoints, counts)
        return super().columns(features, sizes) | columns

    def mend(self, batch: ImageBatch) -> None:
        if not (batch.mends and batch.issues.findings and BOXES in batch.rows):
            return
        boxes = batch.rows[BOXES]
        batch.kept &= annotation_checks.are_usable(boxes[..., :2], boxes[..., 2:]).all(axis=2)
        batch.kept &= batch.rows[F.groundtruth_classes] >= 0
        if KEYPOINTS in batch.rows:
            batch.kept &= ~annotation_checks.are_pixels(batch.rows[KEYPOINTS]).any(axis=(2, 3))
        flawed = np.isin(np.arange(len(batch)), [i for i, _ in batch.issues.findings])
        batch.rows[BOXES] = np.where(flawed[:, None, None], boxes.clip(0, 1), boxes)

    def _classes(self, features: Features) -> Columns:
        columns, vocabulary = {}, self._layout.classes
        for name, (folder, kind) in detection.CLASS_LISTS.items():
            ids, lengths = features.table(f"{folder}/label"), features.counts(f"{folder}/label")
            named = features.counts(f"{folder}/text") if vocabulary else np.zeros_like(lengths)
            if name == F.groundtruth_classes:
                features.issues.diagnose(
                    (ids < 0).any(axis=1) & (named == 0),
                    lambda i, ids=ids: annotation_checks.diagnose_classes(ids[i]),  # type: ignore[misc]
                )
            if vocabulary and named.any():
                lengths = np.where(named > 0, named, lengths)
                found = fit(_look_up(features, f"{folder}/text", vocabulary, kind), lengths.max())
                ids = np.where(named[:, None] > 0, found, fit(ids, lengths.max()))
            columns[name] = Column(None, ids, lengths=lengths)
        return columns


def _masks(features: Features, chosen: np.ndarray, decoder: ImageDecoder) -> Decoded:
    table, counts = features.table(detection.MASK)[chosen], features.counts(detection.MASK)[chosen]
    sides = [features.integer(f"image/{side}", 1)[chosen] for side in ("height", "width")]
    shapes = np.column_stack([counts, *sides])  # An empty stack has the size that is stored.
    shapes[:, 1:] = shapes[:, 1:].clip(0, MOST_SIDE)
    spans = table[is_inside(counts, table.shape[1])]
    if lazy := LazyMasks.of(features.data, spans, shapes, decoder.options):
        return lazy
    stored = [
        [features.data[a:b] for a, b in row[:n].tolist()]
        for row, n in zip(table, counts, strict=True)
    ]
    masks = decoder.each(decode_masks, stored)
    for i in np.flatnonzero(counts == 0).tolist():
        masks[i] = np.zeros(shapes[i], np.uint8)
    return masks


def _raw(features: Features, i: int, options: ImageOptions, otherwise: Any) -> Any:
    height, width = (int(features.integer(f"image/{side}", 1)[i]) for side in ("height", "width"))
    file = features.data[slice(*features.table(detection.STRINGS[F.image], 1)[i, 0])]
    try:
        pixels = images.raw_pixels(file, height, width, options)
    except DataError as error:
        return error
    return otherwise if pixels is None else pixels


def _require_equal_lengths(features: Features, stored: Sequence[str], what: str) -> None:
    counts = np.array([features.counts(key) for key in stored])
    unequal = (counts != counts[0]).any(axis=0)
    features.issues.refuse(unequal, lambda i: sentence(lists.unequal(what, counts[:, i])))


def _boxes(features: Features) -> Column:
    first = detection.BOX_CORNERS[0]
    counts, width = features.counts(first), features.width(first)
    _require_equal_lengths(features, detection.BOX_CORNERS, detection.BOX_LISTS)
    boxes = np.stack([features.table(key, width) for key in detection.BOX_CORNERS], axis=2)
    sound = annotation_checks.are_sound(boxes[..., :2], boxes[..., 2:])
    features.issues.diagnose(
        sound.sum(axis=(1, 2)) < 2 * counts,
        lambda i: annotation_checks.diagnose_boxes(boxes[i, : counts[i]]),
    )
    return Column(None, boxes, lengths=counts)


def _or_ones(features: Features, key: str, counts: np.ndarray) -> Column:
    stored = features.counts(key)
    counts = np.where(stored > 0, stored, counts)
    ones = is_inside(counts, width := counts.max()).astype(np.float32)
    if stored.any():
        ones = np.where(stored[:, None] > 0, features.table(key, width), ones)
    return Column(None, ones, lengths=counts)


def _look_up(
    features: Features, key: str, vocabulary: Vocabulary, kind: annotation_checks.NameKinds
) -> np.ndarray:
    """The ids of a list of names, padded with zeros."""
    spans = features.table(key)
    exists = is_inside(features.counts(key), spans.shape[1])
    ids, known = np.zeros(exists.shape, np.int64), vocabulary.by_bytes
    ids[exists] = [known.get(name, UNKNOWN) for name in features.strings(spans[exists])]
    features.issues.diagnose(
        (ids == UNKNOWN).any(axis=1),
        lambda i: annotation_checks.diagnose_names(
            kind, vocabulary, features.strings(spans[i]), ids[i]
        ),
    )
    return ids


def _keypoints(features: Features, form: keypoints.Keypoints, boxes: np.ndarray) -> Columns:
    totals, width = features.counts(keypoints.X), features.width(keypoints.X)
    _require_equal_lengths(features, (keypoints.Y, keypoints.X), "image/object/keypoint/y and x")
    counts = np.array(list(map(features.counts, form.lists)))
    kind = annotation_checks.UNEVEN_KEYPOINT_LIST
    features.issues.diagnose(
        ((counts != totals) & (counts > 0)).any(axis=0),
        lambda i: annotation_checks.diagnose_lengths(
            kind, list(form.lists), counts[:, i], totals[i]
        ),
    )
    sources = _keypoint_sources(features, form, boxes)
    owners = np.arange(len(boxes))[:, None, None]

    def in_slots(values: np.ndarray) -> np.ndarray:
        return fit(values, width + 1)[owners, sources]  # -1 takes the blank at the end

    y, x = features.table(keypoints.Y, width), features.table(keypoints.X, width)
    code = features.table(keypoints.VISIBILITY, width)
    is_coded = features.counts(keypoints.VISIBILITY) == totals
    visible = in_slots(np.where(is_coded[:, None], (code == 1) | (code == 2), ~np.isnan(x)))
    points = np.stack([in_slots(y), in_slots(x)], axis=-1)
    tables: dict[str, Any] = {
        F.groundtruth_keypoints: np.where(visible[..., None], points, np.float32("nan")),
        F.groundtruth_keypoint_visibilities: visible,
    }
    shown = tables[F.groundtruth_keypoints]
    features.issues.diagnose(
        annotation_checks.are_pixels(shown).any(axis=(1, 2, 3)),
        lambda i: annotation_checks.diagnose_points(shown[i]),
    )
    if form.depths:
        for name, key in keypoints.DEPTHS.items():
            is_whole = (features.counts(key) == totals)[:, None]
            tables[name] = in_slots(np.where(is_whole, features.table(key, width), np.float32(0)))
    lengths = np.where(totals > 0, boxes, 0)
    return {name: Column(None, table, lengths=lengths) for name, table in tables.items()}


def _keypoint_sources(
    features: Features, form: keypoints.Keypoints, boxes: np.ndarray
) -> np.ndarray:
    """int [B, N, K]: the stored point that each slot takes, or -1."""
    totals, slots_in_all = features.counts(keypoints.X), boxes.max() * form.count
    sources = np.where(is_inside(totals, slots_in_all), np.arange(slots_in_all), -1)
    fits = (totals == 0) | (totals == boxes * form.count)
    if form.slots and features.width(keypoints.TEXT):
        slots = _look_up(features, keypoints.TEXT, form.slots, annotation_checks.KEYPOINT_NAMES)
        named = features.counts(keypoints.TEXT)
        each = totals // np.maximum(boxes, 1)
        fits = np.where(named > 0, (each * boxes == totals) & (named == totals), fits)
        features.issues.refuse((named > 0) & ~fits, keypoints.UNEVEN_NAMES)
        owners, points = (is_inside(named * fits, slots.shape[1]) & (slots >= 0)).nonzero()
        sources[named > 0] = -1
        places = points // each[owners] * form.count + slots[owners, points]
        np.maximum.at(sources, (owners, places), points)
    features.issues.refuse(
        ~fits,
        lambda i: (
            f"{keypoints.X} has {totals[i]} values, but needs num_keypoints, which is "
            f"{form.count}, for each of {boxes[i]} box(es)."
        ),
    )
    return sources.reshape(len(boxes), -1, form.count)
