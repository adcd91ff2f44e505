"""Reads traced skeletons from SWC files, one file for each instance."""

import logging
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bakeline.data.storage import text_files
from bakeline.errors import DataError, NoFilesError
from bakeline.kernels.volumes.instances import Box, bounding_boxes, values_at

_log = logging.getLogger(__name__)

MAX_POINTS = 10_000_000  # For one skeleton, with its edges filled in.
MAX_BYTES = 1 << 30

_MAX_COORDINATE = 2**24  # Beyond this, float32 cannot tell neighbouring voxels apart.
_SLACK = 2  # Voxels by which a tracing may miss its instance's bounding box.
_COLUMNS = "id, type, x, y, z, radius, parent"
_UNITS_HINT = (
    "Coordinates must be x, y, z in voxels, or in the voxel size's unit with "
    "--skeleton_units=physical."
)


def files_in(folder: Path) -> list[Path]:
    # Hidden files include the ._17.swc that macOS leaves on shared drives.
    found = sorted(folder.glob("[!.]*.[sS][wW][cC]"))
    if not found and any(folder.iterdir()):
        raise NoFilesError(f"--skeletons: {folder} has no .swc files directly inside it.")
    return found


def read_skeletons(
    paths: Sequence[Path],
    labels: Any,
    boxes: Mapping[int, Box] | None = None,
    *,
    location: str,
    scale: Sequence[float] = (1, 1, 1),
    place: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> dict[int, np.ndarray]:
    """Returns {id: float32 [N, 3]} in voxels, for every instance of labels [X, Y, Z].

    The last number in a file's name is its label. Coordinates are divided by scale, and placed.
    """
    files, boxes = _by_label(paths), bounding_boxes(labels) if boxes is None else boxes
    if missing := [label for label in boxes if label not in files]:
        raise DataError(
            f"Label {missing[0]} of {location} has no skeleton ({len(missing)} of {len(boxes)} "
            f"labels have none). Add a file such as {missing[0]}.swc; if the labels were "
            "renumbered after tracing, rename the files; or drop --skeletons to compute them all."
        )
    if unused := [path for label, path in files.items() if label not in boxes]:
        _log.warning(
            f"Left out {len(unused)} SWC files, such as {unused[0]}: {location} lacks their labels."
        )
    skeletons = {}
    for label, box in boxes.items():
        name = f"{files[label]} (label {label})"
        points = place(parse(_read(files[label], name), name=name, scale=scale))
        check_placement(points, box, labels.shape, name)
        skeletons[label] = points
    return skeletons


def parse(content: bytes, *, name: str, scale: Sequence[float] = (1, 1, 1)) -> np.ndarray:
    """Returns float32 [N, 3]: the nodes over scale, then points that fill in the long edges."""
    rows = _rows(_decode(content, name), name)
    for line, _, parent in rows.values():
        if parent > 0 and parent not in rows:
            raise DataError(f"{name}, line {line}: there is no node {parent}. Is the file cut off?")
    nodes = np.array([position for _, position, _ in rows.values()])
    if (np.abs(nodes) > _MAX_COORDINATE * np.asarray(scale)).any():
        raise DataError(f"{name} has a point far outside any volume. {_UNITS_HINT}")
    index = {node: i for i, node in enumerate(rows)}
    parents = [index.get(parent, index[node]) for node, (_, _, parent) in rows.items()]
    nodes /= scale
    return np.concatenate([nodes, _between(nodes, nodes[parents], name)]).astype(np.float32)


def _read(path: Path, name: str) -> bytes:
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"{name} is over the limit of {MAX_BYTES >> 20:,} MiB. Is it an SWC file?")
    return path.read_bytes()


def _decode(content: bytes, name: str) -> str:
    """Only comments hold more than ASCII, so an unknown code page may be read as any."""
    for encoding in (None, "latin-1"):
        if (text := text_files.decode(content, encoding)) is not None:
            return text
    raise DataError(f"{name} is not a text file. Save it as text in UTF-8.")


