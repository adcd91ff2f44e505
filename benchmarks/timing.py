"""Times whole calls, as their caller sees them."""

import statistics
import time
from collections.abc import Callable


def median_ms(
    call: Callable[[], object], *, wait: Callable[[], object] = lambda: None, seconds: float = 0.3
) -> float:
    """Returns the median wall time of call() and then wait(), which should drain the GPU.

    Two calls warm up. At least five are timed, and more until that many seconds have passed.
    """
    times: list[float] = []
    while len(times) < 7 or sum(times[2:]) < seconds:
        start = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[2:])
