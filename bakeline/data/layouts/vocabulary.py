"""The ids of names, and the name that an unknown text may be a slip for."""

import functools
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bakeline.errors import did_you_mean

UNKNOWN = -1


@dataclass(frozen=True)
class Vocabulary:
    names: tuple[str, ...]
    ids: tuple[int, ...]

    @classmethod
    def of(cls, ids: Mapping[str, int]) -> "Vocabulary":
        """Empty text never matches, so a name that an item lacks is left out."""
        names = tuple(name for name in ids if name)
        return cls(names, tuple(ids[name] for name in names))

    @functools.cached_property
    def by_name(self) -> dict[str, int]:
        """Also holds each name with its accents joined, and apart as in macOS's file names."""
        exact = dict(zip(self.names, self.ids, strict=True))
        joined = {unicodedata.normalize("NFC", name): exact[name] for name in exact}
        apart = {unicodedata.normalize("NFD", name): exact[name] for name in exact}
        return joined | apart | exact

    @functools.cached_property
    def by_bytes(self) -> dict[bytes, int]:
        return {name.encode(): number for name, number in self.by_name.items()}

    def meant_by(self, text: bytes) -> str:
        """The name that text is a slip for, or "" if it is more likely a class of its own."""
        return self._meant_by(text[:200])

    @functools.cached_property
    def _meant_by(self) -> Callable[[bytes], str]:
        words = {name: _words(name) for name in self.names}

        @functools.lru_cache(maxsize=1 << 15)
        def find(text: bytes) -> str:
            own = _words(text.decode(errors="replace"))
            return next((name for name in words if own and _is_slip(own, words[name])), "")

        return find

    def hint(self, text: bytes) -> str:
        """' Did you mean "x"?' for the name that is nearest to text, or ''."""
        return _hint(text.decode(errors="replace")[:200], self.names)


# A wrong label map makes every record ask the same question.
_hint = functools.lru_cache(maxsize=4096)(did_you_mean)


def _words(text: str) -> list[str]:
    """In lower case, and without accents. Signs such as + and - in "A+" tell classes apart."""
    plain = re.sub("[\u0300-\u036f\ufeff]", "", unicodedata.normalize("NFKD", text.casefold()))
    return [word for word in re.split(r"""[\s_'"]+|\b-\b""", plain) if word]


def _is_slip(words: list[str], others: list[str]) -> bool:
    """Real classes can be as near as "cat" and "car", or "horse" and "house", so those are not."""
    if "".join(words) == "".join(others):
        return True
    if len(words) != len(others):
        return False
    pair, *more = (pair for pair in zip(words, others, strict=True) if pair[0] != pair[1])
    short, long = sorted(pair, key=len)
    if more or len(short) < 3 or not (short + long).isalpha():
        return False
    at = next((i for i, letter in enumerate(short) if letter != long[i]), len(short))
    if len(short) == len(long):
        is_swapped = (
            short[at : at + 2] == long[at : at + 2][::-1] and short[at + 2 :] == long[at + 2 :]
        )
        return is_swapped or (len(long) >= 6 and short[at + 1 :] == long[at + 1 :])
    is_doubled = at > 0 and long[at] == long[at - 1]
    has_one_more = short[at:] == long[at + 1 :] and (len(long) >= 5 or is_doubled)
    return has_one_more or long in (f"{short}s", f"{short}es")
