"""The errors that a user can mend. Each message names the place, the cause and the cure."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class BakelineError(Exception):
    """Base of all errors below. Commands print these without a traceback."""

    ag_pass_through = True  # or AutoGraph would raise a StagingError in its place


class ConfigError(BakelineError, ValueError):
    """A config, flag or argument is wrong."""


class DataError(BakelineError, ValueError):
    """A file, record or array holds something that cannot be used."""


class NoFilesError(ConfigError, RuntimeError):
    """A path matches no file. Also a RuntimeError, which Object Detection API callers catch."""


class DeviceError(BakelineError, RuntimeError):
    """The GPU that was asked for is absent or full."""


class MissingExtraError(BakelineError, ImportError):
    """An optional library is not installed."""


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Imports an optional library, or says how to install the extra that holds it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{module} cannot be imported ({error}). It comes with the '{extra}' extra: "
            f'run pip install ".[{extra}]" in a bakeline checkout.'
        ) from error


def nearest_name(word: str, choices: Iterable[str], *, cutoff: float = 0.6) -> str | None:
    """Returns the choice that word is most likely a misspelling of, if any."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[nearest[0]] if nearest else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Returns ' Did you mean "x"?' for the nearest of choices, or '' if none is near."""
    nearest = nearest_name(word, choices)
    return f' Did you mean "{nearest}"?' if nearest else ""
