"""Images with instance labels: TIFF, HDF5, Zarr, N5, NIfTI, MRC, .npy or folders of slices.

The images of one run must have the same dtype and channel count. Tiles do not overlap. Each keeps
the whole skeleton of its instances, and any other point within 32 voxels.
"""

from __future__ import annotations

import collections
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from bakeline.scripts import console, formats
from bakeline.scripts.formats import Conversion
from bakeline.tools.importers import input_files

if TYPE_CHECKING:
    from bakeline.tools.importers.volumes import Volume

_log = logging.getLogger(__name__)

_STARTER_CONFIG = """\
shuffle: false
num_epochs: 1        # For training, set shuffle to true and this to 0, which is endless.
kernel_device: AUTO  # Or GPU, or CPU.
step { bake_skeleton { smoothing: INSTANCE } }  # Its anisotropy is each record's voxel size.
step { skeleton_to_mask { radius: 2 flank_radius: 1 } }  # Widen these for thick instances.
"""


def define_flags(values: flags.FlagValues) -> None:
    formats.define_paths(
        values,
        images="Required. a.tif, a.h5:dataset, a.zarr, a folder of slices and so on. For several "
        "volumes, use commas or a quoted glob.",
        labels="Required. Instance ids, with 0 as background, given like --images. Globs are "
        "paired by name, and lists by position.",
        masks="Volumes that are 0 where the labels are unknown, given like --labels.",
    )
    flags.DEFINE_multi_integer(
        "ignore_label", [], "A label of unknown voxels, such as -1 or 65535.", flag_values=values
    )
    flags.DEFINE_string(
        "axes",
        None,
        "The images' axis order in their files, such as ZYX, XYZ, CZYX or YXC. Default: from "
        "metadata, else ZYX or YX.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "label_axes", None, "The labels' axis order, if it differs.", flag_values=values
    )
    flags.DEFINE_list(
        "voxel_size", None, "X,Y,Z. Default: from metadata, else 1,1,1.", flag_values=values
    )
    flags.DEFINE_list(
        "tile_shape",
        None,
        "X,Y,Z voxels in a record. Default: whole volumes of up to 256^3 voxels, even tiles above.",
        flag_values=values,
    )
    formats.define_paths(
        values,
        skeletons="SWC files named after their labels (17.swc), or a folder of them for each "
        "volume, or an .npz of points and ids. Default: skeletons are computed from the labels.",
    )
    flags.DEFINE_enum(
        "skeleton_units",
        "voxels",
        ["voxels", "physical"],
        "The unit of SWC coordinates. Physical is the voxel size's unit.",
        flag_values=values,
    )
    flags.DEFINE_bool(
        "as_stored",
        False,
        "Lay the files' voxels over each other as they are stored. NIfTI is not turned to RAS, and "
        "origins, directions and spacings are not compared.",
        flag_values=values,
    )
    flags.DEFINE_bool(
        "keep_apart",
        True,
        "Move computed skeletons out of each other's way, so that each instance's is one piece.",
        flag_values=values,
    )


def prepare(values: flags.FlagValues) -> Conversion:
    from bakeline.tools.importers import volumes

    console.require(values, "images", "labels")
    if values["skeleton_units"].present:
        console.require(values, "skeletons")
    options = volumes.Options(
        axes=values.axes and values.axes.upper(),
        label_axes=values.label_axes and values.label_axes.upper(),
        voxel_size=console.xyz_flag(values, "voxel_size", float),
        tile_shape=console.xyz_flag(values, "tile_shape", int),
        physical_skeletons=values.skeleton_units == "physical",
        ignore_label=values.ignore_label,
        as_stored=values.as_stored,
        keep_apart=values.keep_apart,
    )
    images = input_files.find(values.images, flag="--images")
    if "Z" in (options.axes or "") and len(values.images) == 1 and _are_slices(images):
        images, labels, masks = values.images, values.labels, values.masks or [None]
    else:
        labels = formats.partners(values, "labels", images)
        masks = formats.partners(values, "masks", images) if values.masks else [None] * len(images)
    sources = map(volumes.Source, images, labels, _swc_files(values, images), masks)
    planned = volumes.plan(list(sources), options)
    _report(planned)
    return Conversion(
        records=_records(planned),
        count=sum(len(volume.boxes) for volume in planned),
        config=lambda: _STARTER_CONFIG,
    )


def _are_slices(paths: Sequence[str]) -> bool:
    from bakeline.data.volumes.array_files import open_array
    from bakeline.data.volumes.tiff_files import SLICE_SUFFIXES

    if len(paths) < 2 or not paths[0].lower().endswith(SLICE_SUFFIXES):
        return False
    if not paths[0].lower().endswith((".tif", ".tiff")):
        return True
    with open_array(paths[0]) as first:
        return len(first.data.shape) == 2 or first.axes == "YXC"


def _swc_files(values: flags.FlagValues, images: Sequence[str]) -> Sequence[list[Path] | None]:
    from bakeline.data.volumes import swc

    if not values.skeletons:
        return [None] * len(images)
    found = [Path(path) for path in input_files.find(values.skeletons, flag="--skeletons")]
    if all(path.is_dir() for path in found):
        folders = formats.partners(values, "skeletons", images)
        return [swc.files_in(Path(folder)) for folder in folders]
    if all(path.suffix.lower() == ".npz" for path in found):
        return [[Path(path)] for path in formats.partners(values, "skeletons", images)]
    if len(images) > 1:
        raise console.UsageError("With several volumes, give --skeletons one folder for each.")
    return [found]


def _report(planned: Sequence[Volume]) -> None:
    """Says how the files were read, once for all that were read alike."""
    alike = collections.defaultdict(list)
    for volume in planned:
        alike[str(volume.geometry)].append(volume.source.image)
    for geometry, names in alike.items():
        others = f" and {len(names) - 1} more" if len(names) > 1 else ""
        _log.info(f"{names[0]}{others}: {geometry}.")
    if len(planned) > 1 and all(volume.geometry.shape[2] == 1 for volume in planned):
        _log.warning(
            f"The {len(planned)} files are 2D, and each becomes a volume of one slice. If they are "
            "the slices of one volume, give their folder, or pass --axes=ZYX."
        )
    if tiled := [volume for volume in planned if len(volume.boxes) > 1]:
        sizes = " x ".join(str(side.stop) for side in tiled[0].boxes[0])
        _log.warning(
            f"{tiled[0].source.image} is cut into {len(tiled[0].boxes)} tiles of {sizes}. A crop "
            "stays within its tile, so a larger one is padded, and a tile without instances gives "
            "empty ones. A volume_input_reader crops from the whole volume, with no conversion."
        )


def _records(planned: Sequence[Volume]) -> Iterator[bytes]:
    from bakeline.data.layouts.volume import encode
    from bakeline.tools.importers.volumes import tiles

    for volume in planned:
        yield from (encode(**tile) for tile in tiles(volume))
