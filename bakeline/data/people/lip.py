"""Look Into Person: single people, with joints and 20 classes of body parts and clothes."""

import glob
import os
from dataclasses import dataclass

import numpy as np

from bakeline.data.people import files, tables
from bakeline.data.people.dataset import Row
from bakeline.data.people.items import INTEGER, Field, Item
from bakeline.data.people.pose import JOINTS, PoseDataset
from bakeline.data.people.scene import Scene
from bakeline.data.people.transforms import Transform
from bakeline.errors import DataError


@dataclass(frozen=True)
class SegInfo:
    names: tuple[str, ...]
    mirror_mapping_pairs: tuple[tuple[int, int], ...]


PARTS = SegInfo(
    (
        *("background", "hat", "hair", "glove", "sunglasses", "upper clothes", "dress", "coat"),
        *("socks", "pants", "jumpsuit", "scarf", "skirt", "face", "left arm", "right arm"),
        *("left leg", "right leg", "left shoe", "right shoe"),
    ),
    ((14, 15), (16, 17), (18, 19)),
)


class Lip(PoseDataset):
    """Adds `seg`, int64 [H, W]. `height`, `width` and `head_size` are in the pixels of the file."""

    def __init__(
        self, name: str, rows: list[Row], transform: Transform, seed: int | None = None
    ) -> None:
        header = {"seg": Field(transform.size, 255, np.int64), "height": INTEGER, "width": INTEGER}
        for row in rows:
            files.first_existing(row["seg_path"], advice=f"{row['path']} needs its labels.")
        super().__init__(name, rows, transform, seed, header, {"seg_info": PARTS})

    def _load(self, row: Row, rng: np.random.Generator) -> Item:
        scene = Scene(
            files.read_image(row["path"]),
            joints=row["coords"],
            mask=_read_parts(row["seg_path"]),
            mask_fill=0,
            mirrored_joints=tuple(JOINTS.mirror_mapping_pairs),
            mirrored_classes=PARTS.mirror_mapping_pairs,
        )
        height, width = scene.size
        scene = self.transform(scene, rng, row["path"])
        return {**self._pose_values(scene), "seg": scene.mask, "height": height, "width": width}


def _read_parts(path: str) -> np.ndarray:
    parts = files.read_labels(path)
    if (largest := parts.max(initial=0, where=parts != 255)) >= len(PARTS.names):
        raise DataError(
            f"{path} holds {largest}, but LIP's classes are 0 to {len(PARTS.names) - 1}. Use the "
            "published label maps, and resize them only by nearest neighbour."
        )
    return parts


def read_rows(data_dir: str, split: str, source_file: str | None) -> list[Row]:
    """The rows of a CSV file of an image's name and then x, y and visibility for each joint."""
    source_file = source_file or _find(data_dir, f"lip_{split}_set.csv")
    images, labels = _find(data_dir, f"{split}_images"), _find(data_dir, f"{split}_segmentations")
    rows: list[Row] = []
    for place, (name, *cells) in tables.read_table(source_file).lines:
        try:
            numbers = [float(cell or "nan") for cell in cells]
            coords = np.reshape(numbers, (JOINTS.n_joints, 3))[:, :2]
        except ValueError as error:
            raise DataError(f"{place}: expected an image's name and 48 numbers: {error}") from error
        head_size = np.linalg.norm(coords[JOINTS.ids.head] - coords[JOINTS.ids.neck])
        rows.append(
            {
                "path": os.path.join(images, name),
                "seg_path": os.path.join(labels, f"{os.path.splitext(name)[0]}.png"),
                "coords": coords,
                "head_size": float(np.nan_to_num(head_size, nan=-1)),
            }
        )
    return rows


def _find(data_dir: str, name: str) -> str:
    """LIP's archives unpack into folders such as TrainVal_images/, sometimes twice over."""
    patterns = (os.path.join(glob.escape(data_dir), *["TrainVal*"] * n, name) for n in (1, 2))
    nested = [path for pattern in patterns for path in sorted(glob.glob(pattern))]
    advice = "Set data_dir to the folder into which LIP was unpacked."
    return files.first_existing(os.path.join(data_dir, name), *nested, advice=advice)
