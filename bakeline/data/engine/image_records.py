"""Parses a chunk of records that hold an image: segmentation records, and declared features."""

import abc
import functools
import math
from typing import Any

import numpy as np

from bakeline.data.codecs import images, png_batches
from bakeline.data.codecs.images import ImageOptions
from bakeline.data.core import keys
from bakeline.data.core.column import Column
from bakeline.data.core.record_issues import sentence
from bakeline.data.core.specs import STRING
from bakeline.data.engine.features import Features, Schema
from bakeline.data.engine.image_decoder import Decoded, ImageDecoder
from bakeline.data.layouts import (
    declared,
    lists,
    segmentation,
)
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import batch_pixels
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.storage import files
from bakeline.errors import DataError
from bakeline.kernels.runtime.packed import Packed

Columns = dict[str, Column]


class Parser(abc.ABC):
    def __init__(self, lists: dict[str, Any], scalars: dict[str, Any], identity: str) -> None:
        """The first two give the dtypes of the record keys that are read."""
        self._identity = identity
        self.schema = Schema(lists, scalars | ({identity: np.int64} if identity else {}))

    @abc.abstractmethod
    def pixels(
        self, features: Features, chosen: np.ndarray, decoder: ImageDecoder
    ) -> dict[str, Decoded]:
        """The keys that hold pixels, of the chosen records."""

    def columns(self, features: Features, sizes: np.ndarray) -> Columns:
        """All other keys. sizes are the decoded images'."""
        return (
            {self._identity: Column(None, features.integer(self._identity))}
            if self._identity
            else {}
        )

    @abc.abstractmethod
    def blanks(self, record: Any) -> list[str]:
        """The keys among a record's features whose bytes only `pixels` reads."""

    def mend(self, batch: ImageBatch) -> None:  # noqa: B027
        """Drops or clips what `columns` has reported."""


class SegmentationParser(Parser):
    def __init__(self, layout: segmentation.SegmentationLayout, identity: str) -> None:
        numbers = dict.fromkeys(segmentation.NUMBERS, np.int64)
        super().__init__({}, {**dict.fromkeys(segmentation.TEXTS, STRING), **numbers}, identity)
        self._with_size = layout.with_size

    def pixels(
        self, features: Features, chosen: np.ndarray, decoder: ImageDecoder
    ) -> dict[str, Decoded]:
        versions = features.integer(segmentation.VERSION_KEY)
        features.issues.refuse(
            versions > segmentation.VERSION, lambda i: sentence(segmentation.too_new(versions[i]))
        )
        names, label_paths = (
            features.string(key)[chosen]
            for key in (segmentation.NAME_KEY, segmentation.LABELS_PATH)
        )
        spans = features.table(segmentation.IMAGE_KEY, 1)[chosen, 0]
        pictures = decoder.images(features.data, spans)
        elsewhere = np.flatnonzero(spans[:, 0] == spans[:, 1]).tolist()
        if elsewhere:
            pictures = list(pictures)
            for i, image in zip(elsewhere, decoder.each(_image_at, names[elsewhere]), strict=True):
                pictures[i] = image
        stored, kind = features.table(segmentation.LABELS_KEY, 1)[chosen, 0], png_batches.VALUES
        sizes = png_batches.plain_sizes(features.data, stored, kind, decoder.options)
        are_plain = isinstance(pictures, Packed) and (pictures.shapes[:, :2] == sizes).all()
        if are_plain and (ids := png_batches.decode(features.data, stored, sizes, kind)):
            return {F.image: pictures, keys.LABELS: ids}
        constants = features.integer(segmentation.CONSTANT_LABEL, segmentation.UNLABELLED)[chosen]
        embedded = stored.tolist()

        def labels(i: int, options: ImageOptions) -> np.ndarray:
            if isinstance(image := pictures[i], DataError):
                raise image
            file = features.data[slice(*embedded[i])]
            if not len(file) and not segmentation.names_labels(label_paths[i], names[i]):
                return np.full((*image.shape[:2], 1), constants[i] % 256, np.uint8)
            ids = images.decode_labels(file if len(file) else _read(label_paths[i]), options)
            if ids.shape[:2] != image.shape[:2]:
                raise DataError(sentence(segmentation.other_size(ids.shape, image.shape)))
            return ids

        return {F.image: pictures, keys.LABELS: decoder.each(labels, range(len(chosen)))}

    def blanks(self, record: Any) -> list[str]:
        return [segmentation.IMAGE_KEY, segmentation.LABELS_KEY]

    def columns(self, features: Features, sizes: np.ndarray) -> Columns:
        columns = {"image_name": Column(None, features.string(segmentation.NAME_KEY))}
        for axis, key in enumerate(("height", "width") if self._with_size else ()):
            columns[key] = Column(None, sizes[:, axis].copy())
        return super().columns(features, sizes) | columns


