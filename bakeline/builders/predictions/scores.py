"""The figures of `results.evaluate`, from the truth and the predictions."""

import contextlib
import io
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from bakeline.errors import ConfigError, DataError

Json = dict[str, Any]

_FIGURES = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR", "ARs", "ARm", "ARl")
_OF_KEYPOINTS = ("AP", "AP50", "AP75", "APm", "APl", "AR", "AR50", "AR75", "ARm", "ARl")
_PREFIXES = {"bbox": "", "segm": "mask_", "keypoints": "keypoint_"}
_COCO_KEYPOINTS = 17
_LABELS = 256


def require_sigmas(sigmas: Sequence[float] | None, keypoints: int) -> None:
    count = _COCO_KEYPOINTS if sigmas is None else len(sigmas)
    if (keypoints and keypoints != count) or (
        sigmas is not None and not np.all(np.greater(sigmas, 0))
    ):
        raise ConfigError(
            f"Pass keypoint_sigmas, with a number above 0 for each of the {keypoints} keypoints. "
            "COCO's own are for its 17, and run from 0.025 for an eye to 0.107 for a hip."
        )


def coco(
    images: list[Json],
    truth: list[Json],
    found: list[Json],
    kind: str,
    sigmas: Sequence[float] | None = None,
) -> dict[str, float]:
    """kind is COCOeval's iouType."""
    categories = [{"id": each} for each in {row["category_id"] for row in truth}]

    def dataset(rows: list[Json]) -> COCO:
        made, numbered = COCO(), [row | {"id": n} for n, row in enumerate(rows, 1)]
        made.dataset = {"images": images, "categories": categories, "annotations": numbered}
        made.dataset["info"] = {}
        made.createIndex()
        return made

    with contextlib.redirect_stdout(io.StringIO()):
        stored = dataset(truth)
        evaluation = COCOeval(stored, stored.loadRes(found) if found else dataset([]), kind)
        if sigmas is not None:
            evaluation.params.kpt_oks_sigmas = np.array(sigmas, float)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    names = _OF_KEYPOINTS if kind == "keypoints" else _FIGURES
    return {_PREFIXES[kind] + n: float(v) for n, v in zip(names, evaluation.stats, strict=True)}


def overlaps(
    pairs: Iterable[tuple[np.ndarray, np.ndarray]], ignored: Container[int]
) -> dict[str, float]:
    """Of true and predicted label maps. A prediction of an ignored label is wrong, but no class."""
    counts = np.zeros((_LABELS, _LABELS), np.int64)
    for true, found in pairs:
        cells = true.astype(np.int64) * _LABELS + found
        counts += np.bincount(cells.ravel(), minlength=counts.size).reshape(counts.shape)
    is_class = np.array([label not in ignored for label in range(_LABELS)])
    counts[~is_class] = 0
    if not counts.any():
        raise DataError("All of the records' pixels have an ignore label, so there is no score.")
    right = counts.diagonal()
    unions = counts.sum(axis=0) + counts.sum(axis=1) - right
    each = {f"IoU_{n}": float(right[n] / unions[n]) for n in np.flatnonzero(is_class * unions)}
    accuracy = float(right.sum() / counts.sum())
    return {"mIoU": sum(each.values()) / len(each), "pixel_accuracy": accuracy, **each}
