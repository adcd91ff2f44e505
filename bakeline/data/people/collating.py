"""Stacks items into a batch, filling in the keys that some of them lack."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.people.items import Array, Field, Header, Item
from bakeline.errors import DataError


@dataclass(frozen=True)
class Collate:
    """Maps items, or (item, dataset name) pairs, to a dict of stacked arrays and lists of strings.

    The batch has every key of the header and of the items. Pairs add `split_info`, which maps each
    dataset's name to its rows in the batch.
    """

    header: Header

    def __call__(self, elements: Sequence[Any]) -> Item:
        items = []
        split_info: dict[str, list[int]] = {}
        for row, element in enumerate(elements):
            if isinstance(element, tuple):
                element, name = element
                split_info.setdefault(str(name), []).append(row)
            items.append(element)
        keys = dict.fromkeys(key for keyed in (self.header, *items) for key in keyed)
        batch = {key: self._column(key, items) for key in keys}
        return {**batch, "split_info": split_info} if split_info else batch

    def _column(self, key: str, items: list[Item]) -> Any:
        present = [item[key] for item in items if key in item]
        shapes = list(dict.fromkeys(np.shape(value) for value in present))
        if len(shapes) > 1:
            raise DataError(
                f"{key} has the shapes {shapes[0]} and {shapes[1]} in one batch. "
                "End each dataset's transform with a resize to the same size."
            )
        field = self.header.get(key) or _field_like(present[0])
        if len(present) < len(items):
            blank = field.blank(*shapes)
            present = [item.get(key, blank) for item in items]
        return list(map(str, present)) if field.dtype is str else np.stack(present).view(Array)


def _field_like(value: Any) -> Field:
    """For a key that a user's wrapper added to the items."""
    if isinstance(value, str):
        return Field((), "", str)
    if np.asarray(value).dtype.kind == "f":
        return Field(np.shape(value), np.nan, np.asarray(value).dtype.type)
    return Field(np.shape(value), -1, np.int64)
