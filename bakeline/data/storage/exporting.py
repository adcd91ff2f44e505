"""Writes batches to one HDF5 or .npz file, in order, holding one batch at a time."""

import contextlib
import itertools
import logging
import os
import re
import tempfile
import urllib.parse
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from tqdm import tqdm

from bakeline.bools import plain_bools
from bakeline.data.core import keys
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.storage import writing
from bakeline.errors import ConfigError, DataError, import_extra

_LOG = logging.getLogger("bakeline")

# Of segmentation records, under either name, and of COCO-Stuff and LIP. In these, 0 is a class.
_LABEL_MAPS = (keys.LABELS, "label_mask", "gt-seg", "seg")


def as_numpy(value: Any) -> np.ndarray:
    """A tensor of any library, or a list, as an array of numbers, or of bytes objects."""
    if hasattr(value, "detach"):  # PyTorch
        value = value.detach().cpu()
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
    array = value.get() if type(value).__module__.startswith("cupy") else np.asarray(value)
    if array.dtype.kind in "OSU":
        # NumPy's own strings drop their trailing zeros, so a list is not read through them.
        given = np.asarray(value, object) if array.dtype.kind != "O" else array
        return np.array(list(map(_as_bytes, given.flat)), object).reshape(array.shape)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else plain_bools(array)


def _as_bytes(text: Any) -> bytes:
    if not isinstance(text, str | bytes):
        raise TypeError("it is neither numbers nor text")
    return text.encode(errors="surrogateescape") if isinstance(text, str) else text


class _Stored(NamedTuple):
    """One array of the file."""

    shape: tuple[int, ...]
    dtype: np.dtype
    batches: Iterable[np.ndarray]


class _Column:
    """One key's batches, kept on disk until their common shape is known."""

    def __init__(self, key: str, spool: IO[bytes], fill: int) -> None:
        self.key, self._spool, self._fill = key, spool, fill
        self._offsets: list[int] = []
        self._shapes: list[tuple[int, ...]] = []
        self.shape: tuple[int, ...] = ()
        self._dtype: Any = None
        self._lengths: _Column | None = None  # of text
        self._is_binary = False  # whether some text ends in a zero byte
        self._is_large = False  # whether a float64 cannot hold some integer

    def append(self, value: Any) -> None:
        try:
            array = np.atleast_1d(as_numpy(value))
        except (TypeError, ValueError) as error:
            raise DataError(f'"{self.key}" cannot be stored: {error}.') from error
        if array.dtype == object:
            self._lengths = self._lengths or _Column(self.key, self._spool, 0)
            self._lengths.append(np.frompyfunc(len, 1, 1)(array).astype(np.int64))
            self._is_binary |= any(text.endswith(b"\0") for text in array.flat)
            array = np.array(array.tolist(), "S").reshape(array.shape)
        if not self._offsets:
            self.shape, self._dtype = (0, *array.shape[1:]), array.dtype
        if array.ndim != len(self.shape) or not self._can_join(array):
            raise DataError(
                f'"{self.key}" changes from {self._dtype} {list(self.shape[1:])} to {array.dtype} '
                f"{list(array.shape[1:])} in batch {len(self._offsets)}. Give it one type."
            )
        self.shape = (self.shape[0] + len(array), *map(max, self.shape[1:], array.shape[1:]))
        self._dtype = np.promote_types(self._dtype, array.dtype)
        self._shapes.append(array.shape)
        self._offsets.append(self._spool.tell())
        np.save(self._spool, array)

    def _can_join(self, array: np.ndarray) -> bool:
        """NumPy would turn numbers into text, and round large integers to floats."""
        if array.dtype.kind in "iu":
            self._is_large |= max(int(array.max(initial=0)), -int(array.min(initial=0))) > 2**53
        is_rounded = self._is_large and np.promote_types(self._dtype, array.dtype).kind in "fc"
        return (array.dtype.kind == "S") == (self._dtype.kind == "S") and not is_rounded

    def arrays(self) -> dict[str, _Stored]:
        """The values, and what tells them from their padding, by what follows the key's name."""
        arrays = {"": _Stored(self.shape, self._dtype, self._batches())}
        if self._lengths and self._is_binary:
            as_bytes = (batch[..., None].view(np.uint8) for batch in self._batches())
            arrays[""] = _Stored((*self.shape, self._dtype.itemsize), np.dtype(np.uint8), as_bytes)
            arrays[".length"] = self._lengths.arrays()[""]
        if any(shape[1:] != self.shape[1:] for shape in self._shapes):
            rows = (np.tile(np.array(sizes, np.int64), (n, 1)) for n, *sizes in self._shapes)
            shape = (self.shape[0], len(self.shape) - 1)
            arrays[".shape"] = _Stored(shape, np.dtype(np.int64), rows)
        return arrays

    def _batches(self) -> Iterator[np.ndarray]:
        for offset in self._offsets:
            self._spool.seek(offset)
            array = np.load(self._spool)
            padded = np.zeros((len(array), *self.shape[1:]), self._dtype)
            if self._fill and not self._lengths:
                padded[...] = np.array(self._fill).astype(self._dtype)
            padded[tuple(map(slice, array.shape))] = array
            yield padded


