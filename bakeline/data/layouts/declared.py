"""Records with a user's own keys, which the config declares one by one."""

import math
from dataclasses import dataclass

import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.core.keys import Kind
from bakeline.data.layouts import annotation_checks
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.codecs import images, label_png
from bakeline.data.tf.example import Example
from bakeline.data.tf.layouts import parsing
from bakeline.errors import ConfigError

_STORED_AS = {"INT64": tf.int64, "FLOAT": tf.float32, "BYTES": tf.string}


@dataclass(frozen=True)
class Feature:
    """The fields of the Feature message."""

    key: str = ""
    type: str = ""
    name: str = ""
    shape: tuple[int, ...] = ()
    dtype: str = ""
    channels: int = 3

    def __post_init__(self) -> None:
        problems = {
            "needs a key and a type": not (self.key and self.type),
            "may have one -1 in its shape, and no other size below 1": (
                self.shape.count(-1) > 1 or any(size < 1 and size != -1 for size in self.shape)
            ),
            "needs a dtype if it is RAW or TENSOR, and none otherwise": (
                bool(self.dtype) != (self.type in ("RAW", "TENSOR"))
            ),
            "needs 1 or 3 channels": self.channels not in (1, 3),
            "is an IMAGE, whose shape is [height, width] or unset": (
                self.type == "IMAGE" and len(self.shape) not in (0, 2)
            ),
        }
        for problem, applies in problems.items():
            if applies:
                raise ConfigError(f'The feature "{self.key}" {problem}.')
        try:
            tf.as_dtype(self.dtype or "string")
        except TypeError:
            raise ConfigError(
                f'The feature "{self.key}" has the unknown dtype "{self.dtype}".'
            ) from None

    @property
    def stored_as(self) -> tf.DType:
        return _STORED_AS.get(self.type, tf.string)

    def decode(self, values: tf.Tensor, decoding: images.Decoding) -> tf.Tensor:
        """From the record's list, which is empty if the record lacks the key."""
        if self.type in _STORED_AS:
            return self._shaped(values, self.shape)
        data = self._shaped(values, ())
        static = [None if size < 0 else size for size in self.shape]
        if self.type == "IMAGE":
            image = self._image(data, decoding)
            return tf.ensure_shape(image, [*(static or [None, None]), self.channels])
        if self.type == "TENSOR":
            return tf.ensure_shape(tf.io.parse_tensor(data, tf.as_dtype(self.dtype)), static)
        return self._shaped(tf.io.decode_raw(data, tf.as_dtype(self.dtype)), self.shape or (-1,))

    def _image(self, data: tf.Tensor, decoding: images.Decoding) -> tf.Tensor:
        def picture() -> tf.Tensor:
            return images.decode_image(data, decoding, channels=self.channels)

        def indices() -> tf.Tensor:
            return tf.cast(images.decode_labels(data, decoding), decoding.dtype)

        holds_ids = keys.KINDS.get(self.name or self.key) in (Kind.CLASS_MASKS, Kind.LABEL_MAP)
        if holds_ids and self.channels == 1:
            return tf.cond(label_png.has_palette(data), indices, picture)
        return picture()

    def _shaped(self, values: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
        size, unit = tf.size(values), abs(math.prod(shape))
        rows = size // unit if -1 in shape else 1
        words = (f'"{self.key}" has', size, f"value(s), which do not fill the shape {list(shape)}.")
        values = checked(values, tf.equal(size, rows * unit), *words)
        if not shape:
            return values[0]
        # Given a constant shape, the graph optimizer takes it on trust and drops the check above.
        sides = [rows if side < 0 else tf.minimum(side, size + unit) for side in shape]
        shaped = tf.reshape(values, sides)
        shaped.set_shape([None if side < 0 else side for side in shape])
        return shaped


@dataclass(frozen=True)
class DeclaredLayout:
    features: tuple[Feature, ...]
    decoding: images.Decoding = images.PLAIN

    def __post_init__(self) -> None:
        names = [feature.name or feature.key for feature in self.features]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ConfigError(f'Two features are both called "{repeated[0]}". Give one a name.')

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Each key's shape, in which -1 is a size that varies."""
        return {
            f.name or f.key: (*(f.shape or (-1, -1)), f.channels) if f.type == "IMAGE" else f.shape
            for f in self.features
        }

    @tf.autograph.experimental.do_not_convert
    def decode(self, record: tf.Tensor) -> Example:
        lists = {feature.key: parsing.list_of(feature.stored_as) for feature in self.features}
        stored = tf.io.parse_single_example(record, lists)
        example = {f.name or f.key: f.decode(stored[f.key], self.decoding) for f in self.features}
        pictures = [f.name or f.key for f in self.features if f.type == "IMAGE"]
        for key in keys.of_kind(pictures, *keys.PER_PIXEL_KINDS) if F.image in pictures else ():
            if key != F.image:
                size = tf.shape(example[F.image])[:2]
                example[key] = annotation_checks.upright(example[key], 0, size)
        return example
