"""Keeps compiled functions on disk, in Numba's files and folders, and trusts none unchecked.

Numba's own cache looks only at the function's file, so it misses a change in a helper or a
constant from another one. It also loads damaged machine code, and raises on a full disk.
"""

import contextlib
import dis
import functools
import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core import caching, serialize

COMPILING = (
    "bakeline is compiling for this CPU, which can take a minute. Later runs reuse the code."
)


@functools.cache
def say_compiling() -> None:
    print(COMPILING, file=sys.stderr)


def enable(dispatcher: Any) -> None:
    """Caches a function from numba.njit. Where no folder can be written to, it does nothing."""
    with contextlib.suppress(RuntimeError, OSError, ValueError):
        dispatcher._cache = _Cache(inspect.unwrap(dispatcher), lambda: fingerprint(dispatcher))


def fingerprint(dispatcher: Any) -> str:
    """A hash of all that is compiled into a function: its code, helpers, constants and options.

    It describes what this process imported, which an upgrade may since have replaced on disk.
    """
    versions = [sys.modules[name].__version__ for name in ("bakeline", "llvmlite", "numpy")]
    return hashlib.sha256(repr([*versions, *_describe(dispatcher, set())]).encode()).hexdigest()


class _Cache(caching.FunctionCache):
    """Any trouble with the files counts as a miss, after which the function is compiled anew."""

    def __init__(self, function: Any, stamp: Callable[[], str]) -> None:
        super().__init__(function)
        self._stamp = stamp  # Called at first use, when all the helpers have been defined.

    def load_overload(self, signature: Any, context: Any) -> Any:
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, self._stamp())
        with contextlib.suppress(Exception):  # A damaged pickle can raise anything.
            if (found := super().load_overload(signature, context)) is not None:
                return found
        say_compiling()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, compiled)


class _CheckedFiles(caching.IndexDataCacheFile):
    """Stores the code with its key, its stamp and a checksum.

    Numba writes the index first, and reuses the numbers of its code files. After a failed write,
    or two at once, the index can point to code for another signature or from another release.
    """

    def load(self, key: Any) -> Any:
        if (entry := super().load(key)) is None:
            return None
        checksum, payload = entry
        if checksum != self._checksum(payload):
            return None
        stored_key, code = pickle.loads(payload)
        return code if stored_key == key else None

    def save(self, key: Any, code: Any) -> None:
        payload = serialize.dumps((key, code))
        entry = self._checksum(payload), payload
        try:
            super().save(key, entry)
        except Exception:  # The index may be damaged, so it is started anew.
            self.flush()
            super().save(key, entry)

    def _checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._source_stamp.encode() + payload).digest()


def _describe(value: Any, seen: set[Any]) -> Iterator[Any]:
    """Yields values whose repr is the same in every process, and changes when value does."""
    if isinstance(value, ModuleType):
        yield value.__name__
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
    elif isinstance(value, set | frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, tuple | list):
        yield [list(_describe(item, seen)) for item in value]
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames
        yield from _describe(value.co_consts, seen)
    elif isinstance(value, FunctionType):
        yield value.__module__, value.__qualname__
        if value not in seen:
            seen.add(value)
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            declared = [value.__defaults__, list(value.__annotations__.values())]
            yield from _describe([value.__code__, declared, cells, _uses(value)], seen)
    elif isinstance(value, type):  # Compiled code finds a named tuple's fields by their places.
        yield value, getattr(value, "_fields", None)
    elif hasattr(value, "__wrapped__"):  # a compiled function, or an intrinsic
        options = sorted(getattr(value, "targetoptions", {}).items())
        yield from _describe([options, value.__wrapped__], seen)
    else:
        yield value


def _uses(function: FunctionType) -> list[Any]:
    """The globals that a function loads, and what it names in the modules of its own package."""
    package, used, last = function.__module__.partition(".")[0], [], None
    for step in _instructions(function.__code__):
        if step.opname == "LOAD_GLOBAL":
            last = function.__globals__.get(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and _is_in(package, last):
            last = getattr(last, step.argval)
        elif step.opname != "EXTENDED_ARG":
            last = None
        if last is not None:
            used.append(last)
    return used


def _is_in(package: str, value: Any) -> bool:
    return isinstance(value, ModuleType) and value.__name__.partition(".")[0] == package


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for value in code.co_consts:
        if isinstance(value, CodeType):
            yield from _instructions(value)
