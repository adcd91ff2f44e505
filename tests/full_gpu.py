import contextlib

from bakeline.kernels.runtime.devices import import_cupy


def take_all_memory():
    """Returns blocks that fill the GPU, with the smallest last."""
    cuda, taken = import_cupy().cuda, []
    for size in (1 << 30, 32 << 20, 2 << 20):
        with contextlib.suppress(cuda.runtime.CUDARuntimeError):
            while True:
                taken.append(cuda.Memory(size))
    return taken
