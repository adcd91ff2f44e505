"""This process's memory, from Linux's /proc."""

from pathlib import Path

import numpy as np

from bakeline.kernels.runtime import devices
from bakeline.tools.timing import meter


def mebibytes() -> np.ndarray:
    """In use on the host and on the GPU."""
    free, total = devices.import_cupy().cuda.Device().mem_info if devices.gpu_count() else (0, 0)
    return np.array([meter.status_bytes("VmRSS"), total - free]) >> 20


def forget_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")
