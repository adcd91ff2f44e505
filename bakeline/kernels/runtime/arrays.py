"""Moves arrays between libraries and devices.

Kernels work on NumPy arrays (CPU) and CuPy arrays (GPU). Other libraries' arrays come in and go
back out through DLPack, without a copy.
"""

import sys
from typing import Any

import numpy as np

from bakeline.bools import plain_bools
from bakeline.kernels.runtime import driver, pinned
from bakeline.kernels.runtime.devices import Gpu, import_cupy, use_gpu

Array = Any
"""A NumPy or CuPy array; in public functions, also any array that speaks DLPack."""

_DLPACK_GPU_TYPES = (2, 13)  # kDLCUDA and kDLCUDAManaged
_SMALL_BYTES = 1 << 20  # Up to here, the driver's own staging is quicker than CuPy's.


def adopt(array: Any) -> Array:
    """Returns array as a NumPy or CuPy array, on the device where it already is.

    bfloat16, which neither has, becomes float32.
    """
    if "bfloat16" in _odd_dtype_name(array):
        array = _as_float32(array)
    if type(array) is np.ndarray or _is_cupy(array):
        return plain_bools(array)
    if hasattr(array, "detach"):  # PyTorch exports no tensor that records gradients.
        array = array.detach()
    if hasattr(array, "__dlpack_device__"):
        device_type, gpu = array.__dlpack_device__()
        if device_type in _DLPACK_GPU_TYPES:
            with use_gpu(gpu):
                return plain_bools(_from_dlpack(array))
    return plain_bools(np.asarray(array))


def gpu_of(array: Array) -> Gpu:
    """Returns where a NumPy or CuPy array is."""
    return None if isinstance(array, np.ndarray) else array.data.device_id


def module_of(array: Array) -> Any:
    """Returns numpy or cupy, whichever made array."""
    return np if isinstance(array, np.ndarray) else import_cupy()


def empty(shape: tuple[int, ...], dtype: Any, gpu: Gpu) -> Array:
    """Returns an unwritten array on gpu, which must be the current one."""
    return pinned.host_empty(shape, np.dtype(dtype)) if gpu is None else driver.empty(shape, dtype)


def move(array: Array, gpu: Gpu) -> Array:
    """Returns a NumPy or CuPy array on gpu, C-contiguous and in native byte order.

    Copies, on the current stream, only if array is not all of that already.
    """
    source = gpu_of(array)
    if source == gpu and array.flags.c_contiguous and array.dtype.isnative:
        return array if gpu is not None or array.flags.aligned else array.copy()
    if source is not None and source != gpu:
        # Through the host, since two GPUs share no stream and may have no peer access.
        with use_gpu(source):
            array = array.get()
    with use_gpu(gpu):
        if gpu is not None and _is_small_table(array) and driver.stages_uploads(gpu):
            return driver.send(array)
        native = array.astype(array.dtype.newbyteorder("="), copy=False)
        return (np if gpu is None else import_cupy()).asarray(native, order="C")


def give_back(result: Array, like: Any) -> Array:
    """Returns result in the library and on the device of like, an array as the caller gave it.

    If that library has no from_dlpack, the result stays a NumPy or CuPy array.
    """
    if isinstance(like, np.ndarray) or _is_cupy(like):
        return move(result, gpu_of(like))
    gpu = gpu_of(adopt(like))
    result = move(result, gpu)
    if gpu is not None:
        # The other library may recycle its input as soon as we return, and cannot see our stream.
        with use_gpu(gpu):
            import_cupy().cuda.get_current_stream().synchronize()
    if hasattr(like, "__array_namespace__"):
        library = like.__array_namespace__()
    else:
        library = _library_of(like)
    return library.from_dlpack(result) if hasattr(library, "from_dlpack") else result


def read_only(array: np.ndarray) -> np.ndarray:
    """Returns a view that cannot be written.

    Numba compiles once for writable arguments and again for read-only ones; this spares one.
    """
    view = array.view()
    view.setflags(write=False)
    return view


def bits_of(array: Array) -> Array:
    """An unsigned view, so that copying or comparing needs a kernel only for each width."""
    return array.view(f"u{array.dtype.itemsize}")


def _odd_dtype_name(array: Any) -> str:
    """Empty for NumPy's own dtypes, whose names are slow to make."""
    dtype = getattr(array, "dtype", "")
    return "" if getattr(dtype, "kind", "V") in "biufc" else str(dtype)


def _as_float32(array: Any) -> Any:
    if hasattr(array, "float"):  # PyTorch
        return array.float()
    if hasattr(array, "astype"):
        return array.astype(np.float32)
    return sys.modules["tensorflow"].cast(array, np.float32)


def _is_small_table(array: Array) -> bool:
    plain = array.dtype.isnative and array.dtype.kind in "biuf"
    is_small = array.nbytes <= _SMALL_BYTES or driver.deferring.get() is not None
    return isinstance(array, np.ndarray) and plain and is_small


def _from_dlpack(array: Any) -> Array:
    try:
        return import_cupy().from_dlpack(array)
    except RuntimeError:  # TensorFlow refuses to be told a stream, but exports without one.
        return import_cupy().from_dlpack(array.__dlpack__())


def _is_cupy(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def _library_of(array: Any) -> Any:
    """Returns the package that defines array's class or, for a subclass, its nearest base."""
    packages = (sys.modules.get(base.__module__.partition(".")[0]) for base in type(array).__mro__)
    return next((package for package in packages if hasattr(package, "from_dlpack")), None)
