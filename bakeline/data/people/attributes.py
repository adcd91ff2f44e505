"""The attribute tables of Market-1501 and DukeMTMC, alone or joined to the images."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.people import files
from bakeline.data.people.dataset import Dataset, Row
from bakeline.data.people.items import INTEGER
from bakeline.data.people.reid import ReidDataset
from bakeline.errors import DataError

UNKNOWN = -1


@dataclass(frozen=True)
class Schema:
    """A table: its MATLAB variable, each plain column's number of classes, and the colours."""

    variable: str
    classes: dict[str, int]
    colors: dict[str, list[str]]
    has_undefined_values: bool = False

    @property
    def info(self) -> dict[str, Any]:
        counts = {key: len(names) for key, names in self.colors.items()}
        return {"attributes": self.classes | counts, "colors": dict(self.colors)}


_CARRIED = ["hat", "backpack", "bag", "handbag"]
MARKET = Schema(
    "market_attribute",
    dict.fromkeys(["gender", "hair", "up", "down", "clothes", *_CARRIED], 2) | {"age": 4},
    {
        "upcolor": ["black", "white", "red", "purple", "yellow", "gray", "blue", "green"],
        "downcolor": [
            *("black", "white", "pink", "purple", "yellow", "gray", "blue", "green", "brown")
        ],
    },
)
DUKE = Schema(
    "duke_attribute",
    dict.fromkeys(["gender", "top", "boots", *_CARRIED, "shoes"], 2),
    {
        "upcolor": ["black", "white", "red", "purple", "gray", "blue", "green", "brown"],
        "downcolor": ["black", "white", "red", "gray", "blue", "green", "brown"],
    },
    has_undefined_values=True,
)


class AttributeDataset(Dataset):
    """One item for each identity, with an integer for each attribute. `data` adds the `pid`."""

    def __init__(self, name: str, rows: list[Row], schema: Schema) -> None:
        super().__init__(name, rows, dict.fromkeys(schema.info["attributes"], INTEGER), schema.info)


class AttributeReidDataset(ReidDataset):
    """Each image with the attributes of its identity. Junk and distractors have -1 for all."""

    def __init__(self, name: str, images: ReidDataset, table: AttributeDataset) -> None:
        by_pid = {row["pid"]: row for row in table.data}
        rows = [{**row, "pid": row.get("original_pid", row["pid"])} for row in images.data]
        for row in rows:
            if row["pid"] > 0 and row["pid"] not in by_pid:
                raise DataError(
                    f"{row['path']} shows identity {row['pid']}, which {table.name} lacks. "
                    "Give `attribute` the same split as `reid`, and no limit."
                )
            row.update(by_pid.get(row["pid"]) or dict.fromkeys(table.header, UNKNOWN))
        super().__init__(name, rows, images.transform, images.seed, renumber=images.is_renumbered)
        self.header |= table.header
        self.info |= table.info


def read_rows(path: str, schema: Schema, split: str) -> list[Row]:
    """One row for each identity. Values count from 0. An undefined one, or no colour, is -1."""
    table = files.read_struct(path, schema.variable).get(split)
    place = f"{path}: {schema.variable}.{split}"
    if not isinstance(table, dict):
        raise DataError(f"{place} is missing, or is not a struct of columns.")
    pids = _column(table, "image_index", place)
    if len(set(pids.tolist())) < len(pids):
        raise DataError(f"{place}.image_index names an identity twice.")

    def values(key: str, classes: int) -> np.ndarray:
        column = _column(table, key, place) - 1
        if len(column) != len(pids):
            raise DataError(f"{place}.{key} has {len(column)} values for {len(pids)} identities.")
        undefined = (column < 0) | (column >= classes)
        if undefined.any() and not schema.has_undefined_values:
            raise DataError(
                f"{place}.{key} is not 1 to {classes} for identity {pids[undefined].tolist()}."
            )
        return np.where(undefined, UNKNOWN, column)

    columns = {"pid": pids} | {key: values(key, count) for key, count in schema.classes.items()}
    for key, names in schema.colors.items():
        worn = np.array([values(key.removesuffix("color") + name, 2) == 1 for name in names])
        columns[key] = np.where(worn.any(axis=0), worn.argmax(axis=0), UNKNOWN)
    return [{key: int(column[n]) for key, column in columns.items()} for n in range(len(pids))]


def _column(table: dict[str, Any], key: str, place: str) -> np.ndarray:
    if key not in table:
        raise DataError(f"{place} has no column {key}.")
    try:
        return np.array([int(value) for value in np.ravel(table[key])], np.int64)
    except (TypeError, ValueError) as error:
        raise DataError(f"{place}.{key} holds something other than numbers: {error}") from error
