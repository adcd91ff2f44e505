"""Runs CPU kernels on several cores.

Numba's own thread pool must not be entered from two threads at once, which tf.data does. So
kernels release the GIL, and each call splits its work over plain threads of its own.
"""

import os
import threading
from collections.abc import Callable
from typing import Any

import numba

cpu_kernel: Callable[[Any], Any] = numba.njit(nogil=True, cache=True, error_model="numpy")
"""Compiles a function that runs without the GIL, and keeps the machine code on disk."""

cpu_reduction: Callable[[Any], Any] = numba.njit(
    nogil=True, cache=True, error_model="numpy", fastmath={"nnan", "nsz", "reassoc"}
)
"""Like cpu_kernel, but free to reorder sums and comparisons. It must not be given NaN."""

cpu_inline: Callable[[Any], Any] = numba.njit(inline="always", error_model="numpy")
"""Marks a small helper of CPU kernels. Calls that pass arrays are too slow for inner loops."""

_ELEMENTS_PER_THREAD = 1 << 17  # Less work than this does not repay starting a thread.
_PIECES_PER_THREAD = 4  # Foreground is spread unevenly, so threads take pieces as they finish.


def split(kernel: Callable[..., None], count: int, *arguments: Any, elements: int) -> None:
    """Calls kernel(start, stop, *arguments) on ranges that cover range(count), in parallel.

    elements is the size of the whole job, in voxels or pixels. It limits the number of threads.
    """
    workers = min(_cores(), count, elements // _ELEMENTS_PER_THREAD)
    if workers <= 1:
        kernel(0, count, *arguments)
        return

    step = max(count // (workers * _PIECES_PER_THREAD), 1)
    starts = iter(range(0, count, step))
    errors: list[Exception] = []

    def work() -> None:
        try:
            for start in starts:
                kernel(start, min(start + step, count), *arguments)
        except Exception as error:
            errors.append(error)

    helpers = []
    for _ in range(workers - 1):
        helper = threading.Thread(target=work, name="bakeline-kernel")
        try:
            helper.start()
        except RuntimeError:  # Python is exiting, or is out of threads; this one does the rest.
            break
        helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
