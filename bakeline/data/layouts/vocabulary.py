"""Looks names up in a graph that holds only constants.

A lookup table is a resource: it needs an initializer, and one-shot iterators refuse it.
"""

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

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

    def lookup(self, text: tf.Tensor) -> tf.Tensor:
        """Returns the int64 [N] ids of string [N] text, and UNKNOWN where no name is equal.

        A binary search over hashes finds the one name that each text can be. TensorFlow's own
        hashes would not do: the names must be hashed here, where no op may be running yet.
        """
        names = list(self.by_bytes) or [b""]
        ids = np.array(list(self.by_name.values()) or [UNKNOWN], np.int64)
        weights, hashes = _distinct_hashes(names)
        order = np.argsort(hashes)

        codes = tf.io.decode_raw(text, tf.uint8, fixed_length=weights.size)
        wanted = tf.reduce_sum(tf.cast(codes, tf.int64) * weights, axis=1)
        wanted += tf.cast(tf.strings.length(text), tf.int64)
        # Without the last hash, whatever is larger than the others lands on the last name.
        found = tf.gather(order, tf.searchsorted(hashes[order][:-1], wanted))
        matches = tf.equal(tf.gather(tf.constant(names), found), text)
        return tf.where(matches, tf.gather(ids, found), tf.constant(UNKNOWN, tf.int64))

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


def _distinct_hashes(names: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Draws a weight for each byte position, until length + weighted sum tells all names apart."""
    codes = [np.frombuffer(name, np.uint8) for name in names]
    for seed in itertools.count():
        weights = np.random.default_rng(seed).integers(1 << 36, size=max(map(len, names)) + 1)
        hashes = np.array([len(code) + code @ weights[: len(code)] for code in codes], np.int64)
        if np.unique(hashes).size == len(names):
            break
    return weights, hashes
