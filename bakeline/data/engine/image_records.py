"""The batch forms of the layouts that hold an image.

They read what is usual. Any other record is marked, and goes to its layout's graph form.
"""

import abc
import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.core.column import Column
from bakeline.data.core.plan import Layout
from bakeline.data.engine.features import Features, Schema
from bakeline.data.layouts import annotation_checks, declared, detection, keypoints, segmentation
from bakeline.data.layouts.identity import WithIdentity
from bakeline.data.layouts.vocabulary import UNKNOWN, Vocabulary
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.image_batch import BOXES, KEYPOINTS, MASKS, ImageBatch, fit, is_inside
from bakeline.data.tf import fallback
from bakeline.data.tf.codecs import images
from bakeline.data.tf.steps import fast_path

Columns = dict[str, Column]
Dtypes = dict[str, tf.DType]


class Parser(abc.ABC):
    """Attributes say which record keys are read. `files` has those of pixels, by example key."""

    lists: Dtypes
    scalars: Dtypes
    files: dict[str, str]
    decoding: images.Decoding
    identity: str | None = None

    @functools.cached_property
    def schema(self) -> Schema:
        return Schema(
            self.lists, self.scalars | ({self.identity: tf.int64} if self.identity else {})
        )

    def columns(self, features: Features, sizes: np.ndarray) -> Columns:
        """All keys but those of `files`. sizes are the decoded images'."""
        columns = self._columns(features, sizes)
        if self.identity:
            features.require(features.counts(self.identity) == 1)
            columns.setdefault(self.identity, Column(None, features.table(self.identity, 1)[:, 0]))
        return columns

    def mend(self, batch: ImageBatch) -> None:
        """As annotation_checks.reviewed does. `columns` has reported what it changes."""
        if not (batch.mends and batch.remarks.findings and BOXES in batch.rows):
            return
        boxes = batch.rows[BOXES]
        batch.kept &= annotation_checks.are_usable(boxes[..., :2], boxes[..., 2:]).all(axis=2)
        batch.kept &= batch.rows[F.groundtruth_classes] >= 0
        if KEYPOINTS in batch.rows:
            batch.kept &= ~annotation_checks.are_pixels(batch.rows[KEYPOINTS]).any(axis=(2, 3))
        flawed = np.isin(np.arange(len(batch)), [i for i, _ in batch.remarks.findings])
        batch.rows[BOXES] = np.where(flawed[:, None, None], boxes.clip(0, 1), boxes)

    @abc.abstractmethod
    def _columns(self, features: Features, sizes: np.ndarray) -> Columns: ...


def parser_of(layout: Layout) -> Parser | None:
    """None for a layout that has no such form."""
    parser: Parser | None = None
    if isinstance(layout, WithIdentity):
        if parser := parser_of(layout.layout):
            parser.identity = layout.feature
    elif isinstance(layout, fast_path.Parse):
        if isinstance(parser := parser_of(layout.layout), _Detection):
            parser.decoding, parser.for_model = layout.decoding, True
    elif isinstance(layout, detection.DetectionLayout):
        rare = layout.hierarchy or layout.dense_pose or layout.masks is detection.Masks.NUMERICAL
        wide = layout.additional_channels or layout.context_features or layout.multiclass_scores
        parser = None if rare or wide else _Detection(layout)
    elif isinstance(layout, segmentation.SegmentationLayout) and layout.with_size:
        parser = _Segmentation(layout)
    elif isinstance(layout, declared.DeclaredLayout) and _Declared.reads(layout):
        parser = _Declared(layout)
    return parser if parser and not parser.decoding.keep_16_bits else None