def _name_of(key: str, every: Collection[str]) -> str:
    """Escapes a key that HDF5 or an unzip program would take for a path to some other place."""
    parts = key.split("/")
    folders = itertools.accumulate(parts[:-1], "{}/{}".format)
    is_plain = not ({"", ".", ".."} & set(parts) or re.search(r"[\\\0]|^\w:", key))
    if is_plain and not any(folder in every for folder in folders):
        return key
    return urllib.parse.quote(key, safe="").replace(".", "%2E") or "%"


def _named_arrays(columns: Mapping[str, _Column]) -> dict[str, _Stored]:
    arrays: dict[str, _Stored] = {}
    for key, column in columns.items():
        name, own = _name_of(key, columns), column.arrays()
        for ending, array in own.items():
            if arrays.setdefault(name + ending, array) is not array:
                raise DataError(f'Two arrays would be named "{name}{ending}". Leave that key out.')
        if (names := [name + ending for ending in own]) != [key]:
            _LOG.info('"%s" is stored as %s.', key, " and ".join(names))
    return arrays


def _write_hdf5(path: Path, arrays: Iterable[tuple[str, _Stored]]) -> None:
    with import_extra("h5py", extra="convert").File(path, "w") as file:
        for name, array in arrays:
            dataset, row = file.create_dataset(name, array.shape, array.dtype), 0
            for batch in array.batches:
                dataset[row : row + len(batch)] = batch
                row += len(batch)


def _write_npz(path: Path, arrays: Iterable[tuple[str, _Stored]]) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                description = np.lib.format.dtype_to_descr(array.dtype)
                header = {"descr": description, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_2_0(member, header)
                for batch in array.batches:
                    member.write(batch.tobytes())


WRITERS: dict[str, Callable[[Path, Iterable[tuple[str, _Stored]]], None]] = {
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
    ".npz": _write_npz,
}


def write_batches(
    batches: Iterable[Mapping[str, Any]],
    path: str | os.PathLike[str],
    *,
    suffix: str | None = None,
    overwrite: bool = False,
    ignore_label: int = keys.IGNORE_LABEL,
    padding_class: int = 0,
) -> int:
    """Joins each key's batches along their first axis. Returns the number of rows.

    Where batches differ in shape, they are padded at the end: label maps with ignore_label, box
    classes with padding_class, and all else with zeros. KEY.shape then has each row's own sizes.
    Text is stored as bytes; if any ends in a zero byte, as uint8 with KEY.length. The format
    follows suffix, by default path's own.
    """
    path = Path(path).expanduser()
    write = WRITERS.get((suffix or path.suffix).lower())
    if write is None:
        raise ConfigError(f"{path} must end in one of {', '.join(WRITERS)}.")
    if write is _write_hdf5:
        import_extra("h5py", extra="convert")  # before the long work, not after it
    fills = dict.fromkeys(_LABEL_MAPS, ignore_label) | {F.groundtruth_classes: padding_class}
    with contextlib.ExitStack() as stack:
        (draft,) = stack.enter_context(writing.atomic_files([path], overwrite=overwrite))
        spool = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))
        columns: dict[str, _Column] = {}
        for number, batch in enumerate(tqdm(batches, "Reading", unit=" batches", disable=None)):
            columns = columns or {key: _Column(key, spool, fills.get(key, 0)) for key in batch}
            if batch.keys() != columns.keys():
                raise DataError(
                    f"Batch {number} has the keys {sorted(batch)}, not {sorted(columns)}."
                )
            for key, column in columns.items():
                column.append(batch[key])
        if not columns:
            raise DataError(f"There is no batch to write to {path}.")
        arrays = _named_arrays(columns).items()
        write(draft, tqdm(arrays, "Writing", unit=" keys", delay=1, disable=None))
    return max(column.shape[0] for column in columns.values())
