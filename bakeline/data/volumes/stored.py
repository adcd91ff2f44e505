"""An array in a file, with what the file says about its geometry."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.bools import plain_bools
from bakeline.data.storage import files
from bakeline.data.volumes import scratch
from bakeline.errors import BakelineError, DataError

_MICRONS_PER_UNIT = {
    **dict.fromkeys(("pm", "picometer"), 1e-6),
    **dict.fromkeys(("å", "a", "angstrom", "ångström"), 1e-4),
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("cm", "centimeter"), 1e4),
    **dict.fromkeys(("dm", "decimeter"), 1e5),
    **dict.fromkeys(("m", "meter"), 1e6),
    **dict.fromkeys(("km", "kilometer"), 1e9),
    **dict.fromkeys(("in", "inch", "inche"), 25400.0),
    **dict.fromkeys(("ft", "foot"), 304800.0),
}


@dataclass(frozen=True, eq=False)
class StoredArray:
    """Slicing data reads only that part, where the format allows."""

    location: str
    data: Any
    axes: str | None = None  # A letter for each dimension, if the file names them.
    spacing: tuple[float, ...] = ()  # In microns, for the last spatial dimensions, in file order.
    spacing_caveat: str = ""  # What of spacing the file only implies.
    origin: tuple[float, ...] | None = None  # Like spacing. () is unset, in a format that has one.
    space: Any = None  # A NIfTI file's nifti_files.Space.
    unwritten: float = 0  # The share of the values that the file does not hold.
    fill_value: Any = 0  # What those read as.
    omits_fill: bool = False  # Whether the format's writers leave out chunks of that value.
    rounding: float = 0  # How far the file's scaling may have moved a whole number.
    quirk: str = ""  # Why caches that did not know of it hold other values.
    sources: tuple[str, ...] = ()  # Absolute: its files, and every folder of its chunks.

    def read(self, region: tuple[slice | int, ...]) -> np.ndarray:
        with as_data_error(self.location):
            return plain_bools(np.asarray(self.data[region]))


class OnDemand:
    """An array that is opened when a part is wanted. Threads may share it."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, open_: Callable[[], Any]) -> None:
        self.shape, self.dtype, self._open = shape, np.dtype(dtype), open_
        self._opened: Any = None
        self._lock = threading.Lock()

    def opened(self) -> Any:
        with self._lock:
            self._opened = opened = self._open() if self._opened is None else self._opened
        return opened

    def close(self) -> None:
        """A read that has begun still ends."""
        self._opened = None

    def __getitem__(self, region: Any) -> np.ndarray:
        return self.opened()[region]


class Packed(OnDemand):
    """An array that cannot be read in parts. To open it is to decode all of it."""

    def watch(self, paths: Iterable[str]) -> None:
        """From now on, to open it is an error if one of these files has changed."""
        decode, states = self._open, {path: files.state_of(path) for path in paths}

        def checked() -> np.ndarray:
            try:
                return decode()
            finally:  # A change is the cause of any other error too.
                require_unchanged(states.items())

        self._open = checked

    @classmethod
    def of_planes(cls, shape: tuple[int, ...], dtype: Any, plane: Callable[[int], Any]) -> "Packed":
        """plane gives the values at one index of the first axis, and is asked in rising order."""

        def decode() -> np.ndarray:
            values = scratch.zeros(shape, dtype)
            for index in range(shape[0]):
                values[index] = plane(index)
            return values

        return cls(shape, dtype, decode)


def require_unchanged(states: Iterable[tuple[str, files.FileState | None]]) -> None:
    for path, state in states:
        if files.state_of(path) != state:
            raise changed(path)


def changed(path: str) -> DataError:
    return DataError(f"{path} changed after it was opened. Build the dataset, or open it, again.")


@contextlib.contextmanager
def as_data_error(location: str) -> Iterator[None]:
    """Catches any error, as each library and codec has its own types for a damaged file."""
    try:
        yield
    except (BakelineError, MemoryError):
        raise
    except Exception as error:
        cause = "It may be cut off, damaged or misnamed."
        if isinstance(error, BlockingIOError):  # HDF5's lock
            cause = "Close it in the program that is writing to it."
        elif isinstance(error, PermissionError | FileNotFoundError):
            cause = "Check that it is there, and that you may read it."
        raise DataError(f"{location} cannot be read ({error}). {cause}") from error


def microns(size: float, unit: str | None) -> float:
    """Microns have many spellings, and are also what is left when no unit is given."""
    name = (unit or "").strip().lower().removesuffix("s").replace("metre", "meter")
    return size * _MICRONS_PER_UNIT.get(name, 1.0)


def axis_letters(names: Iterable[Any], rank: int) -> str | None:
    """Of names such as ["z", "y", "x"], ["channel", "y", "x"] or ["zyx"], if they fit the rank."""
    words = [name.decode() if isinstance(name, bytes) else str(name or "") for name in names]
    text = "".join({"channel": "c", "time": "t"}.get(word.lower(), word) for word in words)
    letters = "".join(filter(str.isalpha, text)).upper()
    return letters if len(letters) == rank else None
