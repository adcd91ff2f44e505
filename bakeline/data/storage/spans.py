"""Reads many short runs of a local file in one compiled call, which holds no GIL."""

import numpy as np

from bakeline.data.storage.local_files import read_into
from bakeline.kernels.runtime.threads import cpu_kernel


@cpu_kernel
def read_spans(descriptor: int, spans: np.ndarray, runs: np.ndarray, target: np.ndarray) -> bool:
    """Fills each row target[i, j] from the offset spans[i] + runs[j]. False if the file ends."""
    width = target.shape[2]
    span = np.empty(runs[-1] + width if len(runs) > 1 else 0, np.uint8)
    for i in range(len(spans)):
        part = span if len(span) else target[i, 0]
        if read_into(descriptor, part, spans[i]) < len(part):
            return False
        for j in range(len(runs) if len(span) else 0):
            row, source = target[i, j], span[runs[j] :]
            for k in range(np.uint64(width)):
                row[k] = source[k]
    return True
