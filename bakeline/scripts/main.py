"""The `bakeline` command: picks a verb, and turns a user's mistake into a message and a status."""

import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import bakeline
from bakeline.data.core import warning_log
from bakeline.errors import BakelineError, did_you_mean
from bakeline.scripts import console

# Each verb is the module of that name beside this one, with a main(argv). It is imported on use.
VERBS = {
    "demo": "Make a small volume, bake it and draw the result.",
    "convert": "Write TFRecords and a starter config from your own files.",
    "index": "Store the records' offsets beside their files, for reading from a bucket.",
    "check": "Find what is wrong with a config, its label map and its records.",
    "preview": "Draw what the model will get, after augmentation.",
    "bench": "Time a config's pipeline, stage by stage, and name the bottleneck.",
    "export": "Write a config's batches to HDF5 or .npz.",
    "serve": "Run a tf.data service dispatcher or worker.",
}


def run() -> NoReturn:
    """The entry point."""
    # Schedulers stop jobs with SIGTERM. Unwinding lets writers delete their temporary files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a file name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(main(sys.argv[1:]))


def main(argv: Sequence[str]) -> int:
    """Runs one command. Returns 0 if it went well, 1 for bad data or config, 2 for bad usage."""
    verb = argv[0] if argv else ""
    if verb in ("help", *console.HELP_FLAGS):
        print(_usage())
        return 0
    if verb == "--version":
        print(f"bakeline {bakeline.__version__}")
        return 0
    if verb not in VERBS:
        problem = f'There is no command "{verb}".{did_you_mean(verb, VERBS)}\n\n' if verb else ""
        return _fail(problem + _usage(), status=2)
    try:
        with console.showing_logs(), warning_log.totals_afterwards():
            importlib.import_module(f"bakeline.scripts.{verb}").main(argv[1:])
    except console.HelpShown:
        pass
    except console.UsageError as error:
        return _fail(f"bakeline {verb}: {error}\nSee `bakeline {verb} --help`.", status=2)
    except KeyboardInterrupt:
        return _fail(f"bakeline {verb}: interrupted.", status=128 + signal.SIGINT)
    except BrokenPipeError:  # as in `bakeline check | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it at exit.
        return 1
    except Exception as error:
        if (message := _user_message(error)) is None:
            raise
        return _fail(f"bakeline {verb}: {message}", status=1)
    return 0


def _usage() -> str:
    verbs = "\n".join(f"  {verb:<10}{summary}" for verb, summary in VERBS.items())
    return (
        f"Usage: bakeline COMMAND [--flag=value ...]\n\n{verbs}\n\n"
        "`bakeline COMMAND --help` lists a command's flags."
    )


def _user_message(error: Exception) -> str | None:
    """What to tell the user, or None if the error is a bug, whose traceback matters."""
    if isinstance(error, BakelineError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else str(error)
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}"
    tf = sys.modules.get("tensorflow")
    if tf and isinstance(error, tf.errors.OpError):
        from bakeline.data.tf.graph import guard

        return guard.describe(error)
    return None


def _fail(message: str, *, status: int) -> int:
    print(console.printable(message), file=sys.stderr)
    return status
