"""What is known of a key before any example is read."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

from bakeline.data.core.value_ranges import DECODING, KEEP_16_BITS, Range

STRING, BFLOAT16 = np.dtype(object), np.dtype(ml_dtypes.bfloat16)

StaticShape = tuple[int | None, ...]  # None is a size that varies


@dataclass(frozen=True, init=False)
class Spec:
    """Two are equal if their shapes and dtypes are. The other fields only serve checks.

    Attributes:
        rank: None where a user's function leaves it open. The shape is then empty.
        range: that of its values, if known. Coordinates have one only if they are in pixels.
        sampled: the range that a sample of volumes really fills, until they are normalised.
        changed_by: the step that last changed its values, until a later one has used them.
        is_target: whether a step made it of a volume's voxels, which must then stay in place.
    """

    shape: StaticShape
    dtype: np.dtype
    rank: int | None
    range: Range | None = field(compare=False)
    sampled: Range | None = field(compare=False)
    changed_by: str = field(compare=False)
    is_target: bool = field(compare=False)

    def __init__(
        self,
        shape: Sequence[int | None] | None,
        dtype: Any = np.float32,
        range: Range | None = None,
        sampled: Range | None = None,
        changed_by: str = "",
        is_target: bool = False,
    ) -> None:
        rank = None if shape is None else len(shape)
        values = tuple(shape or ()), np.dtype(dtype), rank, range, sampled, changed_by, is_target
        vars(self).update(zip((f.name for f in dataclasses.fields(self)), values, strict=True))

    def but(self, **changes: Any) -> "Spec":
        fields: dict[str, Any] = (
            vars(self) | {"shape": None if self.rank is None else self.shape} | changes
        )
        return Spec(**{name: value for name, value in fields.items() if name != "rank"})

    def fits(self, shape: Sequence[int | None]) -> bool:
        """Whether some array can have both shapes."""
        if self.rank != len(shape):
            return self.rank is None
        return all(
            None in pair or pair[0] == pair[1] for pair in zip(self.shape, shape, strict=True)
        )

    def __str__(self) -> str:
        return f"{name_of(self.dtype)} {'of any shape' if self.rank is None else self.shape}"


Specs = Mapping[str, Spec]


def name_of(dtype: np.dtype) -> str:
    return "string" if dtype == STRING else dtype.name


def dtype_named(name: Any) -> np.dtype:
    """Takes NumPy's and TensorFlow's dtypes and their names. Raises TypeError for any other."""
    name = getattr(name, "as_numpy_dtype", name)
    aliases: dict[str, Any] = {
        "string": STRING,
        "float": np.float32,
        "double": np.float64,
        "int": np.int32,
    }
    return np.dtype(aliases.get(name, name))


def stored_image(shape: Sequence[int | None], dtype: Any, *, is_decoded: bool = False) -> Spec:
    """With the range of its dtype, if that is uint8 or uint16."""
    if dtype == np.uint16:
        source = KEEP_16_BITS if is_decoded else DECODING
        return Spec(shape, dtype, Range(0, 65535, source, loose=True, has_16_bits=is_decoded))
    return Spec(shape, dtype, Range(0, 255, DECODING) if dtype == np.uint8 else None)


def stored_volume(channels: int, dtype: np.dtype, usual: tuple[float, float] | None) -> Spec:
    """usual is the range of nearly all values in a sample."""
    white = np.iinfo(dtype).max if dtype.kind in "iu" else 1
    sampled = usual and Range(usual[0] / white, usual[1] / white, "a sample of the volumes")
    return stored_image([None, None, None, channels], dtype).but(sampled=sampled)
