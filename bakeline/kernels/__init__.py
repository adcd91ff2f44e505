"""Array in, array out: CUDA kernels run by CuPy, each with a Numba twin that gives the same answer.

NumPy arrays run on the CPU. CuPy arrays, and CUDA arrays of any library that speaks DLPack, run on
the GPU and stay there. Importing this package needs neither a GPU nor TensorFlow.

A `device` argument moves the work, and the result still comes back to the input's device. GPU work
runs on CuPy's current stream and allocator, and a call waits at most for that stream. Threads may
call at once. Any memory order is accepted, at the cost of one copy. The GPU reads a float32 under
1e-38 as zero. Entropy, and an image's own mean and deviation, may differ in the last bits between
the devices, but each device repeats itself exactly.
"""

from bakeline.kernels.focus.image_entropy import (
    entropy,
    entropy_gradient,
    entropy_statistics,
    scaled_entropy_gradient,
)
from bakeline.kernels.matting.foreground import estimate_foreground
from bakeline.kernels.skeletons.average import average_baked_skeletons
from bakeline.kernels.skeletons.bake import Baked, bake_points, bake_skeleton
from bakeline.kernels.skeletons.embed import index_skeleton_by_embed
from bakeline.kernels.skeletons.mask import points_to_mask, skeleton_to_mask
from bakeline.kernels.skeletons.packing import PackedSkeletons, pack_skeletons
from bakeline.kernels.skeletons.thinning import skeletonize
from bakeline.kernels.volumes.resample import resample_nearest, resample_volume
from bakeline.kernels.volumes.tones import Tone
from bakeline.kernels.volumes.warp import Warp

__all__ = [
    "Baked",
    "PackedSkeletons",
    "Tone",
    "Warp",
    "average_baked_skeletons",
    "bake_points",
    "bake_skeleton",
    "entropy",
    "entropy_gradient",
    "entropy_statistics",
    "estimate_foreground",
    "index_skeleton_by_embed",
    "pack_skeletons",
    "points_to_mask",
    "resample_nearest",
    "resample_volume",
    "scaled_entropy_gradient",
    "skeleton_to_mask",
    "skeletonize",
]
