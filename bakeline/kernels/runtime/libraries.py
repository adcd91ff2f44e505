"""Loads NVIDIA's libraries in the CUDA version that CuPy was built for.

cuda-pathfinder takes the newest version that it finds. Beside PyTorch's CUDA 13 wheels that is the
wrong one for the cuda12 extra: CuPy does not accept it, and older cards and drivers cannot run it.
"""

import ctypes
import importlib
import os
from importlib import metadata
from typing import Any

# The cuda12 extra's wheels, and their files on Linux and on Windows.
_CUDA12 = {
    "nvrtc": ("nvidia-cuda-nvrtc-cu12", "libnvrtc.so.12", "nvrtc64_120_0.dll"),
    "nvjpeg": ("nvidia-nvjpeg-cu12", "libnvjpeg.so.12", "nvjpeg64_12.dll"),
    "headers": ("nvidia-cuda-runtime-cu12", "cuda_runtime.h"),
}


def load(name: str) -> ctypes.CDLL:
    """Loads "nvrtc" or "nvjpeg". Raises ImportError, RuntimeError or OSError if it is missing."""
    return ctypes.CDLL(
        _of_cuda12_extra(name) or _pathfinder().load_nvidia_dynamic_lib(name).abs_path
    )


def give_cupy_its_nvrtc() -> None:
    """CuPy 13 does not look for the NVRTC that pip installs, and 14 asks cuda-pathfinder, once."""
    library, pathfinder = load("nvrtc"), _pathfinder()
    if not _of_cuda12_extra("nvrtc"):
        return
    search, find = pathfinder.load_nvidia_dynamic_lib, pathfinder.find_nvidia_header_directory
    own = pathfinder.LoadedDL(library._name, False, library._handle, "site-packages")
    # It has no way to ask for a version, and prefers the one that an imported PyTorch has loaded.
    pathfinder.load_nvidia_dynamic_lib = lambda name: own if name == "nvrtc" else search(name)
    if header := _of_cuda12_extra("headers"):  # NVRTC 12 cannot read CUDA 13's.
        pathfinder.find_nvidia_header_directory = lambda _: os.path.dirname(header)
    try:
        importlib.import_module("cupy.cuda").nvrtc.getVersion()
        importlib.import_module("cupy._core.core").assemble_cupy_compiler_options(())
    finally:
        pathfinder.load_nvidia_dynamic_lib, pathfinder.find_nvidia_header_directory = search, find


def _of_cuda12_extra(name: str) -> str | None:
    wheel, *file_names = _CUDA12[name]
    if not any(metadata.distributions(name="cupy-cuda12x")):
        return None
    files = (file for each in metadata.distributions(name=wheel) for file in each.files or ())
    return next((str(file.locate()) for file in files if file.name in file_names), None)


def _pathfinder() -> Any:
    return importlib.import_module("cuda.pathfinder")
