"""From a model's outputs on crops to whole volumes, and on to instances, in bounded memory."""

import os

from bakeline.data.volumes.instance_decoding import to_instances
from bakeline.data.volumes.scores import f1_score
from bakeline.data.volumes.stitching import Stitcher
from bakeline.data.volumes.volume import Files, Volume, Voxels

__all__ = ["Stitcher", "f1_score", "open_volume", "to_instances"]


def open_volume(path: str | os.PathLike[str], axes: str | None = None) -> Voxels:
    """Any stored volume that a reader takes, as [X, Y, Z, C].

    Slices along X, Y and Z read that part as a NumPy array. `[..., 0:3]` reads nothing, and gives
    a volume of those channels.
    """
    return Volume(Files(os.fspath(path), axes=axes)).image
