"""Reads labels where an embedding points: the CPU twin of embed.cu, and its caller."""

import math

import numpy as np

from bakeline.errors import DataError
from bakeline.kernels import checks
from bakeline.kernels.runtime import cuda, threads
from bakeline.kernels.runtime.arrays import (
    Array,
    adopt,
    give_back,
    gpu_of,
    module_of,
    move,
    read_only,
)
from bakeline.kernels.runtime.devices import use_gpu
from bakeline.kernels.runtime.driver import Flag
from bakeline.kernels.runtime.threads import cpu_inline, cpu_kernel


def index_skeleton_by_embed(skeleton: Array, embed: Array) -> Array:
    """Gives each voxel the label of the skeleton voxel that its embedding points at.

    Args:
        skeleton: Labels [B, 1, X', Y', Z']. The work runs on their device.
        embed: [B, 3, X, Y, Z] coordinates in skeleton. They round half to even, and those outside
            are clamped to the border. NaN is an error.

    Returns:
        [B, 1, X, Y, Z], of skeleton's library, device and integer dtype (int64 for floats).
    """
    labels, vectors = adopt(skeleton), adopt(embed)
    if not (
        labels.ndim == vectors.ndim == 5
        and labels.shape[:2] == (len(vectors), 1)
        and vectors.shape[1] == 3
        and min(labels.shape[2:]) > 0
    ):
        raise DataError(
            f"skeleton has shape {labels.shape} and embed {vectors.shape}; they must be "
            "[B, 1, X', Y', Z'] with at least one voxel, and [B, 3, X, Y, Z]."
        )
    if vectors.dtype.kind not in "iuf":
        raise DataError(f"embed has dtype {vectors.dtype}; it must hold real numbers.")

    gpu = gpu_of(labels)
    batch, voxels = len(vectors), math.prod(vectors.shape[2:])
    with use_gpu(gpu):
        labels = checks.integer_labels(move(labels, gpu), "skeleton")
        exact_float = np.float64 if vectors.dtype.itemsize > 4 else np.float32
        flat = move(vectors, gpu).astype(exact_float, copy=False).reshape(batch, 3, voxels)
        found = module_of(labels).empty((batch, voxels), labels.dtype)
        saw_nan = Flag(gpu)
        if gpu is None:
            arguments = (read_only(labels), read_only(flat), found, saw_nan.word)
            threads.split(_look_up, voxels, *arguments, elements=found.size)
        else:
            label, real = cuda.C_TYPES[labels.dtype], cuda.C_TYPES[flat.dtype]
            kernel = cuda.kernel("skeletons/embed.cu", "look_up", LABEL=label, REAL=real)
            sizes = (batch, *labels.shape[2:], voxels)
            cuda.launch(kernel, found.size, labels, flat, *sizes, found, saw_nan.address)
        if saw_nan.take():
            raise DataError("embed holds NaN, which points at no voxel. Has the model diverged?")
    return give_back(found.reshape(batch, 1, *vectors.shape[2:]), skeleton)


@cpu_kernel
def _look_up(
    start: int, stop: int, labels: Array, vectors: Array, found: Array, saw_nan: Array
) -> None:
    batch, _, nx, ny, nz = labels.shape
    for sample in range(batch):
        for i in range(start, stop):
            x, y, z = vectors[sample, 0, i], vectors[sample, 1, i], vectors[sample, 2, i]
            if math.isnan(x) or math.isnan(y) or math.isnan(z):
                saw_nan[0] = 1
            else:
                found[sample, i] = labels[sample, 0, _index(x, nx), _index(y, ny), _index(z, nz)]


@cpu_inline
def _index(coordinate: float, size: int) -> int:
    return int(min(max(np.rint(np.float64(coordinate)), 0.0), size - 1.0))
