"""Makes a small volume, converts it, bakes it (on the GPU if there is one) and draws the result.

bakeline demo --output_dir=demo_output
"""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from bakeline.errors import ConfigError
from bakeline.scripts import console, convert
from bakeline.tools import quiet_tensorflow

if TYPE_CHECKING:
    import numpy as np

_TIMING_SECONDS = 1.5
_FILES = ("demo_image.npy", "demo_labels.npy", "demo.tfrecord", "demo.config", "demo.png")
_CHECKSUMS = ".demo.sha256"  # by which the next run knows its own files


def main(argv: Sequence[str]) -> None:
    values = flags.FlagValues()
    flags.DEFINE_string(
        "output_dir",
        "demo_output",
        "The folder for the files, all named demo*. An earlier run's are replaced, unless edited.",
        flag_values=values,
    )
    flags.DEFINE_bool("overwrite", False, "Replace any files of those names.", flag_values=values)
    console.parse_command(values, argv, about=__doc__)
    folder = Path(values.output_dir).expanduser()

    quiet_tensorflow.start()
    with _replacing_own_files(folder, values.overwrite):
        _convert_demo_volume(folder)
        example, rate = _run_pipeline(folder / "demo.config")
        shape = " x ".join(map(str, example["instance_labels"].shape))
        print(f"Read, baked and masked {rate:,.0f} volumes of {shape} a second on the {_device()}.")
        _draw(example, folder / "demo.png")
    print(f"Drew the middle slice in {folder / 'demo.png'}.")


@contextlib.contextmanager
def _replacing_own_files(folder: Path, overwrite: bool) -> Iterator[None]:
    """Deletes an earlier run's files, and afterwards notes those of this one."""

    def existing() -> dict[Path, str]:
        paths = [folder / name for name in _FILES if (folder / name).is_file()]
        return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}

    noted, earlier = folder / _CHECKSUMS, existing()
    own = noted.read_text("ascii", "replace").split() if noted.is_file() else []
    for path, checksum in earlier.items():
        if checksum not in own and not overwrite:
            raise ConfigError(
                f"{path} exists, and is not as a demo left it. Choose another --output_dir, or "
                "pass --overwrite to replace it."
            )
    for path in earlier:
        path.unlink()
    try:
        yield
    finally:
        if written := existing():
            noted.write_text("\n".join(written.values()), "ascii")


def _convert_demo_volume(folder: Path) -> None:
    import numpy as np

    from bakeline.data.storage.writing import atomic_files
    from bakeline.tools import demo_volume

    paths = [folder / "demo_image.npy", folder / "demo_labels.npy"]
    with atomic_files(paths) as drafts:
        for draft, array in zip(drafts, demo_volume.make(), strict=True):
            with draft.open("wb") as file:
                np.save(file, array)
    convert.main(
        [
            "--format=volume",
            f"--images={paths[0]}",
            f"--labels={paths[1]}",
            "--axes=XYZ",
            f"--voxel_size={','.join(map(str, demo_volume.VOXEL_SIZE))}",
            f"--output={folder / 'demo.tfrecord'}",
        ]
    )


def _run_pipeline(config: Path) -> tuple[dict[str, np.ndarray], float]:
    """Returns the first example, and the examples a second once the pipeline is warm."""
    from bakeline.builders import config_util, dataset_builder
    from bakeline.tools.timing import meter

    reader = config_util.read_input_reader(str(config))
    reader.num_epochs, reader.seed = 0, 1
    examples = iter(dataset_builder.build(reader))
    first = {key: value.numpy() for key, value in next(examples).items()}
    return first, 1 / meter.steady_cost(examples, 1, _TIMING_SECONDS).wall


def _device() -> str:
    from bakeline.kernels.runtime import devices

    return "GPU" if devices.gpu_count() else "CPU"


def _draw(example: dict[str, np.ndarray], path: Path) -> None:
    from bakeline.data import drawing
    from bakeline.data.storage.writing import atomic_files

    tiles = drawing.volume_tiles(example, z=example["instance_labels"].shape[2] // 2)
    with atomic_files([path]) as (draft,):
        drawing.contact_sheet(tiles, columns=2).save(draft, "PNG", optimize=True)
