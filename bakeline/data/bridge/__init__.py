"""The DLPack bridge: runs CuPy or NumPy code on a pipeline's tensors."""

from bakeline.data.bridge.step import KernelStep, Specs, Workspace
from bakeline.data.bridge.trip import KernelDevice, Trip

__all__ = ["KernelDevice", "KernelStep", "Specs", "Trip", "Workspace"]
