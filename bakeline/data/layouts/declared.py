"""Records with a user's own keys, which the config declares one by one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.codecs.images import DEFAULT_OPTIONS, ImageOptions
from bakeline.data.core import keys
from bakeline.data.core.keys import Kind
from bakeline.data.core.plan import Layout
from bakeline.data.core.specs import STRING, Spec, Specs, dtype_named, stored_image
from bakeline.data.layouts.reviewed import with_reviewed_boxes
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.errors import ConfigError

STORED_AS = {"INT64": np.int64, "FLOAT": np.float32, "BYTES": STRING}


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
            dtype_named(self.dtype or "string")
        except TypeError:
            raise ConfigError(
                f'The feature "{self.key}" has the unknown dtype "{self.dtype}".'
            ) from None

    @property
    def stored_as(self) -> Any:
        return STORED_AS.get(self.type, STRING)

    @property
    def output_key(self) -> str:
        return self.name or self.key

    @property
    def holds_ids(self) -> bool:
        """Whether it is an IMAGE that gives a palette's indices in place of its colours."""
        is_map = keys.KINDS.get(self.output_key) in (Kind.CLASS_MASKS, Kind.LABEL_MAP)
        return is_map and self.channels == 1

    def spec(self, options: ImageOptions = DEFAULT_OPTIONS) -> Spec:
        shape = [None if size < 0 else size for size in self.shape]
        if self.type == "IMAGE":
            size = shape or [None, None]
            spec = stored_image([*size, self.channels], options.dtype, is_decoded=True)
            return spec if self.output_key == F.image else spec.but(range=None)
        dtype = dtype_named(self.dtype or self.stored_as)
        shape = [None] if self.type == "RAW" and not shape else shape
        return stored_image(shape, dtype) if self.output_key == F.image else Spec(shape, dtype)


@dataclass(frozen=True)
class DeclaredLayout(Layout):
    features: tuple[Feature, ...]
    options: ImageOptions = DEFAULT_OPTIONS

    def __post_init__(self) -> None:
        names = [feature.output_key for feature in self.features]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ConfigError(f'Two features are both called "{repeated[0]}". Give one a name.')

    @property
    def own_shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            f.output_key: (*(f.shape or (-1, -1)), f.channels) if f.type == "IMAGE" else f.shape
            for f in self.features
        }

    def specs(self) -> Specs:
        return with_reviewed_boxes({f.output_key: f.spec(self.options) for f in self.features})