def _rows(text: str, name: str) -> dict[int, tuple[int, list[float], int]]:
    """Returns {node: (line number, position, parent node)}."""
    rows: dict[int, tuple[int, list[float], int]] = {}
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        row = line.partition("#")[0].strip()
        # Commas separate columns only where nothing else does. Elsewhere they may be decimal.
        fields = [field.strip(",") for field in row.replace(";", " ").split()]
        fields = row.split(",") if len(fields) == 1 else fields
        if not any(fields) or (not rows and [f.lower() for f in fields[2:5]] == ["x", "y", "z"]):
            continue
        try:
            node, parent = _whole(fields[0]), _whole(fields[6])
            position = [float(field) for field in fields[2:5]]
        except (IndexError, ValueError):
            raise DataError(
                f"{name}, line {number}: expected seven numbers ({_COLUMNS}), with decimal "
                f"points, but found {row[:80]!r}."
            ) from None
        if not all(map(math.isfinite, position)):
            raise DataError(
                f"{name}, line {number}: the point {position} is NaN or infinite. The tracer "
                "may have failed on this instance; mend or delete the node."
            )
        if node in rows:
            raise DataError(f"{name}, line {number}: node {node} is on line {rows[node][0]} too.")
        rows[node] = (number, position, parent)
    if not rows:
        raise DataError(f"{name} has no nodes. Each needs a line of {_COLUMNS}.")
    return rows


def _whole(field: str) -> int:
    """Also reads 1.000e+00, which is how numpy.savetxt writes ids."""
    if not float(field).is_integer():
        raise ValueError(field)
    return int(field) if field.isdigit() else int(float(field))


def _between(starts: np.ndarray, ends: np.ndarray, name: str) -> np.ndarray:
    """Evenly spaced points inside each edge, at most one voxel apart along any axis."""
    # The margin keeps an edge of one voxel whole after a division by the voxel size.
    steps = np.maximum(np.ceil(np.abs(ends - starts).max(axis=1) - 1e-4), 1).astype(np.int64)
    if steps.sum() > MAX_POINTS:
        raise DataError(f"{name} is more than {MAX_POINTS:,} voxels long. {_UNITS_HINT}")
    edge = np.repeat(np.arange(len(steps)), steps - 1)
    step = np.arange(len(edge)) - np.searchsorted(edge, edge) + 1
    return starts[edge] + (ends - starts)[edge] * step[:, None] / steps[edge, None]


def _by_label(paths: Sequence[Path]) -> dict[int, Path]:
    files: dict[int, Path] = {}
    for path in paths:
        numbers = re.findall(r"\d+", path.stem)
        if not numbers:
            raise DataError(f"{path} has no label in its name. Name it like 17.swc or cell_17.swc.")
        label = int(numbers[-1])
        if files.setdefault(label, path) != path:
            raise DataError(
                f"{files[label]} and {path} both claim label {label}, the last number in their "
                "names. Keep one file for each label."
            )
    return files


def check_placement(points: np.ndarray, box: Box, shape: tuple[int, ...], name: str) -> None:
    """A tracing may run on beyond the volume, but within it, it must follow its instance."""
    low, high = [side.start for side in box], [side.stop - 1 for side in box]
    in_box = _within(points, np.subtract(low, _SLACK), np.add(high, _SLACK)).sum()
    if in_box == 0 or 2 * in_box < _within(points, 0, np.subtract(shape, 1)).sum():
        first, last = (np.rint(end).astype(int).tolist() for end in (points.min(0), points.max(0)))
        raise DataError(
            f"{name} spans {first} to {last}, but its voxels span {low} to {high}. The skeleton "
            f"is probably in other units, or in z, y, x order. {_UNITS_HINT}"
        )


def check_owners(
    skeletons: dict[int, np.ndarray], labels: Any, location: str, *, keeps_misplaced: bool
) -> None:
    """A skeleton on background still decodes to its instance. One inside others cannot."""
    outside, misplaced = [], []
    for label, points in skeletons.items():
        voxels = np.floor(points + 0.5).astype(int)
        found = values_at(labels, voxels[_within(voxels, 0, np.subtract(labels.shape, 1))])
        own = np.count_nonzero(found == labels.dtype.type(label))
        outside += [label] * bool(2 * own < len(points))
        misplaced += [label] * bool(2 * (np.count_nonzero(found) - own) > len(found))
    if misplaced and not keeps_misplaced:
        raise DataError(
            f"{len(misplaced)} skeletons of {location}, such as that of label {misplaced[0]}, lie "
            f"mostly inside other instances. {_UNITS_HINT} Or leave out --skeletons to compute "
            "them, or give a reader on_bad_annotation: KEEP."
        )
    if outside:
        _log.warning(
            f"{len(outside)} skeletons of {location}, such as that of label {outside[0]}, lie "
            f"mostly outside their instances. They are kept. {_UNITS_HINT}"
        )


def _within(points: np.ndarray, low: np.ndarray | int, high: np.ndarray) -> np.ndarray:
    return np.asarray(((points >= low) & (points <= high)).all(axis=1))
