"""Reads a dict config, and names the place of whatever is wrong with it."""

import math
import numbers
import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from bakeline.data.people.files import first_existing
from bakeline.errors import ConfigError, did_you_mean


class Options:
    """One dict of a config, such as `sampler.dataset`. A value of None counts as unset."""

    def __init__(self, config: Any, place: str) -> None:
        if not isinstance(config, Mapping):
            raise ConfigError(f"{place} must be a dict, but is {config!r}.")
        self.values = {key: value for key, value in config.items() if value is not None}
        self.place = place

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def allow(self, *keys: str) -> None:
        """Refuses all other keys."""
        for key in self.values:
            if key not in keys:
                raise unknown(f"{self.place} has no key", key, keys)

    def get(self, key: str, default: Any = None) -> Any:
        """The key's value. It is required unless there is a default."""
        if key not in self and default is None:
            hint = did_you_mean(key, map(str, self.values)).replace(
                "Did you mean", "Is it misspelt"
            )
            raise ConfigError(f'{self.place} needs the key "{key}".{hint}')
        return self.values.get(key, default)

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        """One of choices, which may be written in any case."""
        value = str(self.get(key, default))
        if value.lower() not in choices:
            raise unknown(f"{self.place}.{key} cannot be", value, choices)
        return value.lower()

    def integer(self, key: str, default: int | None = None, *, minimum: int = 1) -> int:
        value = self.get(key, default)
        if not (is_number(value) and value == int(value) and value >= minimum):
            raise self.wrong(key, f"a whole number of at least {minimum}")
        return int(value)

    def flag(self, key: str, default: bool) -> bool:
        if self.get(key, default) not in (True, False):
            raise self.wrong(key, "true or false")
        return bool(self.get(key, default))

    def numbers(self, key: str, count: int, default: float | None = None) -> tuple[float, ...]:
        """A list of count numbers, or one number that stands for all of them."""
        value = self.get(key, default)
        values = list(value) if isinstance(value, Iterable) else [value]
        if len(values) not in (1, count) or not all(map(is_number, values)):
            raise self.wrong(key, "a number" + (f" or a list of {count}" if count > 1 else ""))
        return tuple(map(float, values * (count // len(values))))

    def path(self, key: str) -> str:
        """A path that exists."""
        if not isinstance(self.get(key), str | os.PathLike):
            raise self.wrong(key, "a path")
        path = os.path.expanduser(os.fspath(self.get(key)))
        return first_existing(path, advice=f"Check {self.place}.{key}.")

    def seed(self, inherited: int | None) -> int | None:
        return self.integer("seed", minimum=0) if "seed" in self else inherited

    def wrong(self, key: str, expected: str) -> ConfigError:
        return ConfigError(f"{self.place}.{key} must be {expected}, but is {self.values[key]!r}.")


def unknown(problem: str, word: Any, choices: Collection[str]) -> ConfigError:
    hint = did_you_mean(str(word), choices)
    return ConfigError(f'{problem} "{word}".{hint} The choices: {", ".join(choices) or "none"}.')


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
