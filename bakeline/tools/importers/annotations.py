"""What the formats of boxes have in common: images, each with its boxed objects."""

import logging
import math
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from bakeline.errors import DataError

_LOG = logging.getLogger("bakeline")

PLACES_SHOWN = 3
MAX_MASK_PIXELS = 1 << 28

Box = tuple[float, float, float, float]  # xmin, ymin, xmax, ymax
_Id = TypeVar("_Id", int, str)


class Problem(NamedTuple):
    what: str
    cure: str
    is_error: bool = False  # If so, the box or image is left out, which needs --skip_bad.


Note = tuple[Problem, str]  # with the particulars, which a report puts after the place

_ALIKE = Problem(
    "class name(s) like another but for case, spaces or a full stop",
    "They are kept apart: is that meant?",
)


@dataclass(slots=True)
class Instance:
    """One object. Coordinates are pixels of the image as its annotator saw it."""

    place: str  # the file, and the line or annotation
    name: str
    box: Box | None  # None: that of the segmentation
    area: float | None = None
    is_crowd: bool = False
    difficult: bool = False
    truncated: bool = False
    group_of: bool = False
    occluded: bool = False
    depiction: bool = False
    ignore: bool = False
    absent: bool = False  # The annotation says that the object is not in the image.
    view: str = ""
    segmentation: Any = None  # COCO's polygons or RLE
    keypoints: Sequence[float] = ()  # x, y, visibility, x, y, visibility...
    covers_no_pixel: bool = False  # of the segmentation
    notes: tuple[Note, ...] = ()


@dataclass(slots=True)
class AnnotatedImage:
    place: str
    name: str  # as the annotations give it
    path: str | None  # None if there is no such file; notes then say why
    source_id: str
    stated_size: tuple[float, float] | None  # width, height
    instances: list[Instance] = field(default_factory=list)
    notes: tuple[Note, ...] = ()
    class_lists: dict[str, list[str]] = field(default_factory=dict)  # LVIS's, as class names
    split: str = ""  # such as train or val, where the dataset says


@dataclass(frozen=True)
class Annotations:
    images: list[AnnotatedImage]
    class_ids: dict[str, int] = field(default_factory=dict)  # if the format numbers its classes
    keypoint_names: dict[str, list[str]] = field(default_factory=dict)  # by class
    unread: set[str] = field(default_factory=set)  # names of columns, keys or elements
    source_ids: dict[str, int | str] = field(default_factory=dict)  # the format's own, by class
    has_text_image_ids: bool = False


class Problems:
    """Counts what is wrong with the input, so that one run reports all of it."""

    def __init__(self) -> None:
        self._counts: dict[Problem, int] = {}
        self._places: dict[Problem, list[str]] = {}

    def add(self, problem: Problem, place: str) -> None:
        self._counts[problem] = self._counts.get(problem, 0) + 1
        if self._counts[problem] <= PLACES_SHOWN:
            self._places.setdefault(problem, []).append(place)

    def add_notes(self, noted: Instance | AnnotatedImage) -> bool:
        """Returns whether one is an error, so that the box or image is to be left out."""
        for problem, particulars in noted.notes:
            self.add(problem, f"{noted.place}: {particulars}")
        return any(problem.is_error for problem, _ in noted.notes)

    def report(self, *, skip_bad: bool = False, strict: bool = False) -> None:
        """Logs the warnings and raises the errors."""
        errors = [p for p in self._counts if strict or (p.is_error and not skip_bad)]
        for problem in self._counts:
            if problem not in errors:
                _LOG.warning("%s%s", "Left out: " * problem.is_error, self._describe(problem))
        if errors:
            advice = "--strict allows none of these." if strict else "--skip_bad leaves these out."
            raise DataError("\n".join([*map(self._describe, errors), advice]))

    def _describe(self, problem: Problem) -> str:
        count, places = self._counts[problem], self._places[problem]
        more = [f"and {count - len(places):,} more"] if count > len(places) else []
        return "\n    ".join([f"{count:,} {problem.what}. {problem.cure}", *places, *more])


def distinct_names(names: Mapping[_Id, str]) -> dict[_Id, str]:
    """Of classes that share a name, all but one get their id after it, as in "crane (7)".

    Category 0 is the last to keep the name, since Roboflow's is an unused copy of another.
    """
    keepers: dict[str, _Id] = {}
    for key in sorted(names, key=lambda key: (str(key) == "0", len(str(key)), key)):
        keepers.setdefault(names[key], key)
    return {key: name if keepers[name] == key else f"{name} ({key})" for key, name in names.items()}


def alike(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The pairs of names that differ only in case, spaces or a full stop."""
    spellings: dict[str, str] = {}
    for name in names:
        folded = "".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        if (other := spellings.setdefault(folded, name)) != name:
            yield name, other


def report_alike(names: Iterable[str], place: str, problems: Problems) -> None:
    """For the classes of a list or of folders, whose author could see both names."""
    for name, other in alike(names):
        problems.add(_ALIKE, f'{place}: "{name}" and "{other}"')


def number(value: Any, place: str, name: str) -> float:
    """A number, or text that spells one. An empty value is NaN."""
    if value is None or value == "":
        return math.nan
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise DataError(
            f"{place}: {name} is {str(value)[:40]!r}. Write a number, such as 12 or 12.5."
        ) from None


def stated_size(width: float, height: float) -> tuple[float, float] | None:
    """Annotation tools write 0 for a size that they do not know."""
    return (width, height) if 1 <= width < math.inf and 1 <= height < math.inf else None
