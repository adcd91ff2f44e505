"""Cuts a volume into tiles that each fit a record."""

import math
from collections.abc import Sequence

from bakeline.errors import ConfigError
from bakeline.kernels.volumes.instances import Box, blocks

MAX_VOXELS = 256**3
MAX_BYTES = 2**31 - 2**27  # protobuf's limit, less room for skeletons.
MARGIN = 32  # Points this near a tile are kept, since their skeleton_to_mask disks may reach it.


def tile_boxes(
    shape: Sequence[int], *, bytes_per_voxel: int, tile_shape: Sequence[int] | None = None
) -> list[Box]:
    """Returns boxes that cover shape once. Those at the far edges may be smaller."""
    if tile_shape is None:
        tile_shape = _even_tile_shape(shape, min(MAX_VOXELS, MAX_BYTES // bytes_per_voxel))
    if len(tile_shape) != 3 or min(tile_shape) < 1:
        raise ConfigError(f"The tile shape {list(tile_shape)} is not three positive numbers.")
    size = math.prod(map(min, shape, tile_shape)) * bytes_per_voxel
    if size > MAX_BYTES:
        raise ConfigError(
            f"A tile of {list(tile_shape)} takes {size:,} bytes, but a record has room for "
            f"{MAX_BYTES:,}. Choose a smaller --tile_shape."
        )
    return blocks(shape, tile_shape)


def _even_tile_shape(shape: Sequence[int], max_voxels: int) -> list[int]:
    """Cuts the longest side into one more part until a tile fits, so that none is a sliver."""
    tile, parts = list(shape), [1, 1, 1]
    while math.prod(tile) > max(max_voxels, 1):
        axis = tile.index(max(tile))
        parts[axis] += 1
        tile[axis] = math.ceil(shape[axis] / parts[axis])
    return tile
