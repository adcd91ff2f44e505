"""MPII Human Pose."""

import logging
import os
import posixpath
from typing import Any

import numpy as np

from bakeline.data.people import files, tables
from bakeline.data.people.dataset import Row
from bakeline.data.people.items import INTEGER, Field, Item
from bakeline.data.people.pose import JOINTS, PoseDataset
from bakeline.data.people.scene import Scene
from bakeline.data.people.transforms import Transform
from bakeline.errors import DataError

_LOG = logging.getLogger("bakeline")

_PIXELS_PER_SCALE = 200
_DOWNWARD_SHIFT = 0.075  # of the side, so that the feet stay in the box
_HEAD_FACTOR = 0.6  # of the head box's diagonal, as in the PCKh metric
_UNPUBLISHED = ("002878268.jpg", "013401523.jpg", "040348287.jpg")  # listed, but not in the archive


class Mpii(PoseDataset):
    """One item for each person. `center`, `bbox` and `head_size` are in the pixels of the file."""

    def __init__(
        self, name: str, rows: list[Row], transform: Transform, seed: int | None = None
    ) -> None:
        header = {
            "center": Field((2,), np.nan, np.float32),
            "bbox": Field((4,), np.nan, np.float32),
            "anno_id": INTEGER,
        }
        super().__init__(name, rows, transform, seed, header, {})

    def _load(self, row: Row, rng: np.random.Generator) -> Item:
        scene = Scene(
            files.read_image(row["path"]),
            joints=row["coords"],
            corners=row["bbox"].reshape(2, 2),
            mirrored_joints=tuple(JOINTS.mirror_mapping_pairs),
        )
        return self._pose_values(self.transform(scene, rng, row["path"]))


def read_rows(source_file: str, image_dir: str, split: str, valid_file: str | None) -> list[Row]:
    """The people of a split: "train", "val" or "test". valid_file lists the images of "val"."""
    held_out = _listed_images(valid_file) if valid_file else {}
    rows, unplaced = [], 0
    for number, (entry, is_labelled, singles) in enumerate(_entries(source_file)):
        try:
            name = entry["image"]["name"]
            is_held_out = _is_listed(name, held_out)
            if split != ("test" if not is_labelled else "val" if is_held_out else "train"):
                continue
            path = os.path.join(image_dir, name)
            if name in _UNPUBLISHED and not os.path.exists(path):
                continue
            for person in _people(entry, singles):
                if _has(person, "scale", "objpos"):
                    rows.append({"path": path, "anno_id": number, **_person(person)})
                else:
                    unplaced += 1
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise DataError(
                f"{source_file}: RELEASE.annolist({number + 1}) is malformed: {error!r}"
            ) from error
    if unplaced:
        _LOG.warning("Skipping %d people of %s with no scale or objpos.", unplaced, source_file)
    return rows


def _entries(path: str) -> list[tuple[Any, Any, Any]]:
    """Each image's annotation, whether it is labelled, and its well-separated people.

    Exported subsets have only annolist. All of their people count, as training data.
    """
    release = files.read_struct(path, "RELEASE")
    entries = _listed(release.get("annolist"))
    if not entries:
        raise DataError(f"{path}: RELEASE.annolist is missing or empty.")
    is_labelled = np.ravel(release.get("img_train", [True] * len(entries)))
    singles = release.get("single_person")
    if singles is None or len(entries) == 1:
        singles = [singles] * len(entries)
    if not len(entries) == len(is_labelled) == len(np.atleast_1d(singles)):
        raise DataError(f"{path}: annolist, img_train and single_person differ in length.")
    return list(zip(entries, is_labelled, singles, strict=True))


def _people(entry: dict[str, Any], singles: Any) -> list[Any]:
    people = _listed(entry.get("annorect"))
    if singles is None:
        return people
    numbers = [int(number) for number in np.ravel(singles)]
    if not all(1 <= number <= max(len(people), 1) for number in numbers):
        raise ValueError(f"single_person is {numbers}, but there are {len(people)} people")
    return [people[number - 1] if people else {} for number in numbers]


def _person(person: dict[str, Any]) -> Row:
    side = _PIXELS_PER_SCALE * float(person["scale"])
    center = np.array([person["objpos"]["x"], person["objpos"]["y"]], float)
    center[1] += _DOWNWARD_SHIFT * side
    if not (side > 0 and np.isfinite(center).all()):
        raise ValueError(f"scale is {person['scale']} and objpos is {person['objpos']}")
    coords = np.full((JOINTS.n_joints, 2), np.nan)
    for point in _listed(person["annopoints"]["point"]) if _has(person, "annopoints") else []:
        if not 0 <= point["id"] < JOINTS.n_joints:
            raise ValueError(f"a joint has id {point['id']}")
        coords[int(point["id"])] = point["x"], point["y"]
    head_size = -1.0
    if _has(person, "x1", "y1", "x2", "y2"):
        x1, y1, x2, y2 = (float(person[key]) for key in ("x1", "y1", "x2", "y2"))
        head_size = _HEAD_FACTOR * float(np.hypot(x2 - x1, y2 - y1))
    bbox = np.concatenate([center - side / 2, center + side / 2])
    return {"coords": coords, "center": center, "bbox": bbox, "head_size": head_size}


def _listed(value: Any) -> list[Any]:
    """A struct array, which SciPy gives as a list, a lone dict or an empty array."""
    return [] if value is None else list(np.ravel(value))


def _has(struct: Any, *keys: str) -> bool:
    return isinstance(struct, dict) and all(np.size(struct.get(key, [])) for key in keys)


def _listed_images(path: str) -> dict[str, list[str]]:
    """The listed paths, by file name."""
    cells = [cell for line in tables.read_table(path).lines for cell in line.cells]
    listed: dict[str, list[str]] = {}
    for cell in map(_rooted, filter(tables.is_image, cells)):
        listed.setdefault(posixpath.basename(cell), []).append(cell)
    return listed


def _is_listed(name: str, listed: dict[str, list[str]]) -> bool:
    """Folders count as far as both the name and the list give them."""
    name = _rooted(name)
    others = listed.get(posixpath.basename(name), ())
    return any(name.endswith(other) or other.endswith(name) for other in others)


def _rooted(name: str) -> str:
    return posixpath.normpath("/" + str(name).replace("\\", "/").lstrip("/"))
