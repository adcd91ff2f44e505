"""An array in an open file, with what the file says about its geometry."""

import contextlib
import math
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.bools import plain_bools
from bakeline.errors import BakelineError, DataError

MOST_BYTES_IN_MEMORY = 64 << 20  # of an array that is unpacked; a larger one goes to a file

_MICRONS_PER_UNIT = {
    **dict.fromkeys(("Å", "angstrom"), 1e-4),
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("cm", "centimeter"), 1e4),
    **dict.fromkeys(("m", "meter"), 1e6),
    "inch": 25400.0,
}


@dataclass(frozen=True)
class StoredArray:
    """An array in an open file. Slicing data reads only that part, where the format allows."""

    location: str
    data: Any
    axes: str | None = None  # A letter for each dimension, if the file names them.
    spacing: tuple[float, ...] = ()  # In microns, for the last spatial dimensions, in file order.
    spacing_caveat: str = ""  # What of spacing the file only implies.
    unwritten: float = 0  # The share of the values that the file does not hold.
    orientation: str = ""  # Where its axes point in the body, such as "RAS".

    def read(self, region: tuple[slice | int, ...]) -> np.ndarray:
        with as_data_error(self.location):
            return plain_bools(np.asarray(self.data[region]))


class Unpacked:
    """An array that cannot be read in parts. It is decoded whole, once, when a part is wanted."""

    def __init__(
        self, shape: tuple[int, ...], dtype: Any, decode: Callable[[], np.ndarray]
    ) -> None:
        self.shape, self.dtype, self._decode = shape, np.dtype(dtype), decode
        self._values: np.ndarray | None = None
        self._lock = threading.Lock()

    @classmethod
    def of_planes(
        cls, shape: tuple[int, ...], dtype: Any, plane: Callable[[int], Any]
    ) -> "Unpacked":
        """plane gives the values at one index of the first axis, and is asked in rising order."""

        def decode() -> np.ndarray:
            values = scratch(shape, dtype)
            for index in range(shape[0]):
                values[index] = plane(index)
            return values

        return cls(shape, dtype, decode)

    def __getitem__(self, region: Any) -> np.ndarray:
        with self._lock:
            if self._values is None:
                self._values = self._decode()
        return self._values[region]


def scratch(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros, in memory or in a temporary file that goes when they do."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= MOST_BYTES_IN_MEMORY:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)


@contextlib.contextmanager
def as_data_error(location: str) -> Iterator[None]:
    """Catches any error, as each library and codec has its own types for a damaged file."""
    try:
        yield
    except (BakelineError, MemoryError):
        raise
    except Exception as error:
        raise DataError(
            f"{location} cannot be read ({error}). It may be cut off, damaged or misnamed."
        ) from error


def microns(size: float, unit: str | None) -> float:
    """Microns have many spellings, and are also what is left when no unit is given."""
    return size * _MICRONS_PER_UNIT.get(unit or "", 1.0)


def axis_letters(names: Iterable[Any], rank: int) -> str | None:
    """Of names such as ["z", "y", "x"], ["channel", "y", "x"] or ["zyx"], if they fit the rank."""
    words = [name.decode() if isinstance(name, bytes) else str(name or "") for name in names]
    text = "".join({"channel": "c", "time": "t"}.get(word.lower(), word) for word in words)
    letters = "".join(filter(str.isalpha, text)).upper()
    return letters if len(letters) == rank else None
