"""Market-1501 and DukeMTMC re-identification: crops of people, labelled by identity."""

import os
import re
from collections.abc import Sequence

import numpy as np

from bakeline.data.people import files, tables
from bakeline.data.people.dataset import Dataset, MultiDataset, Row
from bakeline.data.people.items import INTEGER, PATH, Item, Text
from bakeline.data.people.scene import Scene
from bakeline.data.people.transforms import Transform
from bakeline.errors import DataError, NoFilesError

FOLDERS = {
    "train": "bounding_box_train",
    "test": "bounding_box_test",
    "gallery": "bounding_box_test",
    "query": "query",
}
_FILE_NAME = re.compile(r"(-?\d+)_c(\d+)")
_PID = re.compile(r"([+-]?\d+)(?:[.,]0*)?")
_PID_COLUMNS = ("pid", "person_id", "person id", "identity", "label", "id")


class ReidDataset(Dataset):
    """Items hold `img`, `path`, `pid` and `row_idx`.

    With `renumber`, `pid` counts from 0 by first appearance and `original_pid` keeps the file's.
    """

    def __init__(
        self,
        name: str,
        rows: list[Row],
        transform: Transform,
        seed: int | None = None,
        *,
        renumber: bool = True,
    ) -> None:
        self.transform = transform
        self.is_renumbered = renumber
        pids = dict.fromkeys(row["pid"] for row in rows)
        self.num_labels = len(pids)
        header = {"img": transform.image_field, "path": PATH, "pid": INTEGER, "row_idx": INTEGER}
        info = {"num_classes": len(pids), **transform.info}
        if renumber:
            labels = {pid: label for label, pid in enumerate(pids)}
            rows = [{**row, "pid": labels[row["pid"]], "original_pid": row["pid"]} for row in rows]
            header["original_pid"] = INTEGER
        else:
            queries = sum(row.get("is_query", False) for row in rows)
            info |= {"num_gallery": len(rows) - queries, "num_query": queries}
        super().__init__(name, rows, header, info, seed)

    def _load(self, row: Row, rng: np.random.Generator) -> Item:
        image = files.read_image(row["path"], upright=True)
        scene = self.transform(Scene(image), rng, row["path"])
        return {"img": self.transform.pixels(scene)}


class ConcatReidDataset(MultiDataset):
    """Re-identification sets, end to end, with consecutive and disjoint ranges of `pid`."""

    def __init__(self, datasets: Sequence[ReidDataset]) -> None:
        super().__init__(datasets)
        self.data, self.num_labels = [], 0
        for dataset in datasets:
            pids = dict.fromkeys(row["pid"] for row in dataset.data)
            labels = {pid: label for label, pid in enumerate(pids, self.num_labels)}
            if not dataset.is_renumbered:  # junk and distractors keep their meaning in a test set
                people = [pid for pid in pids if pid > 0]
                labels = {pid: label for label, pid in enumerate(people, self.num_labels + 1)}
            self.data += [
                {**row, "pid": labels.get(row["pid"], row["pid"])} for row in dataset.data
            ]
            self.num_labels += len(labels)
        self.info |= {"num_classes": self.num_labels, "num_labels": self.num_labels}

    def read(self, index: int, occasion: tuple[int, ...]) -> tuple[Item, Text]:
        item, name = super().read(index, occasion)
        return {**item, "pid": INTEGER.wrap(self.data[index]["pid"])}, name


def scan(data_dir: str, split: str) -> list[Row]:
    """The images of a split's folder, with the identities that their names give."""
    advice = "Set data_dir to the dataset's top folder, or list the images in source_file."
    folder = files.first_existing(os.path.join(data_dir, FOLDERS[split]), advice=advice)
    rows = []
    for name in files.image_names(folder):
        path, match = os.path.join(folder, name), _FILE_NAME.match(name)
        if not match:
            raise DataError(
                f"{path} is not named like 0002_c1s1_000451_03.jpg, so its identity is unknown. "
                "Rename it, or list the images in source_file."
            )
        rows.append(_row(int(match[1]), path))
    if not rows:
        raise NoFilesError(f"{folder} holds no images. {advice}")
    return rows


def read_list(source_file: str, data_dir: str) -> list[Row]:
    """The rows of a CSV file of pid and path, in either order. Paths start from data_dir."""
    columns, lines = tables.read_table(source_file)
    pid_column = next((columns.index(name) for name in _PID_COLUMNS if name in columns), None)
    rows = []
    for place, cells in lines:
        names = list(filter(tables.is_image, cells))
        others = [cell for cell in cells if cell and cell not in names]
        if len(others) > 1 and pid_column is not None:
            others = cells[pid_column : pid_column + 1]
        pid = _PID.fullmatch(others[0].replace("\N{MINUS SIGN}", "-")) if len(others) == 1 else None
        if not pid or len(names) != 1:
            raise DataError(
                f"{place}: expected a whole-number pid and an image's path, but found {cells}. "
                "If there are more columns, add a header that names one of them pid."
            )
        rows.append(_row(int(pid[1]), os.path.join(data_dir, names[0].replace("\\", "/"))))
    return rows


def _row(pid: int, path: str) -> Row:
    match = _FILE_NAME.match(os.path.basename(path))
    return {"pid": pid, "path": path, "camera": int(match[2]) if match else -1}
