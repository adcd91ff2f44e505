"""RandAugment, and AutoAugment's policies for detection."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.order.draws import BatchDraws
from bakeline.data.steps import checks
from bakeline.data.steps.image import policy_ops
from bakeline.data.steps.image.policy_ops import FILL, MOVES
from bakeline.data.steps.image_batch import BOXES, ImageBatch
from bakeline.data.steps.image_step import ColorStep

_FACTORS = ("brightness", "color", "contrast", "sharpness")
_RAND_AUGMENT = ("", *MOVES, *_FACTORS, "posterize", "solarize", "autocontrast", "equalize")

# Those of Zoph et al. 2019, less the operations of probability 0. An image gets one line, whose
# operations have a probability and a level out of 10. A * changes only what is inside boxes.
_V0 = """
    translate_x .6 4, equalize .8 10
    *translate_y .2 2, cutout .8 8
    shear_x .4 0
    shear_y 1 2, *translate_y .6 6
    rotate .6 10, color 1 6"""
_POLICIES = {
    "v0": _V0,
    "v1": _V0
    + """
    *shear_x .8 4
    *shear_y .8 2
    equalize .6 10, translate_x .2 2
    color 1 10, *translate_y .4 6
    rotate .8 10
    cutout .2 2, brightness .8 10
    color 1 6, equalize 1 2
    *cutout .4 6, *translate_y .8 2
    color .2 8, rotate .8 10
    sharpness .4 4
    sharpness 1 4, solarize_add .4 4
    rotate 1 8, sharpness .2 8
    shear_y .6 10, *equalize .6 8
    shear_x .2 6, *translate_y .2 10
    solarize_add .6 8, brightness .8 10""",
    "v2": """
    cutout .6 8, sharpness .4 8
    rotate .4 8, sharpness .4 2, rotate .8 10
    translate_y 1 8, autocontrast .8 2
    autocontrast .4 6, shear_x .8 8
    solarize_add .2 6, autocontrast .6 0
    cutout .2 0, solarize .8 8, color 1 4
    equalize .6 8
    translate_y .2 2, shear_y .8 8, rotate .8 8
    cutout .8 8, brightness .8 8, cutout .2 2
    color .8 4, translate_y 1 6, rotate .6 6
    rotate .6 10, cutout_at_box 1 4, cutout .2 8
    equalize .6 6, shear_y .6 8
    brightness .8 8, autocontrast .4 2, brightness .2 2
    translate_y .4 8, solarize .4 6, solarize_add .2 10
    contrast 1 10, solarize_add .2 8, equalize .2 4""",
    "v3": """
    posterize .8 2, translate_x 1 8
    cutout_at_box .2 10, sharpness 1 8
    rotate .6 8, rotate .8 10
    equalize .8 10, autocontrast .2 10
    solarize_add .2 2, translate_y .2 8
    color .4 8
    equalize 1 8, translate_y 1 8
    posterize .6 2
    autocontrast .6 0, rotate 1 6
    cutout .8 10
    brightness 1 2, translate_y 1 6
    shear_y .8 0
    autocontrast .8 10, contrast .2 10
    rotate 1 10, cutout 1 10
    solarize_add .8 6, equalize .8 8""",
    "test": "translate_x 1 4, equalize 1 10",
}
_AT_LEVEL_10 = {
    "rotate": 30,
    **dict.fromkeys(("shear_y", "shear_x", "*shear_y", "*shear_x"), 0.3),
    **dict.fromkeys(("translate_y", "translate_x"), 250),
    "*translate_y": 120,
    "cutout": 100,
    "*cutout": 50,
    "cutout_at_box": 0.75,
    "solarize": 256,
    "solarize_add": 110,
    "posterize": 4,
}


@dataclass(frozen=True)
class RandAugment(ColorStep):
    num_ops: int = 2
    magnitude: float = 9.0

    is_random = moves_pixels = True

    def __post_init__(self) -> None:
        checks.within(self, 0, 16, "num_ops")
        checks.within(self, 0, 30, "magnitude")

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        strength, (heights, widths) = self.magnitude / 30, batch.sizes.T
        for _ in range(self.num_ops):
            names = np.take(_RAND_AUGMENT, draws.index(len(_RAND_AUGMENT)))
            signed = strength * _signs(draws)
            amounts = {
                "rotate": 30 * signed,
                **dict.fromkeys(("shear_y", "shear_x"), 0.3 * signed),
                "translate_y": 150 / 331 * heights * signed,
                "translate_x": 150 / 331 * widths * signed,
                "posterize": 8 - round(4 * strength),
                "solarize": 255 * (1 - strength),
            }
            conditions = [names == name for name in amounts]
            chosen = np.select(conditions, list(amounts.values()), 1 + 0.9 * signed)
            _apply(batch, names, chosen, policy_ops.whole(batch))


@dataclass(frozen=True)
class AutoAugmentImage(ColorStep):
    policy_name: str = "v0"

    is_random = moves_pixels = True

    def __post_init__(self) -> None:
        checks.one_of(self, "policy_name", _POLICIES)

    @classmethod
    def config_name(cls) -> str:
        return "autoaugment_image"

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        policy = _parsed(self.policy_name)
        for slot in policy[draws.index(len(policy))].T:
            names, probabilities = slot["name"], slot["probability"]
            is_move = np.isin(np.char.lstrip(names, "*"), MOVES)
            amounts = slot["amount"] * np.where(is_move, _signs(draws), 1)
            in_boxes, chosen = np.char.startswith(names, "*"), draws.random() < probabilities
            each, spots = draws.table(batch.kept.shape[1]), draws.table(2 * batch.kept.shape[1] + 2)
            self._of_image(batch, np.where(chosen & ~in_boxes, names, ""), amounts, each, spots)
            waiting = batch.kept & (each < (in_boxes * probabilities / 3)[:, None])
            while waiting.any():
                rows = waiting.argmax(axis=1)
                own = np.where(waiting.any(axis=1), np.char.lstrip(names, "*"), "")
                regions, spot = (
                    _regions(batch, rows),
                    np.take_along_axis(spots, 2 * rows[:, None] + [2, 3], 1),
                )
                batch.warp_regions(policy_ops.matrices(own, amounts, regions), regions, FILL)
                holes = _hole(regions, amounts[:, None], spot, regions)
                policy_ops.recolor(
                    batch, own, amounts, np.where((own == "cutout")[:, None], holes, regions)
                )
                waiting[np.arange(len(rows)), rows] = False

    @staticmethod
    def _of_image(
        batch: ImageBatch,
        names: np.ndarray,
        amounts: np.ndarray,
        each: np.ndarray,
        spots: np.ndarray,
    ) -> None:
        whole = policy_ops.whole(batch)
        holes, at_box = (
            _hole(whole, amounts[:, None], spots[:, :2], whole),
            names == "cutout_at_box",
        )
        if (at_box := at_box & batch.kept.any(axis=1)).any():
            boxes = _regions(batch, np.where(batch.kept, each, -1).argmax(axis=1))
            halves = amounts[:, None] * (boxes[:, 2:] - boxes[:, :2]) / 2
            holes[at_box] = _hole(boxes, halves, spots[:, :2], whole)[at_box]
        names = np.where(at_box, "cutout", names)
        _apply(batch, names, amounts, np.where((names == "cutout")[:, None], holes, whole))


def _apply(batch: ImageBatch, names: np.ndarray, amounts: np.ndarray, regions: np.ndarray) -> None:
    batch.warp(policy_ops.matrices(names, amounts, policy_ops.whole(batch)), batch.sizes, FILL)
    policy_ops.recolor(batch, names, amounts, regions)


def _signs(draws: BatchDraws) -> np.ndarray:
    return 1 - 2 * draws.index(2)


def _regions(batch: ImageBatch, rows: np.ndarray) -> np.ndarray:
    """Of one box of each image."""
    sizes = np.tile(batch.sizes, 2)
    boxes = np.nan_to_num(batch.rows[BOXES][np.arange(len(rows)), rows]).clip(0, 1) * sizes
    return np.minimum(boxes.astype(np.int64) + np.array([0, 0, 1, 1]), sizes)


def _hole(
    around: np.ndarray, halves: np.ndarray, spots: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """A region whose centre is at fractions of another."""
    centres = around[:, :2] + (spots * (around[:, 2:] - around[:, :2])).astype(np.int64)
    low, high = centres - halves.astype(np.int64), centres + halves.astype(np.int64)
    return np.hstack([np.maximum(low, limits[:, :2]), np.minimum(high, limits[:, 2:])])


@functools.cache
def _parsed(name: str) -> np.ndarray:
    """[lines, slots]."""
    lines = [line.split(",") for line in _POLICIES[name].strip().splitlines()]
    fields: Any = [("name", "U16"), ("probability", float), ("amount", float)]
    policy = np.zeros((len(lines), max(map(len, lines))), fields)
    for row, line in zip(policy, lines, strict=True):
        for slot, (op, probability, level) in enumerate(map(str.split, line)):
            share = int(level) / 10
            amount = 0.1 + 1.8 * share if op in _FACTORS else _AT_LEVEL_10.get(op, 0) * share
            if op.startswith("solarize") or op == "posterize":
                amount = max(int(amount), 1)
            row[slot] = op, float(probability), amount
    return policy
