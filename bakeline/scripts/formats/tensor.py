"""Arrays of any dtype in .npy files, one record for each."""

import os
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from absl import flags

from bakeline.errors import DataError
from bakeline.scripts import console, formats
from bakeline.scripts.formats import Conversion
from bakeline.tools.importers import input_files


def define_flags(values: flags.FlagValues) -> None:
    formats.define_paths(
        values,
        images="The files of the key `image`. For several, use commas or a quoted glob.",
        tensors="KEY=FILES, once for each other key, as in --tensors='mask=masks/*.npy'. Globs are "
        "paired by name, and lists by position.",
    )


def prepare(values: flags.FlagValues) -> Conversion:
    columns = _paired(_patterns_by_key(values))
    for key, paths in columns.items():
        _check_alike(key, paths)
    count = len(next(iter(columns.values())))
    return Conversion(records=_records(columns), count=count, config=formats.ONE_ORDERED_EPOCH)


def _patterns_by_key(values: flags.FlagValues) -> dict[str, list[str]]:
    patterns = {"image": list(values.images)} if values.images else {}
    for text in values.tensors or ():
        key, _, pattern = text.partition("=")
        if not key or not pattern:
            raise console.UsageError(f"--tensors={text} must be KEY=FILES, as in mask=a.npy.")
        patterns.setdefault(key, []).append(pattern)
    if not patterns:
        raise console.UsageError("--images or --tensors must be given.")
    return patterns


def _paired(patterns: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Each key's files, in the order of the first key's."""
    flag = {key: "--images" if key == "image" else f"--tensors={key}" for key in patterns}
    found = {key: input_files.find(given, flag=flag[key]) for key, given in patterns.items()}
    first, *others = patterns
    for key in others:
        listed = input_files.is_listed([*patterns[first], *patterns[key]])
        found[key] = input_files.pair(
            found[first], found[key], listed=listed, flags=(flag[first], flag[key])
        )
    return found


def _open(path: str) -> np.ndarray:
    """Maps the file, so that its header is checked against its size and nothing is unpickled."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, IsADirectoryError) as error:
        raise DataError(
            f"{path} cannot be read ({error}). Give .npy files of numbers, bools or text."
        ) from error


def _check_alike(key: str, paths: Sequence[str]) -> None:
    from bakeline.data.layouts import tensor

    first = None
    for path in paths:
        array = _open(path)
        spec = tensor.spec_of(key, tensor.stored_dtype(path, array.dtype), array.shape)
        first = first or spec
        if spec != first:
            raise DataError(
                f"{path} is {spec.dtype.name} {spec.shape}, but {paths[0]} is {first.dtype.name} "
                f"{first.shape}. The arrays of one key need one dtype, rank and channel count."
            )


def _records(columns: Mapping[str, Sequence[str]]) -> Iterator[bytes]:
    from bakeline.data.layouts import tensor

    for paths in zip(*columns.values(), strict=True):
        arrays = dict(zip(columns, map(_open, paths), strict=True))
        try:
            yield tensor.encode({"name": os.fsencode(os.path.basename(paths[0])), **arrays})
        except DataError as error:
            raise DataError(f"{paths[0]}: {error}") from None
