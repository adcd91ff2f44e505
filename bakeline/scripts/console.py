"""What every verb needs from the terminal: flags and log lines."""

import contextlib
import logging
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from absl import flags
from tqdm import tqdm

import bakeline
from bakeline.errors import did_you_mean
from bakeline.tools.checking.escapes import plain

HELP_FLAGS = ("--help", "-h", "-help", "--helpfull")

_Number = TypeVar("_Number", int, float)


class UsageError(Exception):
    """The command line itself is wrong."""


class HelpShown(Exception):
    """The command has printed its help, and has nothing more to do."""


def wants_help(argv: Sequence[str]) -> bool:
    return any(argument in HELP_FLAGS for argument in argv)


def config_flags(about_batch_size: str, *, with_reader: bool = True) -> flags.FlagValues:
    """The flags that name a config, change it, and choose one of its readers."""
    values = flags.FlagValues()
    bakeline.define_flags(values)
    values["config"].help += " Its path alone will do."
    values["batch_size"].help = about_batch_size
    if not with_reader:
        return values
    flags.DEFINE_string(
        "reader",
        None,
        "A pipeline file's reader: train, eval... By default its first.",
        flag_values=values,
    )
    return values


def describe_flags(values: flags.FlagValues) -> str:
    """Lists flags in the order of their definition, which absl's own help does not keep."""
    lines = []
    for name in values:
        flag = values[name]
        default = f" Default: {flag.default}." if flag.default else ""
        text = flag.help.partition(";\n    repeat this option")[0] + default
        lines += [f"  --{name}", textwrap.indent(textwrap.fill(text, 84), " " * 6)]
    return "\n".join(lines)


def parse_flags(values: flags.FlagValues, argv: Sequence[str], *, known_only: bool = False) -> None:
    """Fills values from argv, and from any --flagfile in it. A lone word is the --config."""
    try:
        _, *left_over = values(["bakeline", *argv], known_only=known_only)
    except flags.UnrecognizedFlagError as error:
        hint = did_you_mean(f"--{error.flagname}", [f"--{name}" for name in values])
        raise UsageError(f"There is no flag --{error.flagname}.{hint}") from error
    except (flags.Error, UnicodeDecodeError) as error:
        raise UsageError(str(error)) from error
    if left_over and "config" in values and values.config is None:
        values["config"].parse(left_over.pop(0))
    if left_over and not known_only:
        raise UsageError(
            f'"{left_over[0]}" belongs to no flag. Write --flag=value, and put globs in quotes.'
        )


def parse_command(values: flags.FlagValues, argv: Sequence[str], *, about: str) -> flags.FlagValues:
    """Returns values, filled from argv. For --help, prints about and the flags, and raises."""
    if wants_help(argv):
        print(about, describe_flags(values), sep="\n")
        raise HelpShown
    parse_flags(values, argv)
    return values


def require(values: flags.FlagValues, *names: str) -> None:
    if missing := [f"--{name}" for name in names if not values[name].value]:
        raise UsageError(f"{' and '.join(missing)} must be given.")


def xyz_flag(
    values: flags.FlagValues, name: str, kind: Callable[[str], _Number]
) -> list[_Number] | None:
    """Returns a list flag as three positive numbers, or None if it was not given."""
    if (texts := values[name].value) is None:
        return None
    with contextlib.suppress(ValueError):
        numbers = [kind(text) for text in texts]
        if len(numbers) == 3 and all(0 < number < float("inf") for number in numbers):
            return numbers
    raise UsageError(f"--{name}={','.join(texts)} must be three positive numbers: X,Y,Z.")


def printable(message: str) -> str:
    """Escapes the control codes that names from a user's files may hold, but keeps the lines."""
    return "\n".join(map(plain, message.expandtabs().split("\n")))


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + printable(record.getMessage()), file=sys.stderr)


@contextlib.contextmanager
def showing_logs() -> Iterator[None]:
    """Prints the library's log as plain lines on standard error."""
    logger, handler = logging.getLogger("bakeline"), _AboveProgressBars()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
