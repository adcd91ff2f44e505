"""From a model's outputs on crops to whole volumes, and on to instances, in bounded memory."""

import os

from bakeline.data.volumes.hdf5_files import Dataset
from bakeline.data.volumes.instance_decoding import to_instances
from bakeline.data.volumes.scores import f1_score
from bakeline.data.volumes.stitching import Stitcher
from bakeline.data.volumes.volume import Files, Volume, Voxels

__all__ = ["Stitcher", "f1_score", "open_volume", "to_instances"]


def open_volume(
    path: str | os.PathLike[str], axes: str | None = None, *, as_stored: bool = False
) -> Voxels:
    """Any stored volume that a reader takes, as [X, Y, Z, C].

    Slices along X, Y and Z read that part as a NumPy array. `[..., 0:3]` reads nothing, and gives
    a volume of those channels. NIfTI is turned to RAS, as a reader turns it, unless as_stored.
    """
    voxels = Volume(Files(os.path.expanduser(path), axes=axes, as_stored=as_stored)).image.parts[0]
    if isinstance(voxels.stored.data, Dataset):  # so that an output may replace its file
        voxels.stored.data.opened()
    return voxels
