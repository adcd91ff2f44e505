"""Describes records of which nothing is known: their keys, types, lengths and class names."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import tensorflow as tf
from google.protobuf.message import DecodeError

from bakeline.data.core.plan import FileSet
from bakeline.data.core.records import RecordFile
from bakeline.data.core.warning_log import Finding, WarningKind
from bakeline.data.layouts import tensor
from bakeline.tools.checking import walking
from bakeline.tools.checking.findings import Findings, Json, Place
from bakeline.tools.checking.statistics import Spread, add_bounded

_NO_EXAMPLE = WarningKind(
    "record(s) that are no tf.Example or tf.SequenceExample, or have no keys",
    "Write each record as a serialized tf.train.Example.",
)
_TOO_MANY_KEYS = WarningKind(
    "record(s) with keys past the first 1,000", "Use the same keys in all."
)
_TYPES = {"int64_list": "INT64", "float_list": "FLOAT", "bytes_list": "BYTES"}
_SIGNATURES = {
    b"\xff\xd8\xff": "JPEG image",
    b"\x89PNG": "PNG image",
    b"GIF8": "GIF image",
    b"II*\0": "TIFF file",
    b"MM\0*": "TIFF file",
    b"\x93NUMPY": ".npy file",
    b"\x1f\x8b": "GZIP data",
}
_MOST_KEYS = 1000
_MOST_CLASSES = 100_000
_LONGEST_TEXT = 4096


@dataclass
class Key:
    """What one key holds, over all records. For a feature list, over all frames."""

    per_frame: bool
    records: int = 0
    types: set[str] = field(default_factory=set)
    lengths: Spread = field(default_factory=Spread)
    values: Spread = field(default_factory=Spread)  # the numbers' extremes, or the bytes' sizes
    looks: Counter[str] = field(default_factory=Counter)
    text: str = ""  # the first
    tensor_shapes: dict[tuple[str, int], list[int]] = field(default_factory=dict)  # -1 varies

    def add(self, feature: tf.train.Feature) -> None:
        kind = feature.WhichOneof("kind")
        values = getattr(feature, kind).value if kind else ()
        self.lengths.add(len(values))
        self.types.update([_TYPES[kind]] if kind else [])
        if kind == "bytes_list":
            self._add_bytes(feature)
        elif values:
            for extreme in filter(math.isfinite, (min(values), max(values))):
                self.values.add(extreme)

    def _add_bytes(self, feature: tf.train.Feature) -> None:
        for value in feature.bytes_list.value:
            look = _content_type(value)
            if look == "binary" and (stored := tensor.stored_tensor(feature)):
                look, shape = "serialized tensor", [axis.size for axis in stored.tensor_shape.dim]
                kind = tf.as_dtype(stored.dtype).name, len(shape)
                pairs = zip(self.tensor_shapes.get(kind, shape), shape, strict=True)
                self.tensor_shapes[kind] = [old if old == new else -1 for old, new in pairs]
            elif look == "text":
                self.text = self.text or value.decode()[:40]
            self.looks[look] += 1
            self.values.add(len(value))

    def to_json(self, name: str) -> Json:
        return {
            "key": name,
            "per_frame": self.per_frame,
            "records": self.records,
            "types": sorted(self.types),
            "length": [self.lengths.least, self.lengths.most],
            "range": [self.values.least, self.values.most] if self.values.count else None,
            "looks_like": [look for look, _ in self.looks.most_common()],
            "first_text": self.text or None,
        }


@dataclass
class Contents:
    records: int = 0
    keys: dict[str, Key] = field(default_factory=dict)
    classes: Counter[tuple[bytes, int | None]] = field(default_factory=Counter)  # text, stored id


def describe(files: Sequence[RecordFile], findings: Findings) -> Contents:
    contents = Contents()
    for record in walking.walk([FileSet(tuple(files), 0)], findings, title="Reading"):
        place = Place(files[record.file].path, record.number)
        try:  # an Example's features have the field number of a SequenceExample's context
            example = tf.train.SequenceExample.FromString(record.payload)
        except DecodeError:
            example = tf.train.SequenceExample()
        single, lists = example.context.feature, example.feature_lists.feature_list
        stored = {key: [feature] for key, feature in single.items()}
        stored |= {key: list(frames.feature) for key, frames in lists.items()}
        if not stored:
            findings.add(Finding(_NO_EXAMPLE, 1), place)
            continue
        if len(contents.keys.keys() | stored.keys()) > _MOST_KEYS:
            findings.add(Finding(_TOO_MANY_KEYS, 1), place, is_error=False)
        contents.records += 1
        for name, features in sorted(stored.items()):
            if name in contents.keys or len(contents.keys) < _MOST_KEYS:
                key = contents.keys.setdefault(name, Key(per_frame=name in lists))
                key.records += 1
                for feature in features:
                    key.add(feature)
        add_bounded(contents.classes, ((pair, 1) for pair in _classes(stored)), _MOST_CLASSES)
    return contents


def _classes(stored: dict[str, list[tf.train.Feature]]) -> list[tuple[bytes, int | None]]:
    """Each box's text and stored id. Either may be missing."""
    texts = [*stored.get("image/object/class/text", ()), *stored.get("region/label/string", ())]
    numbers = [*stored.get("image/object/class/label", ()), *stored.get("region/label/index", ())]
    names = [name for feature in texts for name in feature.bytes_list.value]
    ids = [number for feature in numbers for number in feature.int64_list.value]
    if len(ids) == len(names):
        return list(zip(names, ids, strict=True))
    return [(name, None) for name in names] or [(b"", number) for number in ids]


def _content_type(value: bytes) -> str:
    if not value:
        return "empty"
    for signature, look in _SIGNATURES.items():
        if value.startswith(signature):
            return look
    if value[:4] == b"RIFF" and value[8:12] == b"WEBP":
        return "WebP image"
    if value[:2] == b"BM" and int.from_bytes(value[2:6], "little") == len(value):
        return "BMP image"
    text = value[:_LONGEST_TEXT].decode(errors="surrogateescape")
    if len(value) > _LONGEST_TEXT:  # the cut may have split a character
        return "long text" if "".join(text[:-3].split()).isprintable() else "binary"
    return "text" if "".join(text.split()).isprintable() else "binary"
