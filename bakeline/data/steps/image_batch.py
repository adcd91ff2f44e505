"""A batch of images whose annotations are up to date, but whose pixels are still the sources'.

A step's `apply(batch, draws)` draws for all images at once and calls these methods. They move the
annotations, and note ops for kernels/images/render.py. Sizes and corners are int [B, 2], with y
first.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bakeline.data.core import keys
from bakeline.data.core.column import Column, fit
from bakeline.data.core.keys import Kind
from bakeline.data.core.record_issues import RecordIssues
from bakeline.data.core.warning_log import Finding, OnBadAnnotation
from bakeline.data.layouts import annotation_checks
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import padding, quadrilaterals
from bakeline.data.steps.checks import MOST_PIXELS, MOST_SIDE
from bakeline.errors import DataError
from bakeline.kernels.images import render_ops
from bakeline.kernels.runtime.packed import shapes_of

f32 = np.float32

BOXES, MASKS, KEYPOINTS = F.groundtruth_boxes, F.groundtruth_instance_masks, F.groundtruth_keypoints
SCORES = F.multiclass_scores


def scaled(sizes: np.ndarray, factors: Any) -> np.ndarray:
    """sizes * factors in float32, truncated, and at least one pixel."""
    return np.maximum((sizes.astype(f32) * factors).astype(np.int64), 1)


def is_inside(lengths: np.ndarray, width: int) -> np.ndarray:
    """Bool [B, width]: false for the padding of lists of these lengths."""
    return np.arange(width) < lengths[:, None]


class ImageBatch:
    """Dropped boxes are only marked, and their rows go once, at the end.

    Attributes:
        columns: the keys that have neither pixels nor a row for each box.
        rows: the keys that have one, as [B, N, ...]. That of the masks holds their numbers.
        has_rows: for each of those, bool [B]: false where the record lacks the list.
        kept: bool [B, N]: the boxes that exist and have not been dropped.
        cut: bool [B, N], or None: the objects that a step has cut, and whose masks may be empty.
        score_counts: int [B], the scores of each box, if examples hold those as one flat list.
        mends: whether the reader drops the objects that cannot be used.
        pixels: the sources by key, an array for each image. A map of None is all ones.
        copies: further images by key, as the ops that make them of the sources.
        first_ops: for a map that a step has added, the number of the ops that came before it.
    """

    def __init__(
        self,
        columns: Mapping[str, Column],
        pixels: dict[str, Any],
        sizes: np.ndarray,
        files: np.ndarray,
        issues: RecordIssues,
        on_bad_annotation: OnBadAnnotation,
    ) -> None:
        self.pixels, self.sizes, self.files, self.issues = pixels, sizes, files, issues
        self.channels_first, self.mends = False, on_bad_annotation is not OnBadAnnotation.KEEP
        self.cut: np.ndarray | None = None
        if MASKS in pixels:
            counts = shapes_of(pixels[MASKS])[:, 0]
            numbers = np.minimum(np.arange(counts.max()), counts[:, None] - 1)
            columns = {**columns, MASKS: Column(None, numbers, lengths=counts)}
        self.ops: list[render_ops.Op] = []
        self.copies: dict[str, list[render_ops.Op]] = {}
        self.first_ops: dict[str, int] = {}
        self.label_fill = keys.IGNORE_LABEL
        self.columns, self.rows, self.has_rows = dict(columns), dict[str, Any](), dict[str, Any]()
        counts = columns[BOXES].lengths if BOXES in columns else np.zeros(len(sizes), int)
        self.kept = is_inside(counts, counts.max())
        self.channels = int(shapes_of(pixels[F.image])[0, 2])
        self.score_counts: np.ndarray | None = None
        if SCORES in columns and len(columns[SCORES].shape) == 2:
            self._unflatten_scores(counts)
        lengths = {}
        for key in keys.of_kind(columns, *keys.PER_BOX_KINDS):
            column = self.columns.pop(key)
            self.rows[key], lengths[key] = fit(column.padded(), self.kept.shape[1]), column.lengths
        if lengths:
            self._check_lengths(lengths, counts)

    def _unflatten_scores(self, boxes: np.ndarray) -> None:
        column = self.columns[SCORES]
        counts = column.lengths // boxes.clip(1)
        self.score_counts = np.where(counts * boxes == column.lengths, counts, 1)
        widths = self.score_counts.clip(1).tolist()
        self.columns[SCORES] = Column(
            [r.reshape(-1, w) for r, w in zip(column.rows, widths, strict=True)]
        )

    def _check_lengths(self, lengths: Mapping[str, np.ndarray], boxes: np.ndarray) -> None:
        """If the reader keeps an uneven list, it is cut, or padded with zeros."""
        table = np.array(list(lengths.values()))
        uneven, kind = (table != boxes) & (table > 0), annotation_checks.UNEVEN_BOX_LIST
        self.has_rows = dict(zip(lengths, (table > 0) | (boxes == 0), strict=True))
        self.issues.diagnose(
            uneven.any(axis=0),
            lambda i: annotation_checks.diagnose_lengths(
                kind, list(lengths), table[:, i], boxes[i]
            ),
        )
        if MASKS in lengths and not self.mends:
            too_few = (lengths[MASKS] > 0) & (lengths[MASKS] < boxes)
            self.issues.refuse(too_few, "It has fewer masks than boxes. Store one for each box.")

    def require_rows(self, *wanted: str) -> None:
        """Refuses each example that has boxes, but lacks one of these lists."""
        for key in (key for key in wanted if key in self.rows):
            self.issues.refuse(
                ~self.has_rows[key], f"Each box needs a row of {key}, but there are 0."
            )

    def __len__(self) -> int:
        return len(self.sizes)

    def shapes(self) -> Column:
        """int32: each image's height, width and channels."""
        shapes = np.full((len(self), 3), self.channels, np.int32)
        shapes[:, :2] = self.sizes
        return Column(None, shapes)

    def fork(self) -> "ImageBatch":
        """A batch in the same state, but without ops, on which to try a step for `adopt`."""
        trial = copy.copy(self)
        trial.columns, trial.rows, trial.kept = (
            dict(self.columns),
            dict(self.rows),
            self.kept.copy(),
        )
        trial.ops, trial.cut = [], None
        return trial

    def adopt(self, trial: "ImageBatch", chosen: np.ndarray) -> None:
        """Takes what was done to a fork, for the images for which bool [B] chosen is true."""

        def merged(new: np.ndarray, old: np.ndarray) -> np.ndarray:
            return (
                old if new is old else np.where(chosen.reshape(-1, *[1] * (old.ndim - 1)), new, old)
            )

        before, self.channels = self.sizes, trial.channels
        for op in trial.ops:
            sizes = None if op.sizes is None else merged(op.sizes, before)
            if (op := op.only(chosen)._replace(sizes=sizes)).words[:, 0].any():
                self.ops.append(op)
        self.sizes, self.kept = merged(trial.sizes, before), merged(trial.kept, self.kept)
        self.rows = {key: merged(trial.rows[key], rows) for key, rows in self.rows.items()}
        if corners := self.columns.get(keys.CORNERS):
            moved = merged(trial.columns[keys.CORNERS].padded(), corners.padded())
            self.columns[keys.CORNERS] = Column(None, moved)
        if (cut := trial.cut) is not None:
            self._note_cut(lambda: cut & chosen[:, None])

    def recolor(self, op: render_ops.Op) -> None:
        self.ops.append(op)

    def resize(self, sizes: Any, *, align_corners: bool = False) -> None:
        sizes = self._for_all(sizes)
        if (sizes != self.sizes).any():
            self._note(render_ops.resize(self.sizes, sizes, align_corners=align_corners))

    def resample(self, sizes: Any, *, antialias: bool) -> None:
        self._note(render_ops.resample(self.sizes, self._for_all(sizes), antialias=antialias))

    def warp(self, matrices: np.ndarray, sizes: Any, fill: Any, min_visible: float = 0) -> None:
        """float [B, 3, 3] map (y, x, 1), in pixels from the corner, to the result's."""
        sizes = self._for_all(sizes)
        chosen = (matrices != np.eye(3)).any(axis=(1, 2)) | (sizes != self.sizes).any(axis=1)
        if not chosen.any():
            return
        scaled = matrices[:, :2] / sizes[..., None]
        scaled[..., :2] *= self.sizes[:, None]
        boxes, where = self.rows.get(BOXES), chosen[:, None, None]
        self.move(lambda points: np.where(where, _mapped(points, scaled), points))
        if boxes is not None:
            bounds, shares = quadrilaterals.visible_parts(np.ascontiguousarray(boxes), scaled)
            self.rows[BOXES] = np.where(where, bounds, boxes)
            self.kept &= ((shares > 0) & (shares >= min_visible)) | ~chosen[:, None]
            self._note_cut(lambda: (shares < 1 - 1e-6) & chosen[:, None])
        self.hide_keypoints(lambda points: where & _is_outside(points))
        inverses = np.linalg.inv(matrices)[:, :2]
        self._note(render_ops.warp(self.sizes, inverses, sizes, fill).only(chosen))

    def warp_regions(self, matrices: np.ndarray, regions: np.ndarray, fill: Any) -> None:
        """Like warp, of what lies in int [B, 4] regions, where it stays. Boxes do not move."""
        chosen = (matrices != np.eye(3)).any(axis=(1, 2))
        if not chosen.any():
            return
        if KEYPOINTS in self.rows:
            before, sizes = self.rows[KEYPOINTS], self.sizes[:, None, None]
            low, high = regions[:, None, None, :2], regions[:, None, None, 2:]
            moves = chosen[:, None, None] & ~_is_outside((before * sizes - low) / (high - low))
            after = _mapped((before * sizes).reshape(len(self), -1, 2), matrices[:, :2])
            after = after.reshape(before.shape)
            self.rows[KEYPOINTS] = np.where(moves[..., None], (after / sizes).astype(f32), before)
            self.hide_keypoints(lambda _: moves & _is_outside((after - low) / (high - low)))
        inverses = np.linalg.inv(matrices)[:, :2]
        self._note(render_ops.warp(self.sizes, inverses, self.sizes, fill, regions).only(chosen))

    def hide_keypoints(self, choose: Callable[[np.ndarray], np.ndarray]) -> None:
        """choose maps float32 [B, N, K, 2] to bool [B, N, K]."""
        if (points := self.rows.get(KEYPOINTS)) is not None:
            points = self.rows[KEYPOINTS] = np.where(choose(points)[..., None], f32("nan"), points)
            for flag in (F.groundtruth_keypoint_visibilities, F.groundtruth_keypoint_weights):
                if flag in self.rows:
                    self.rows[flag] = self.rows[flag] * ~np.isnan(points).any(axis=-1)

    def flip(self, axis: int, chosen: np.ndarray, keypoint_order: Sequence[int]) -> None:
        if BOXES in self.rows:
            boxes = self.rows[BOXES] = self.rows[BOXES].copy()
            boxes[chosen, :, axis::2] = 1 - boxes[chosen, :, 2 + axis :: -2]
        self._reorder_keypoints(chosen, keypoint_order)
        if KEYPOINTS in self.rows:
            points = self.rows[KEYPOINTS] = self.rows[KEYPOINTS].copy()
            points[chosen, :, :, axis] = 1 - points[chosen, :, :, axis]
        if corners := self.columns.get(keys.CORNERS):
            self.columns[keys.CORNERS] = Column(None, points := corners.padded().copy())
            points[chosen, :, axis] = 1 - points[chosen, :, axis]
        self._note(render_ops.flip(self.sizes, axis, chosen))

    def quarter_turn(self, chosen: np.ndarray, keypoint_order: Sequence[int]) -> None:
        """Turns anticlockwise, so that (y, x) becomes (1 - x, y)."""
        where = chosen[:, None, None]
        self.move(lambda p: np.where(where, np.stack([1 - p[..., 1], p[..., 0]], axis=-1), p))
        if (boxes := self.rows.get(BOXES)) is not None:
            self.rows[BOXES] = np.where(where, boxes[..., [2, 1, 0, 3]], boxes)
        self._reorder_keypoints(chosen, keypoint_order)
        self._note(render_ops.quarter_turn(self.sizes, chosen))

    def _reorder_keypoints(self, chosen: np.ndarray, order: Sequence[int]) -> None:
        for key in keys.of_kind(self.rows, Kind.KEYPOINTS, Kind.PER_KEYPOINT) if order else ():
            values = self.rows[key] = self.rows[key].copy()
            values[chosen] = values[chosen][:, :, list(order)]

    def crop(
        self,
        corners: np.ndarray,
        sizes: Any,
        *,
        overlap: Any = None,
        clip: Any = True,
        skip: Any = False,
        fill: Any = 0,
    ) -> None:
        """Takes a window, which may reach beyond the image, where it is fill.

        A box stays if it meets the window, and the fraction `overlap` of it is inside. With clip,
        boxes are clipped, and points outside are hidden. With skip, nothing changes. Those three
        are one value or [B].
        """
        skip = np.reshape(skip, (-1, 1))
        self._move_into(np.where(skip, 0, corners), np.where(skip, self.sizes, sizes), fill)
        clips = np.reshape(clip, (-1, 1)) & ~skip
        if (boxes := self.rows.get(BOXES)) is not None:
            inside = np.minimum(np.maximum(boxes, 0), 1)
            top, left, bottom, right = boxes.transpose(2, 0, 1)
            wanted = (top < 1) & (left < 1) & (bottom > 0) & (right > 0)
            if overlap is not None:
                shown = np.minimum(bottom, 1) - np.maximum(top, 0)
                shown *= np.minimum(right, 1) - np.maximum(left, 0)
                least = np.asarray(overlap, f32).reshape(-1, 1)
                wanted &= shown / ((bottom - top) * (right - left)) >= least
            self.kept &= wanted | skip
            self._note_cut(lambda: (inside != boxes).any(axis=2) & ~skip)
            self.rows[BOXES] = np.where(clips[..., None], inside, boxes)
        self.hide_keypoints(lambda points: clips[..., None] & _is_outside(points))

    def pad(self, before: Any, sizes: Any, fill: Any = 0) -> None:
        """Puts each image at corner `before` of a canvas. A fill of None is its mean."""
        self._move_into(-self._for_all(before), self._for_all(sizes), fill)

    def pad_pixels(self, sizes: Any, fill: Any = 0) -> None:
        """Pads below and to the right, and leaves the coordinates as they are."""
        sizes = self._for_all(sizes)
        if (sizes != self.sizes).any():
            self._note(render_ops.window(self.sizes, 0, sizes, fill))

    def move(self, to: Callable[[np.ndarray], np.ndarray]) -> None:
        """Maps every point. It is given float32 [B, points, 2]."""
        for key in keys.of_kind(self.rows, Kind.BOXES, Kind.KEYPOINTS):
            values = self.rows[key]
            self.rows[key] = to(values.reshape(len(self), -1, 2)).reshape(values.shape)
        if corners := self.columns.get(keys.CORNERS):
            self.columns[keys.CORNERS] = Column(None, to(corners.padded()))

    def join(self, count: int) -> None:
        """Makes one example of so many neighbours: all their rows, and the first's other keys."""
        if KEYPOINTS in self.rows:
            self.hide_keypoints(lambda _: ~self.has_rows[KEYPOINTS][:, None, None])
        shape = (len(self) // count, self.kept.shape[1] * count)
        for key, values in self.rows.items():
            self.rows[key] = values.reshape(*shape, *values.shape[2:])
            has_rows = self.has_rows[key].reshape(-1, count)
            has_any = has_rows & self.kept.any(axis=1).reshape(-1, count)
            self.has_rows[key] = has_rows.all(axis=1) | has_any.any(axis=1)
        firsts = range(0, len(self), count)
        self.columns = {key: column.take(firsts) for key, column in self.columns.items()}
        self.kept, self.sizes = self.kept.reshape(shape), self.sizes[::count]

    def fix_rows(self, counts: np.ndarray, limit: int, *, is_default: bool = False) -> None:
        """Follows `compact`, and ends the rows: cuts them with a finding, and pads non-masks."""
        kind = padding.boxes_cut(limit, is_default=is_default)
        self.issues.diagnose(counts > limit, lambda i: [Finding(kind, int(counts[i]) - limit)])
        counts = np.minimum(counts, limit)
        self.columns[F.num_groundtruth_boxes] = Column(None, counts.astype(np.int32))
        if MASKS in self.rows:
            lengths = counts * self.has_rows[MASKS]
            self.columns[MASKS] = Column(None, self.rows.pop(MASKS)[:, :limit], lengths=lengths)
        self.columns |= {key: Column(None, fit(rows, limit)) for key, rows in self.rows.items()}
        self.rows = {}

    def compact(self) -> np.ndarray:
        """Moves the kept rows to the front, and zeroes the others. Returns their numbers."""
        counts = self.kept.sum(axis=1)
        sources = self.kept.ravel().nonzero()[0]
        self.kept = is_inside(counts, counts.max())
        targets = self.kept.ravel().nonzero()[0]
        for key, values in self.rows.items():
            moved = np.zeros((self.kept.size, *values.shape[2:]), values.dtype)
            if self.has_rows[key].any():
                flat = values.reshape(len(self) * values.shape[1], *values.shape[2:])
                moved[targets] = flat[sources]
            self.rows[key] = moved = moved.reshape(*self.kept.shape, *values.shape[2:])
            moved[~self.has_rows[key]] = 0
        return counts

    def finish(self) -> dict[str, Column]:
        """All keys but the images and labels."""
        columns = dict(self.columns)
        if self.rows:
            counts = self.compact()
            for key, values in self.rows.items():
                lengths = counts * self.has_rows[key]
                columns[key] = Column(None, values[:, : lengths.max()], lengths=lengths)
            if self.score_counts is not None:
                pairs = zip(columns[SCORES].rows, self.score_counts.tolist(), strict=True)
                columns[SCORES] = Column([rows[:, :count].ravel() for rows, count in pairs])
            if BOXES in self.rows and F.num_groundtruth_boxes in columns:
                columns[F.num_groundtruth_boxes] = Column(None, counts.astype(np.int32))
        return columns

    def _for_all(self, pair: Any) -> np.ndarray:
        return np.zeros_like(self.sizes) + pair

    def _move_into(self, corners: np.ndarray, sizes: np.ndarray, fill: Any) -> None:
        old = self.sizes.astype(f32)
        origin, extent = (corners.astype(f32) / old)[:, None], (sizes.astype(f32) / old)[:, None]
        self.move(lambda points: (points - origin) / extent)
        self._note(render_ops.window(self.sizes, corners, sizes, fill))

    def _note_cut(self, find: Callable[[], np.ndarray]) -> None:
        if self.mends and MASKS in self.rows:
            self.cut = find() if self.cut is None else self.cut | find()

    def _note(self, op: render_ops.Op) -> None:
        assert op.sizes is not None
        if op.sizes.max() > MOST_SIDE and op.sizes.prod(axis=1, dtype=float).max() > MOST_PIXELS:
            size = op.sizes[op.sizes.prod(axis=1, dtype=float).argmax()].tolist()
            raise DataError(
                f"A step would make an image of {size} pixels, above the limit of "
                f"{MOST_PIXELS:,}. Lower its scale or size."
            )
        self.ops.append(op)
        self.sizes = op.sizes


def _mapped(points: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """[B, P, 2] by [B, 2, 3]."""
    y, x, (of_y, of_x, shift) = (
        points[..., :1],
        points[..., 1:],
        matrices.transpose(2, 0, 1)[:, :, None],
    )
    return (y * of_y + x * of_x + shift).astype(f32)


def _is_outside(points: np.ndarray) -> Any:
    return ~((points >= 0) & (points <= 1)).all(axis=-1)
