"""Measures running datasets, and this process."""

import hashlib
import resource
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bakeline import parallel

_LEAST_EXAMPLES = 16  # parallel stages deliver in bursts, which fewer would not average out
_LEAST_ELEMENTS = 3


class Cost(NamedTuple):
    """Seconds for each example."""

    wall: float
    cpu: float  # of all threads together


def steady_cost(elements: Iterator[Any], size: int, seconds: float) -> Cost:
    """Times an endless iterator that has started, and whose elements hold size examples each."""
    _drain(elements, size, seconds / 4)  # Prefetched elements would inflate the rate.
    return _drain(elements, size, seconds)


def _drain(elements: Iterator[Any], size: int, seconds: float) -> Cost:
    least = max(_LEAST_EXAMPLES, _LEAST_ELEMENTS * size)
    count, start, cpu_start = 0, time.perf_counter(), time.process_time()
    while (elapsed := time.perf_counter() - start) < seconds or count < least:
        next(elements)
        count += size
    return Cost(elapsed / count, (time.process_time() - cpu_start) / count)


def free_cores(seconds: float) -> float:
    """How many cores busy threads get here, after other programs and any container's quota."""
    block = bytes(1 << 22)  # hashlib lets go of the GIL while it works on one

    def spin(_: int) -> None:
        while time.perf_counter() < start + seconds:
            hashlib.sha256(block)

    cores = parallel.cores()
    start, cpu_start = time.perf_counter(), time.process_time()
    list(parallel.ordered_map(spin, range(cores), cores))
    return min(cores, (time.process_time() - cpu_start) / (time.perf_counter() - start))


def peak_memory() -> int:
    """The most bytes that this process has held in RAM so far.

    Linux counts pages roughly, so a later reading can be a little lower than an earlier one.
    """
    try:
        return status_bytes("VmHWM")  # Linux's getrusage starts at the size of the parent process.
    except (OSError, IndexError):  # macOS has no /proc, and gVisor's lacks that field
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak if sys.platform == "darwin" else peak * 1024


def status_bytes(field: str) -> int:
    """One of this process's sizes in Linux's /proc."""
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])