def _image_at(path: bytes, options: ImageOptions) -> np.ndarray:
    if not path:
        raise DataError(segmentation.NO_IMAGE)
    return images.decode_image(_read(path), options)


def _read(path: bytes) -> bytes:
    name = path.decode(errors="surrogateescape")
    try:
        with files.open(name) as file:
            return file.read()
    except (OSError, ValueError) as error:
        raise DataError(
            f"{name} cannot be read: {getattr(error, 'strerror', None) or error}."
        ) from None


class DeclaredParser(Parser):
    def __init__(self, layout: declared.DeclaredLayout, identity: str) -> None:
        super().__init__({f.key: f.stored_as for f in layout.features}, {}, identity)
        self._pictures = [f for f in layout.features if f.type == "IMAGE"]
        self._others = [f for f in layout.features if f.type != "IMAGE"]

    @staticmethod
    def reads(layout: declared.DeclaredLayout) -> bool:
        """Pictures that follow the image, and numbers or single strings that no step moves."""

        def is_plain(feature: declared.Feature) -> bool:
            if feature.type == "IMAGE":
                return feature.output_key in batch_pixels.PIXEL_KEYS
            is_numbers = feature.type in ("INT64", "FLOAT") and -1 not in feature.shape[1:]
            is_string = feature.type == "BYTES" and not feature.shape
            return feature.output_key not in keys.KINDS and (is_numbers or is_string)

        return all(map(is_plain, layout.features))

    def pixels(
        self, features: Features, chosen: np.ndarray, decoder: ImageDecoder
    ) -> dict[str, Decoded]:
        decoded = {}
        for feature in self._pictures:
            _require_count(features, feature.key, ())
            spans = features.table(feature.key, 1)[chosen, 0]
            if feature.channels == 3:
                arrays = decoder.images(features.data, spans)
            else:
                stored = [features.data[start:stop] for start, stop in spans.tolist()]
                arrays = decoder.each(functools.partial(_one_channel, feature), stored)
            size = feature.shape[:2]
            if size and not (isinstance(arrays, Packed) and (arrays.shapes[:, :2] == size).all()):
                arrays = [_of_size(feature, array) for array in arrays]
            decoded[feature.output_key] = arrays
        return decoded

    def blanks(self, record: Any) -> list[str]:
        others = {feature.key for feature in self._others}
        return [feature.key for feature in self._pictures if feature.key not in others]

    def columns(self, features: Features, sizes: np.ndarray) -> Columns:
        columns = super().columns(features, sizes)
        for feature in self._others:
            key, shape, unit = feature.key, feature.shape, abs(math.prod(feature.shape))
            _require_count(features, key, shape)
            if feature.type == "BYTES":
                columns[feature.output_key] = Column(None, features.string(key))
                continue
            lengths = features.counts(key) // unit if -1 in shape else None
            table = features.table(key, unit if lengths is None else unit * lengths.max())
            columns[feature.output_key] = Column(
                None, table.reshape(len(sizes), *shape), lengths=lengths
            )
        return columns


def _require_count(features: Features, key: str, shape: tuple[int, ...]) -> None:
    counts, unit = features.counts(key), abs(math.prod(shape))
    wrong = counts % unit != 0 if -1 in shape else counts != unit
    features.issues.refuse(wrong, lambda i: sentence(lists.unfilled(key, counts[i], shape)))


def _one_channel(feature: declared.Feature, file: np.ndarray, options: ImageOptions) -> np.ndarray:
    if feature.holds_ids and images.has_palette(file):
        return images.decode_labels(file, options).astype(options.dtype, copy=False)
    return images.decode_image(file, options, channels=1)


def _of_size(feature: declared.Feature, image: Any) -> Any:
    if isinstance(image, DataError) or feature.spec().fits(image.shape):
        return image
    return DataError(
        f'"{feature.key}" is {list(image.shape[:2])} pixels, not {list(feature.shape)}.'
    )
