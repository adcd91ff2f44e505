r"""Matches paths as tf.io.gfile.glob does, which is by POSIX's fnmatch.

Unlike in Python's glob, `*` and `?` match a leading dot, `[^a]` means `[!a]`, a set may hold a
class such as `[:digit:]`, and `\*` is a plain star. `**` is the same as `*`.
"""

import contextlib
import os
import re
import string
from collections.abc import Callable

_WILDCARD = re.compile(r"[*?[\\]")
_TOKEN = re.compile(
    r"""(?P<stars>\*+)
      | (?P<any>\?)
      | \[ (?P<negation>[!^]|(?![!^])) (?P<set>(?:\]|(?!\])) (?:\[:\w+:\]|\\.|[^\]\\])*) \]
      | \\? (?P<plain>.)""",
    re.VERBOSE | re.DOTALL,
)
_SET_MEMBER = re.compile(r"\[:(?P<name>\w+):\]|\\?(?P<first>.)(?:-\\?(?P<last>.))?", re.DOTALL)
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": re.escape(string.punctuation),
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}


def _local_names(folder: str) -> list[str]:
    with contextlib.suppress(PermissionError):
        return os.listdir(folder) if os.path.isdir(folder) else []
    return []


def glob(
    pattern: str,
    names: Callable[[str], list[str]] = _local_names,
    exists: Callable[[str], bool] = os.path.exists,
) -> list[str]:
    """The paths that match. They start with "./" if the pattern's first name has a wildcard."""
    pattern = pattern.replace(os.sep, "/")
    if not (wildcard := _WILDCARD.search(pattern)):
        return [pattern] if exists(pattern) else []
    start = pattern.rfind("/", 0, wildcard.start()) + 1
    paths = [pattern[:start] or "./"]
    for part in filter(None, pattern[start:].split("/")):
        fits = name_pattern(part).fullmatch
        paths = [os.path.join(path, name) for path in paths for name in filter(fits, names(path))]
    return paths


def name_pattern(wildcards: str) -> re.Pattern[str]:
    """The regular expression for one name of a path."""
    return re.compile(_TOKEN.sub(_translated, wildcards), re.DOTALL)


def _translated(token: re.Match[str]) -> str:
    if token["plain"]:
        return re.escape(token["plain"])
    if not token["set"]:
        return ".*" if token["stars"] else "."
    members = _SET_MEMBER.sub(_translated_member, token["set"])
    # No name has a slash, which is there to keep the set from being empty.
    return f"[{'^' if token['negation'] else ''}{members}/]"


def _translated_member(member: re.Match[str]) -> str:
    if member["name"]:
        return _CLASSES.get(member["name"], "")
    first, last = member["first"], member["last"] or member["first"]
    return f"{re.escape(first)}-{re.escape(last)}" if first <= last else ""
