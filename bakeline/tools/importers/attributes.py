"""What an annotation says besides its class and its shape: flags, a rotation and the like.

Names match in any case and punctuation. A flag of -1 or "unknown" is stored as 0. "ignore", or a
score of 0, gives the weight 0, and "outside" or "negative" leaves the object out. A rotation counts
only in a tool's known form, or beside a segmentation, since tools differ in its unit and pivot.
"""

import functools
import math
import re
from array import array
from collections.abc import Collection, Iterable
from typing import Any

from bakeline.errors import DataError
from bakeline.tools.importers.annotations import Instance, Problem

# By the name of the field of an Instance. Spellings are less case, spaces and punctuation.
FLAGS = {
    "is_crowd": "iscrowd crowd",
    "difficult": "difficult isdifficult",
    "truncated": "truncated istruncated",
    "group_of": "groupof isgroupof isgroup",
    "occluded": "occluded isoccluded",
    "depiction": "depiction isdepiction",
    "ignore": "ignore ignored isignore isignored",
    "absent": "outside negative isnegative",
}
_FLAG_OF = {spelling: flag for flag, spellings in FLAGS.items() for spelling in spellings.split()}

_YES = ("1", "true", "yes")
_NO = ("0", "false", "no", "", "none", "unspecified")
_UNKNOWN = ("-1", "unknown", "unsure", "undefined", "?", "-", "na", "n/a", "#n/a", "nan", "null")

_ANGLE = re.compile(r"(?:b?box)?(?:rotation|rotated?|rot|angle|theta)+(?:deg|rad|degrees|radians)?")
_NUMBER = re.compile(r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?")
_SCORES = ("score", "confidence", "conf")
# What records have no key for, each with the values that make no difference.
_NOT_KEPT = {
    **dict.fromkeys(("isinside", "isreflected"), _NO),
    **dict.fromkeys(_SCORES, ("1", "", "none")),
}
BOX_MODES = ("bboxmode", "boxmode", "bboxformat", "boxformat")

_UNKNOWN_FLAG = Problem("flag(s) that are neither yes nor no", "They are stored as 0.")
_IGNORED = Problem("box(es) marked to be ignored", "They get the weight 0.")
_DROPPED = Problem(
    "value(s) that qualify a box, and that records have no key for",
    "The boxes are stored as ordinary ones. Delete those that should not be trained on.",
)
_ABSENT = Problem("box(es) left out that are marked as outside or negative", "They show no object.")
_NOT_TURNED = Problem(
    "box(es) with an angle, whose unit and pivot differ from tool to tool",
    "If it turns the box, give the upright box around the object instead. If not, rename it.",
    True,
)
_BOX_MODE = Problem(
    "box(es) with a box mode, which only --format=coco reads",
    "Name the coordinates for what they are, and delete the mode.",
    True,
)
ENCLOSED = Problem(
    "rotated box(es)", "Records hold upright boxes, so each became the one around its corners."
)


@functools.lru_cache(maxsize=1024)
def normalized(name: str) -> str:
    return re.sub(r"\((?:px|pixels?)\)|[\W_]", "", name.lower())


def flag_named(name: str) -> str | None:
    return _FLAG_OF.get(normalized(name))


def apply(
    instance: Instance, said: Iterable[tuple[str, Any]], *, checked: Collection[str] = ()
) -> set[str]:
    """Sets the flags that said names, and notes what is not kept. Returns the names not known.

    checked lists the flags that the format itself defines. In them, nonsense is an error.
    """
    unknown = set()
    for name, value in said:
        key = normalized(name)
        if flag := flag_named(name):
            text = _plain(value)
            is_degree = flag not in checked and _NUMBER.fullmatch(text) and text[0] != "-"
            if text in _YES or (is_degree and text not in _NO):  # as in VisDrone's occlusion of 2
                setattr(instance, flag, True)
            elif text not in _NO:
                if flag in checked and text not in _UNKNOWN:
                    raise DataError(f"{instance.place}: {name} is {text!r}. Write 0 or 1.")
                instance.notes += ((_UNKNOWN_FLAG, f"{name} is {text}"),)
        elif key in _SCORES and _plain(value) == "0":  # as MOT and VisDrone mark ignored boxes
            instance.ignore = True
        elif key in _NOT_KEPT:
            if (text := _plain(value)) not in _NOT_KEPT[key]:
                instance.notes += ((_DROPPED, f"{name} is {text}"),)
        elif key in BOX_MODES:
            if text := _plain(value):
                instance.notes += ((_BOX_MODE, f"{name} is {text}"),)
        elif _ANGLE.fullmatch(key):
            if (text := _plain(value)) not in _NO and (text in _YES or _NUMBER.match(text)):
                _follow_outline(instance, f"{name} is {text}")
            elif text not in _NO:  # such as a view's "front"
                unknown.add(name)
        else:
            unknown.add(name)
    if instance.ignore:
        instance.notes += ((_IGNORED, instance.name),)
    if instance.absent:
        instance.notes += ((_ABSENT, instance.name),)
    return unknown


def _follow_outline(instance: Instance, angle: str) -> None:
    """A box may or may not be turned already, but an outline shows where the object is."""
    outline = instance.segmentation
    if isinstance(outline, dict):  # The tools that write masks take the box from the pixels.
        return
    if isinstance(outline, list) and all(isinstance(each, array) for each in outline):
        x, y = ({value for each in outline for value in each[axis::2]} for axis in (0, 1))
        if min(len(x), len(y)) > 2:  # An upright rectangle may be the box before its turn.
            instance.box = min(x), min(y), max(x), max(y)
            return
    instance.notes += ((_NOT_TURNED, angle),)


def turn(instance: Instance, degrees: Any) -> None:
    """Turns the box about its centre, as CVAT and roLabelImg mean it, and encloses it."""
    try:
        angle = float(degrees or 0) % 180
    except (TypeError, ValueError, OverflowError):
        angle = math.nan
    if angle == 0 or instance.box is None:
        return
    xmin, ymin, xmax, ymax = instance.box
    if math.isnan(angle) or instance.segmentation:
        _follow_outline(instance, f"rotation is {_plain(degrees)}")
    elif xmin < xmax and ymin < ymax:  # Other boxes are reported as they were written.
        cos, sin = (abs(round(f(math.radians(angle)), 12)) for f in (math.cos, math.sin))
        x, y, width, height = (xmin + xmax) / 2, (ymin + ymax) / 2, xmax - xmin, ymax - ymin
        across, down = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
        instance.box = x - across, y - down, x + across, y + down
        if angle != 90:
            instance.notes += ((ENCLOSED, f"turned by {angle:g} degrees"),)


def _plain(value: Any) -> str:
    """Text in lower case. 1.0 and 1,00 are 1."""
    return re.sub(r"(?<=\d)[.,]0*$", "", str(value).strip().lower())[:40]
