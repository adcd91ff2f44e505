"""Decodes groups of JPEGs on a GPU with nvJPEG: in its hardware decoder, or in CUDA kernels."""

import ctypes
import functools
import queue

import numpy as np

from bakeline.errors import DeviceError
from bakeline.kernels.runtime import driver, gpu_memory, libraries, packed, streams
from bakeline.kernels.runtime.devices import OutOfMemoryError, explaining_memory, import_cupy
from bakeline.kernels.runtime.packed import Packed

_GPU_HUFFMAN, _HARDWARE = 2, 3  # nvjpegBackend_t
_INTERLEAVED_RGB = 5  # nvjpegOutputFormat_t
_ALLOCATOR_FAILURE = 5  # nvjpegStatus_t
_SLAB = 64 << 20  # bytes

_Pointer = ctypes.c_void_p


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return libraries.load("nvjpeg")
    except (ImportError, RuntimeError, OSError):
        raise DeviceError(
            "nvJPEG is not installed. The cuda12 and cuda13 extras bring it, as in "
            'pip install ".[cuda12]" in a bakeline checkout.'
        ) from None


def _bind_context() -> None:
    """nvJPEG cannot allocate on a thread that has made no call that needs the GPU's context."""
    runtime = import_cupy().cuda.runtime
    runtime.setDevice(runtime.getDevice())


def _check_memory(status: int) -> None:
    """Another decoder would give slightly other pixels, so a full GPU must not lead to one."""
    if status == _ALLOCATOR_FAILURE:
        raise OutOfMemoryError("nvJPEG cannot allocate")


class _DecoderState:
    """An nvJPEG state with its stream and event. One call at a time may use it."""

    def __init__(self, handle: _Pointer) -> None:
        cuda = import_cupy().cuda
        self._handle, self._state, self._count = handle, _Pointer(), 0
        self._stream = cuda.Stream(non_blocking=True)
        self._done = cuda.Event(block=True, disable_timing=True)
        self._make_state()

    def decode(self, *columns: np.ndarray) -> bool:
        """Takes the files' addresses, their lengths and the targets. Returns whether it worked."""
        library, count, status = _library(), len(columns[0]), 0
        pointers = [_Pointer(driver.address(column)) for column in columns]
        _bind_context()
        if not self._state:
            self._make_state()
        if self._count != count:
            status = library.nvjpegDecodeBatchedInitialize(
                self._handle, self._state, count, 1, _INTERLEAVED_RGB
            )
        status = status or library.nvjpegDecodeBatched(
            self._handle, self._state, *pointers, _Pointer(self._stream.ptr)
        )
        self._count = 0 if status else count  # after a failure, it must be initialised again
        self._stream.record(self._done).synchronize()
        if status == _ALLOCATOR_FAILURE:  # which leaves the state half made
            library.nvjpegJpegStateDestroy(self._state)
            self._state = _Pointer()
        _check_memory(status)
        return not status

    def _make_state(self) -> None:
        state = _Pointer()
        if status := _library().nvjpegJpegStateCreate(self._handle, ctypes.byref(state)):
            _check_memory(status)
            raise DeviceError(f"nvJPEG cannot make a decoder (status {status}).")
        self._state = state


class Decoder:
    """Threads may share it. They must have its GPU current.

    Attributes:
        group: how many images a call should have. Up to 100, the CUDA back end leaves the
            Huffman codes to one CPU thread.
    """

    def __init__(self, memory: gpu_memory.Pool, *, in_hardware: bool) -> None:
        cuda = import_cupy().cuda
        _bind_context()
        self._handle, self.group = _Pointer(), 256
        backend = _HARDWARE if in_hardware else _GPU_HUFFMAN
        if status := _library().nvjpegCreateEx(backend, None, None, 0, ctypes.byref(self._handle)):
            _check_memory(status)
            what = "has no hardware JPEG decoder" if in_hardware else "cannot run nvJPEG"
            raise DeviceError(f"GPU {cuda.runtime.getDevice()} {what} (status {status}).")
        self._memory = memory
        self._idle: queue.LifoQueue[_DecoderState] = queue.LifoQueue()
        # A third call would only spin until the hardware decoder is free.
        for _ in range(2 if in_hardware else 4):
            self._idle.put(_DecoderState(self._handle))

    def decode(self, data: np.ndarray, spans: np.ndarray, sizes: np.ndarray) -> Packed:
        """Returns complete uint8 [H, W, 3] arrays, and None for a file that nvJPEG refuses.

        The files are data[start:stop]. They must be jpeg_headers.HARDWARE_OK, and of these sizes.
        """
        # The chips work on several files at once, and wait least if those are of a size.
        order = sizes.prod(axis=1).argsort(kind="stable")
        spans, images = spans[order], self._allocate(np.insert(sizes[order], 2, 3, axis=1))
        targets = np.zeros((len(spans), 8), np.int64)  # nvjpegImage_t: 4 planes, and their pitches
        targets[:, 0], targets[:, 4] = images.addresses, 3 * images.shapes[:, 1]
        files, lengths = driver.address(data) + spans[:, 0], spans[:, 1] - spans[:, 0]
        if not all(are_decoded := self._decode(files, lengths, targets)):
            images.addresses *= are_decoded
        return images.take(order.argsort())

    def _allocate(self, shapes: np.ndarray) -> Packed:
        """A large group takes several equal buffers, so that a pool need not keep every size."""
        bounds, parts, first = packed.aligned_bounds(shapes.prod(axis=1)), [], 0
        while first < len(shapes):
            stop = max(bounds.searchsorted(bounds[first] + _SLAB, "right") - 1, first + 1)
            size = max(int(bounds[stop] - bounds[first]), _SLAB * bool(bounds[-1] > _SLAB))
            with explaining_memory():
                flat = import_cupy().ndarray(size, np.uint8, self._memory.lend(size).pointer())
            starts = bounds[first:stop] - bounds[first]
            parts.append(packed.of_buffer(flat, starts, shapes[first:stop], np.uint8))
            first = stop
        return packed.concatenate(parts)

    def _decode(self, *columns: np.ndarray) -> list[bool]:
        """A group that fails is halved, so that no image's pixels depend on its neighbours."""
        count, state = len(columns[0]), self._idle.get()
        try:
            is_decoded = self._attempt(state, *columns)
        except OutOfMemoryError:
            if count == 1:
                raise
            is_decoded = False  # A smaller group needs less.
        finally:
            self._idle.put(state)
        if is_decoded or count == 1:
            return [is_decoded] * count
        halves = (slice(count // 2), slice(count // 2, None))
        return [done for half in halves for done in self._decode(*(c[half] for c in columns))]

    def _attempt(self, state: _DecoderState, *columns: np.ndarray) -> bool:
        """nvJPEG allocates for itself, so it may need what lies unused in the pool."""
        try:
            return state.decode(*columns)
        except OutOfMemoryError:
            if not self._memory.unused_bytes():
                raise
        self._memory.release()
        return state.decode(*columns)


@functools.cache
def decoder(gpu: streams.Gpu, *, in_hardware: bool) -> Decoder:
    """Raises DeviceError if the library or the hardware decoder is missing."""
    with gpu.on_thread(), explaining_memory():
        gpu.memory.release()
        return Decoder(gpu.memory, in_hardware=in_hardware)