class _Detection(Parser):
    for_model = False

    def __init__(self, layout: detection.DetectionLayout) -> None:
        self._layout, self.decoding = layout, layout.decoding
        self.lists = layout.lists()
        self.scalars = dict.fromkeys((*detection.STRINGS.values(), "image/format"), tf.string)
        self.scalars |= {"image/height": tf.int64, "image/width": tf.int64}
        self.files = {F.image: "image/encoded"} | ({MASKS: detection.MASK} if layout.masks else {})

    def _columns(self, features: Features, sizes: np.ndarray) -> Columns:
        layout, counts = self._layout, features.counts(detection.BOX_CORNERS[0])
        strings = {n: features.string(key) for n, key in detection.STRINGS.items() if n != F.image}
        if self.for_model:
            _fill_source_ids(features, strings[F.source_id])
        columns = {name: Column(None, values) for name, values in strings.items()}
        for name, (key, dtype) in layout.plain_lists().items():
            columns[name] = features.column(key, dtype.as_numpy_dtype)
        columns |= self._classes(features)
        columns[F.groundtruth_boxes] = _boxes(features)
        columns[F.groundtruth_weights] = _or_ones(features, detection.WEIGHT, counts)
        columns[F.num_groundtruth_boxes] = Column(None, counts.astype(np.int32))
        columns[F.original_image_spatial_shape] = Column(None, sizes.astype(np.int32))
        if layout.masks:
            masks = features.counts(detection.MASK)
            weights = _or_ones(features, detection.MASK_WEIGHT, masks)
            columns[F.groundtruth_instance_mask_weights] = weights
            if not self.for_model:  # an empty stack of masks has the stored size
                stored = np.hstack([features.table(f"image/{s}", 1) for s in ("height", "width")])
                features.require((masks > 0) | (stored == sizes).all(axis=1))
        if layout.keypoints:
            columns |= _keypoints(features, layout.keypoints, counts)
        return columns

    def _classes(self, features: Features) -> Columns:
        columns, vocabulary = {}, self._layout.classes
        for name, (folder, kind) in detection.CLASS_LISTS.items():
            ids, lengths = features.table(f"{folder}/label"), features.counts(f"{folder}/label")
            named = features.counts(f"{folder}/text") if vocabulary else np.zeros_like(lengths)
            if name == F.groundtruth_classes:
                features.remarks.diagnose(
                    (ids < 0).any(axis=1) & (named == 0),
                    lambda i, ids=ids: annotation_checks.diagnose_classes(ids[i]),  # type: ignore[misc]
                )
            if vocabulary and named.any():
                lengths = np.where(named > 0, named, lengths)
                found = fit(_look_up(features, f"{folder}/text", vocabulary, kind), lengths.max())
                ids = np.where(named[:, None] > 0, found, fit(ids, lengths.max()))
            columns[name] = Column(None, ids, lengths=lengths)
        return columns


def _fill_source_ids(features: Features, ids: np.ndarray) -> None:
    """As fast_path.Parse does."""
    missing = (ids == b"") & ~features.remarks.unusual
    if missing.any():
        numbers = fallback.hash_buckets(features.strings(features.spans[missing]), 2**62)
        ids[missing] = [b"%d" % number for number in numbers.tolist()]


def _boxes(features: Features) -> Column:
    first, *others = detection.BOX_CORNERS
    counts, width = features.counts(first), features.width(first)
    for key in others:
        features.require(features.counts(key) == counts)
    boxes = np.stack([features.table(key, width) for key in detection.BOX_CORNERS], axis=2)
    sound = annotation_checks.are_sound(boxes[..., :2], boxes[..., 2:])
    features.remarks.diagnose(
        sound.sum(axis=(1, 2)) < 2 * counts,
        lambda i: annotation_checks.diagnose_boxes(boxes[i, : counts[i]]),
    )
    return Column(None, boxes, lengths=counts)


def _or_ones(features: Features, key: str, counts: np.ndarray) -> Column:
    stored, width = features.counts(key), counts.max()
    ones = is_inside(counts, width).astype(np.float32)
    if stored.any():
        features.require((stored == 0) | (stored == counts))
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
    features.remarks.diagnose(
        (ids == UNKNOWN).any(axis=1),
        lambda i: annotation_checks.diagnose_names(
            kind, vocabulary, features.strings(spans[i]), ids[i]
        ),
    )
    return ids


