"""What can be wrong with the lengths of a record's lists, in words that may hold tensors."""

from typing import Any

Words = tuple[Any, ...]


def unequal(what: str, lengths: Any) -> Words:
    return f"The lists {what} have unequal lengths:", lengths, "values. Write each list in full."


def no_multiple(key: str, size: Any, unit: str, width: Any) -> Words:
    return f"{key} has", size, f"values, but needs a multiple of {unit}, which is", width


def unfilled(key: str, size: Any, shape: Any) -> Words:
    return f'"{key}" has', size, f"value(s), which do not fill the shape {list(shape)}."
