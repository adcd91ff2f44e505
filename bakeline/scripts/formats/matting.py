"""Images with alpha mattes: in files of their own, or as the images' fourth channel.

Files are paired by name and folder. A matte may be gray, RGB or transparent, of 8 or 16 bits, or
floats up to 1 or 255. The result is tensor records, of 7 bytes a pixel for 8-bit images.
"""

import os
from collections.abc import Iterator, Sequence

from absl import flags

from bakeline.errors import DataError
from bakeline.scripts import console, formats
from bakeline.scripts.formats import Conversion
from bakeline.tools.importers import input_files
from bakeline.tools.importers.annotations import Problems

_STARTER_CONFIG = """\
shuffle: false
num_epochs: 1        # For training, set shuffle to true and this to 0, which is endless.
kernel_device: AUTO  # Or GPU, or CPU.
step { estimate_foreground {} }
# For random backgrounds, replace the color with input_path: "backgrounds.tfrecord".
step { composite_background { color: [0, 177, 64] } }
"""


def define_flags(values: flags.FlagValues) -> None:
    formats.define_paths(
        values,
        images="Required. PNG, JPEG, TIFF, WebP or .npy files. For several, use commas or a "
        "quoted glob.",
        alphas="The mattes, white on the subject, given like --images. Globs are paired by name, "
        "and lists by position. Default: the images' own alpha channels.",
    )
    formats.define_exif(values, default="as the sizes of the two files imply")


def prepare(values: flags.FlagValues) -> Conversion:
    console.require(values, "images")
    images = input_files.find(values.images, flag="--images")
    alphas = formats.partners(values, "alphas", images) if values.alphas else [None] * len(images)
    return Conversion(
        records=_records(images, alphas, values.exif), count=len(images), config=_STARTER_CONFIG
    )


def _records(
    images: Sequence[str], alphas: Sequence[str | None], exif: str | None
) -> Iterator[bytes]:
    from bakeline.data.layouts import tensor
    from bakeline.tools.importers import mattes

    as_float = any(map(mattes.is_deep, images))  # a dataset's images share one dtype
    problems = Problems()
    for image_path, alpha_path in zip(images, alphas, strict=True):
        image, alpha = mattes.read(
            image_path, alpha_path, as_float=as_float, exif=exif, problems=problems
        )
        name = os.fsencode(os.path.basename(image_path))
        try:
            yield tensor.encode({"image": image, "alpha": alpha, "name": name})
        except DataError as error:
            raise DataError(f"{image_path}: {error} Tile it.") from None
    problems.report()