def _keypoints(features: Features, form: keypoints.Keypoints, boxes: np.ndarray) -> Columns:
    totals, width = features.counts(keypoints.X), features.width(keypoints.X)
    for key in form.lists:
        counts = features.counts(key)
        features.require((counts == totals) | ((counts == 0) & (key != keypoints.Y)))
    sources = _keypoint_sources(features, form, boxes)
    owners = np.arange(len(boxes))[:, None, None]

    def in_slots(values: np.ndarray) -> np.ndarray:
        return fit(values, width + 1)[owners, sources]  # -1 takes the blank at the end

    y, x = features.table(keypoints.Y, width), features.table(keypoints.X, width)
    code, is_coded = (
        features.table(keypoints.VISIBILITY, width),
        features.counts(keypoints.VISIBILITY),
    )
    visible = in_slots(np.where(is_coded[:, None] > 0, (code == 1) | (code == 2), ~np.isnan(x)))
    points = np.stack([in_slots(y), in_slots(x)], axis=-1)
    tables: dict[str, Any] = {
        F.groundtruth_keypoints: np.where(visible[..., None], points, np.float32("nan")),
        F.groundtruth_keypoint_visibilities: visible,
    }
    shown = tables[F.groundtruth_keypoints]
    features.remarks.diagnose(
        annotation_checks.are_pixels(shown).any(axis=(1, 2, 3)),
        lambda i: annotation_checks.diagnose_points(shown[i]),
    )
    if form.depths:
        tables |= {name: in_slots(features.table(k, width)) for name, k in keypoints.DEPTHS.items()}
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
        kind = annotation_checks.KEYPOINT_NAMES
        slots, named = (
            _look_up(features, keypoints.TEXT, form.slots, kind),
            features.counts(keypoints.TEXT),
        )
        each = totals // np.maximum(boxes, 1)
        fits = np.where(named > 0, (each * boxes == totals) & (named == totals), fits)
        owners, points = (is_inside(named * fits, slots.shape[1]) & (slots >= 0)).nonzero()
        sources[named > 0] = -1
        places = points // each[owners] * form.count + slots[owners, points]
        np.maximum.at(sources, (owners, places), points)
    features.require(fits)
    return sources.reshape(len(boxes), -1, form.count)


class _Segmentation(Parser):
    def __init__(self, layout: segmentation.SegmentationLayout) -> None:
        self.decoding, self.lists = layout.decoding, {}
        self.scalars = dict.fromkeys(segmentation.TEXTS, tf.string)
        self.scalars |= dict.fromkeys(segmentation.NUMBERS, tf.int64)
        self.files = {F.image: segmentation.IMAGE_KEY, keys.LABELS: segmentation.LABELS_KEY}

    def _columns(self, features: Features, sizes: np.ndarray) -> Columns:
        features.require(features.table(segmentation.VERSION_KEY, 1)[:, 0] <= segmentation.VERSION)
        features.require(features.counts(segmentation.NOISE_KEY) == 0)
        return {
            "image_name": Column(None, features.string(segmentation.NAME_KEY)),
            "height": Column(None, sizes[:, 0].copy()),
            "width": Column(None, sizes[:, 1].copy()),
        }


class _Declared(Parser):
    def __init__(self, layout: declared.DeclaredLayout) -> None:
        self._features, self.decoding = layout.features, layout.decoding
        self.lists, self.scalars = {f.key: f.stored_as for f in layout.features}, {}
        self.files = {F.image: next(f.key for f in layout.features if f.type == "IMAGE")}

    @staticmethod
    def reads(layout: declared.DeclaredLayout) -> bool:
        """One colour image, and numbers or single strings that no step moves."""

        def is_plain(name: str, feature: declared.Feature) -> bool:
            if name == F.image:
                return feature.type == "IMAGE" and feature.channels == 3
            is_numbers = feature.type in ("INT64", "FLOAT") and -1 not in feature.shape[1:]
            is_string = feature.type == "BYTES" and not feature.shape
            return name not in keys.KINDS and (is_numbers or is_string)

        named = {feature.name or feature.key: feature for feature in layout.features}
        return F.image in named and all(is_plain(*item) for item in named.items())

    def _columns(self, features: Features, sizes: np.ndarray) -> Columns:
        columns = {}
        for feature in self._features:
            name, shape, counts = (
                feature.name or feature.key,
                feature.shape,
                features.counts(feature.key),
            )
            unit = 1 if feature.type == "IMAGE" else abs(math.prod(shape))
            is_list = feature.type != "IMAGE" and -1 in shape
            features.require(counts % unit == 0 if is_list else counts == unit)
            if feature.type == "IMAGE":
                wanted = np.array(shape or (-1, -1))
                features.require(((sizes == wanted) | (wanted < 0)).all(axis=1))
            elif feature.type == "BYTES":
                columns[name] = Column(None, features.string(feature.key))
            else:
                lengths = counts // unit if is_list else None
                width = unit if lengths is None else unit * lengths.max()
                table = features.table(feature.key, width).reshape(len(counts), *shape)
                columns[name] = Column(None, table, lengths=lengths)
        return columns
