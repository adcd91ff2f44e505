"""Runs CPU kernels on several cores.

Numba's own thread pool must not be entered from two threads at once, which tf.data does. So
kernels release the GIL, and each call splits its work over a pool of plain threads.
"""

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable
from concurrent import futures
from typing import Any

import numba
from numba.core.types import unliteral

from bakeline import parallel
from bakeline.kernels.runtime import code_cache


def cpu_kernel(function: Any, **options: Any) -> Any:
    """Compiles a function that runs without the GIL, and keeps the machine code on disk."""
    options = {"nogil": True, "no_cfunc_wrapper": True, "_nrt": True, **options}
    compiled = numba.njit(error_model="numpy", **options)(function)
    # Numba would compile it anew for each constant that another kernel passes.
    find = compiled.get_call_template
    compiled.get_call_template = lambda types, named: find(tuple(map(unliteral, types)), named)
    code_cache.enable(compiled)
    return compiled


def cpu_quick(function: Any) -> Any:
    """Like cpu_kernel, for a call too short to repay giving up the GIL and waiting for it again."""
    return cpu_kernel(function, nogil=False)


def cpu_part(function: Any) -> Any:
    """For a helper of kernels that makes no array and returns none. It counts no references.

    Only kernels may call one whose name is private, since it gets no entry for Python.
    """
    return cpu_kernel(function, _nrt=False, no_cpython_wrapper=function.__name__.startswith("_"))


def cpu_reduction(function: Any) -> Any:
    """Like cpu_kernel, but free to reorder sums and comparisons. It must not be given NaN."""
    return cpu_kernel(function, fastmath={"nnan", "nsz", "reassoc"})


cpu_inline: Callable[[Any], Any] = numba.njit(inline="always", error_model="numpy")
"""Marks a small helper of CPU kernels. Calls that pass arrays are too slow for inner loops."""

own_pool: contextvars.ContextVar[futures.Executor | None] = contextvars.ContextVar(
    "threads", default=None
)
"""The workers for this thread's kernels, if its owner shuts them down. None is the process's."""

USUAL_SHARE, LARGE_SHARE, NO_SHARING = 1 << 17, 1 << 22, 1 << 62
least_share = contextvars.ContextVar("share", default=USUAL_SHARE)
"""So many elements repay waking a thread. More are needed where others wait for the GIL."""

_PIECES_PER_THREAD = 4  # Foreground is spread unevenly, so threads take pieces as they finish.


def split(kernel: Callable[..., None], count: int, *arguments: Any, elements: int) -> None:
    """Calls kernel(start, stop, *arguments) on ranges that cover range(count), in parallel.

    elements is the size of the whole job, in voxels or pixels. It limits the number of threads.
    """
    shares = elements // (share := least_share.get())
    wanted = min(count, shares)
    if wanted <= 1 or (wanted := min(wanted, parallel.cores())) == 1:
        kernel(0, count, *arguments)
        return

    pieces = wanted * _PIECES_PER_THREAD
    if share == LARGE_SHARE:  # Each piece ends in a wait for the GIL, so none is less than a share.
        pieces = min(pieces, shares)
    step = max(count // pieces, 1)
    starts = iter(range(0, count, step))

    def work() -> None:
        for start in starts:
            kernel(start, min(start + step, count), *arguments)

    workers = []
    with contextlib.suppress(RuntimeError):  # Python is exiting; this thread does all the work.
        for _ in range(wanted - 1):
            workers.append((own_pool.get() or _pool()).submit(work))
    try:
        work()
    finally:
        # A worker that is still queued, behind another call's, has nothing left to do.
        started = [worker for worker in workers if not worker.cancel()]
        futures.wait(started)
    for worker in started:
        worker.result()


@functools.cache
def _pool() -> futures.ThreadPoolExecutor:
    return futures.ThreadPoolExecutor(parallel.cores(), "bakeline-kernel")


if hasattr(os, "register_at_fork"):  # A forked child has none of its parent's threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
