"""Steps that make one example of several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bakeline.data.core import keys
from bakeline.data.core.column import Column
from bakeline.data.core.specs import Spec, Specs
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import batch_pixels, checks
from bakeline.data.steps.image import fitting
from bakeline.data.steps.image_batch import BOXES, KEYPOINTS, MASKS, ImageBatch
from bakeline.data.steps.image_step import MixingStep, PaddingStep, Size
from bakeline.errors import ConfigError
from bakeline.kernels.images import render
from bakeline.kernels.runtime.arrays import Array, module_of
from bakeline.kernels.runtime.packed import Packed
from bakeline.kernels.runtime.streams import StreamContext

Columns = dict[str, Column]

WEIGHT, SECOND = "mixup_weight", "mixup_"  # the latter starts the keys of a second image
_SIDES = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])  # of the centre, for each of a mosaic's tiles


@dataclass(frozen=True)
class RandomMosaic(MixingStep, PaddingStep):
    """Of Bochkovskiy et al. 2020, "YOLOv4"."""

    height: int = 0
    width: int = 0
    min_scale: float = 0.5
    max_scale: float = 1.0
    pad_color: tuple[float, ...] = fitting.GRAY
    min_visible: float = 0.1
    probability: float = 1.0

    copies: ClassVar[int] = 4

    def __post_init__(self) -> None:
        fitting.check_size(self, 4)
        fitting.check_color(self)
        checks.positive_range(self, "min_scale", "max_scale")
        checks.within(self, 0, 16, "max_scale")
        checks.fraction(self, "min_visible", "probability")

    def specs(self, specs: Specs) -> Specs:
        if not specs.keys() & {BOXES, keys.LABELS, keys.MASK}:
            raise ConfigError(
                "random_mosaic needs boxes or a label map, since other labels would describe only "
                "one of its images. For classification, use random_mixup or random_cutmix."
            )
        return super().specs(specs)

    def new_size(self, size: Size) -> Size:
        return self.height, self.width

    def mix(
        self,
        parts: ImageBatch,
        chosen: np.ndarray,
        draws: BatchDraws,
        specs: Specs,
        stream: StreamContext,
    ) -> Columns:
        size, used = np.array([self.height, self.width]), _used(chosen, 4)
        centres = np.where(chosen[:, None], draws.pair(size // 4, size - size // 4), size)[:, None]
        corners = (centres * _SIDES).reshape(-1, 2)
        tiles = np.where(_SIDES, size - centres, centres).reshape(-1, 2).clip(1)
        scales = self.min_scale + (self.max_scale - self.min_scale) * draws.table(4)
        scales[~chosen] = 1
        parts.resample(fitting.fitted(parts.sizes, size * scales.reshape(-1, 1)), antialias=True)
        spare = np.where(chosen[:, None, None], 1 - _SIDES, 0.5).reshape(-1, 2) * (
            parts.sizes - tiles
        )
        parts.crop(
            np.ceil(spare).astype(np.int64), tiles, overlap=self.min_visible, fill=self.pad_color
        )
        parts.kept &= used[:, None]
        batch_pixels.drop_emptied(parts, stream)
        pixels, _ = _drawn(parts, used, corners, np.tile(size, (len(chosen), 1)), stream)
        parts.pad(corners, size)
        return _joined(parts, 4, _masks(parts, specs, stream)) | pixels


class LabelMix(MixingStep):
    """Gives two images a share each, and their labels the same."""

    alpha: float

    copies: ClassVar[int] = 2

    def __post_init__(self) -> None:
        checks.positive(self, "alpha")
        checks.fraction(self, "probability")

    def specs(self, specs: Specs) -> Specs:
        if WEIGHT in specs and keys.SHARES not in specs:
            raise ConfigError(
                f"The example has a {WEIGHT} already. Keep one random_mixup or random_cutmix, "
                "put them in a one_of, or set the output's one_hot_classes."
            )
        labels = specs.keys() & {F.groundtruth_image_classes}
        labels |= set() if BOXES in specs else specs.keys() - {*keys.KINDS, keys.SHARES}
        seconds = {SECOND + key: specs[key] for key in sorted(labels) if not key.startswith(SECOND)}
        return {**super().specs(specs), **seconds, WEIGHT: Spec([], np.float32)}

    def _drawn_shares(self, draws: BatchDraws) -> np.ndarray:
        from scipy import special  # which is slow to import

        return special.betaincinv(self.alpha, self.alpha, draws.random())

    @staticmethod
    def _labels(parts: ImageBatch, weights: np.ndarray, specs: Specs) -> Columns:
        """weights are the first images' shares."""
        weights = weights.astype(np.float32)
        added = {WEIGHT: Column(None, weights)}
        for key, column in parts.columns.items():
            if SECOND + key in specs:
                added[SECOND + key] = column.take(range(1, len(parts), 2))
        if keys.SHARES in specs:
            shares = parts.columns[keys.SHARES].padded()
            blend = shares[::2] + (shares[1::2] - shares[::2]) * (1 - weights[:, None])
            added[keys.SHARES] = Column(None, blend)
        return added


@dataclass(frozen=True)
class RandomMixup(LabelMix):
    """Of Zhang et al. 2018."""

    alpha: float = 32.0
    probability: float = 1.0

    keeps_boxes = True

    def specs(self, specs: Specs) -> Specs:
        _refuse_label_maps("random_mixup", specs)
        return super().specs(specs)

    def mix(
        self,
        parts: ImageBatch,
        chosen: np.ndarray,
        draws: BatchDraws,
        specs: Specs,
        stream: StreamContext,
    ) -> Columns:
        weights = np.where(chosen, self._drawn_shares(draws), 1)
        added = self._labels(parts, weights, specs)
        pixels, canvases = _first_drawn(parts, stream, stretch=keys.SHARES in specs)
        parts.kept &= _used(chosen, 2)[:, None]
        _draw_seconds(parts, canvases, chosen, stream, np.repeat(1 - weights, 2))
        if keys.COVERAGE in pixels:
            pixels[keys.COVERAGE] = _coverage_of_both(parts, stream)
        return _joined(parts, 2, _masks(parts, specs, stream)) | pixels | added


@dataclass(frozen=True)
class RandomCutmix(LabelMix):
    """Of Yun et al. 2019."""

    alpha: float = 1.0
    probability: float = 1.0

    def specs(self, specs: Specs) -> Specs:
        if BOXES in specs:
            raise ConfigError(
                "random_cutmix cannot mix boxes; random_mosaic and random_copy_paste can. For "
                "classification, set the output's one_hot_classes, or declare the features."
            )
        return super().specs(specs)

    def mix(
        self,
        parts: ImageBatch,
        chosen: np.ndarray,
        draws: BatchDraws,
        specs: Specs,
        stream: StreamContext,
    ) -> Columns:
        sizes = parts.sizes[::2]
        halves = (np.sqrt(chosen * self._drawn_shares(draws))[:, None] * sizes / 2).astype(np.int64)
        centres = draws.pair(0, sizes)
        corners = (centres - halves).clip(0)
        sides = (centres + halves).clip(max=sizes) - corners
        added = self._labels(parts, 1 - sides.prod(axis=1) / sizes.prod(axis=1), specs)
        pixels, _ = _first_drawn(parts, stream, stretch=True)
        corners, seconds = corners.repeat(2, axis=0), _seconds(sides.all(axis=1))
        parts.crop(corners, sides.clip(1).repeat(2, axis=0), skip=~seconds)
        _draw(parts, pixels, seconds, corners, stream)
        return _joined(parts, 2, []) | pixels | added


@dataclass(frozen=True)
class RandomCopyPaste(MixingStep):
    """Of Ghiasi et al. 2021."""

    object_probability: float = 0.5
    probability: float = 1.0

    copies: ClassVar[int] = 2

    def __post_init__(self) -> None:
        checks.fraction(self, "object_probability", "probability")

    def specs(self, specs: Specs) -> Specs:
        _refuse_label_maps("random_copy_paste", specs)
        if MASKS not in specs:
            raise ConfigError(
                "random_copy_paste needs masks. Set load_instance_masks in the reader."
            )
        return super().specs(specs)

    def mix(
        self,
        parts: ImageBatch,
        chosen: np.ndarray,
        draws: BatchDraws,
        specs: Specs,
        stream: StreamContext,
    ) -> Columns:
        pixels, canvases = _first_drawn(parts, stream)
        pasted = chosen[:, None] & (draws.table(parts.kept.shape[1]) < self.object_probability)
        if F.groundtruth_is_crowd in parts.rows:
            pasted &= ~parts.rows[F.groundtruth_is_crowd][1::2]
        parts.kept[1::2] &= pasted
        masks, stencils = _masks(parts, specs, stream), list[Any]([None] * len(parts))
        seconds = range(1, len(parts), 2)
        for i, shows in zip(
            seconds, stream.download([masks[i].any(axis=(1, 2)) for i in seconds]), strict=True
        ):
            _keep(parts, masks, i, shows)
        chosen = np.asarray(parts.kept[1::2].any(axis=1))
        for own in (2 * np.flatnonzero(chosen)).tolist():
            stencils[own + 1] = masks[own + 1].any(axis=0)
            if keys.COVERAGE in pixels:
                pixels[keys.COVERAGE].rows[own // 2][..., 0] |= stencils[own + 1]
        _draw_seconds(parts, canvases, chosen, stream, stencils=stencils)
        _cover(parts, masks, stencils, stream)
        return _joined(parts, 2, masks) | pixels


def _refuse_label_maps(name: str, specs: Specs) -> None:
    for key in specs.keys() & {keys.LABELS, keys.MASK}:
        raise ConfigError(f'{name} cannot mix the label map "{key}". random_mosaic can.')


def _used(chosen: np.ndarray, count: int) -> np.ndarray:
    """Which parts count."""
    return (chosen[:, None] | (np.arange(count) == 0)).ravel()


def _seconds(chosen: np.ndarray) -> np.ndarray:
    """Which parts are the second of a chosen pair."""
    return (chosen[:, None] & [False, True]).ravel()


def _drawn(
    parts: ImageBatch,
    used: np.ndarray,
    corners: np.ndarray,
    sizes: np.ndarray,
    stream: StreamContext,
) -> tuple[Columns, Packed]:
    """New images and maps of these sizes, which the used parts fill, and the images again."""
    results = {}
    for key in parts.pixels.keys() - {MASKS}:
        channels, dtype = (3, np.float32) if key == F.image else (1, np.uint8)
        made, _ = render.allocate(np.insert(sizes, 2, channels, axis=1), np.dtype(dtype), stream)
        results[key] = Column(*made)
    _draw(parts, results, used, corners, stream)
    return results, results[F.image].packed(stream)


def _draw(
    parts: ImageBatch, onto: Columns, used: np.ndarray, corners: np.ndarray, stream: StreamContext
) -> None:
    for key, column in onto.items():
        canvases = _for_parts(column.packed(stream), len(parts) // column.shape[0], used)
        if key == F.image:
            render.draw(parts.pixels[key], parts.ops, canvases, corners, stream)
        else:
            fill = batch_pixels.fill_of(parts, key)
            render.draw_maps(
                parts.pixels[key], parts.ops, parts.sizes, canvases, corners, stream, fill
            )


def _for_parts(canvases: Packed, count: int, used: np.ndarray) -> Packed:
    """Each for its so many parts, or None for those that are not used."""
    repeated = canvases.take(np.arange(len(used)) // count)
    repeated.addresses *= used
    return repeated


def _first_drawn(
    parts: ImageBatch, stream: StreamContext, *, stretch: bool = False
) -> tuple[Columns, Packed]:
    """Of pairs, whose second parts it letterboxes, or stretches, to the size of the first."""
    sizes = np.repeat(parts.sizes[::2], 2, axis=0)
    parts.resample(sizes if stretch else fitting.fitted(parts.sizes, sizes), antialias=True)
    parts.pad((sizes - parts.sizes) // 2, sizes)  # 0 suits any units
    return _drawn(parts, np.arange(len(parts)) % 2 == 0, 0 * sizes, sizes[::2], stream)


def _draw_seconds(
    parts: ImageBatch,
    canvases: Packed,
    chosen: np.ndarray,
    stream: StreamContext,
    opacities: Any = 1,
    stencils: Sequence[Array] = (),
) -> None:
    targets = _for_parts(canvases, 2, _seconds(chosen))
    render.draw(
        parts.pixels[F.image], parts.ops, targets, 0 * parts.sizes, stream, opacities, stencils
    )


def _coverage_of_both(parts: ImageBatch, stream: StreamContext) -> Column:
    """Of pairs of one size. Where a pair was not chosen, the first part is the second too."""
    shapes, flats = np.insert(parts.sizes[::2], 2, 1, axis=1), []
    for side in range(2):
        made, _ = render.allocate(shapes, np.dtype(np.uint8), stream)
        used = np.arange(len(parts)) % 2 == side
        _draw(parts, {keys.COVERAGE: Column(*made)}, used, 0 * parts.sizes, stream)
        flats.append(made.rows.owners[0] if made.rows else made.stack)
    flats[1] |= flats[0]
    return Column(*made)


def _masks(parts: ImageBatch, specs: Specs, stream: StreamContext) -> list[Array]:
    """Those of each part's kept rows, which it moves to the front."""
    if MASKS not in specs:
        return []
    dtype = specs[MASKS].dtype
    return batch_pixels.masks(parts, parts.finish()[MASKS], dtype, stream).each()


def _keep(parts: ImageBatch, masks: list[Array], i: int, wanted: np.ndarray) -> None:
    """Of one part, whose rows are at the front."""
    if not wanted.all():
        parts.kept[i, : len(wanted)], masks[i] = wanted, masks[i][np.flatnonzero(wanted)]


def _cover(
    parts: ImageBatch, masks: list[Array], stencils: list[Array], stream: StreamContext
) -> None:
    """Takes what each second part's stencil covers out of the first part's objects."""
    boxes = parts.rows[BOXES] = parts.rows[BOXES].copy()
    points = parts.rows.get(KEYPOINTS, np.zeros((*parts.kept.shape, 0, 2)))
    hidden = np.zeros(points.shape[:-1], bool)
    for i in range(0, len(parts), 2):
        if (stencil := stencils[i + 1]) is None or not (count := len(masks[i])):
            continue
        size, left = parts.sizes[i], masks[i] * ~stencil
        y, x = np.moveaxis(
            (np.nan_to_num(points[i]) * size).astype(np.int64).clip(0, size - 1), -1, 0
        )
        found = [
            (left != masks[i]).any(axis=(1, 2)),
            left.any(axis=2),
            left.any(axis=1),
            stencil[y, x],
        ]
        touched, rows, columns, hidden[i] = stream.download(found)
        for axis, filled in enumerate((rows, columns)):
            ends = np.column_stack(
                [filled.argmax(axis=1), size[axis] - filled[:, ::-1].argmax(axis=1)]
            )
            boxes[i, :count, axis::2][touched] = (ends / size[axis])[touched]
        masks[i] = left
        _keep(parts, masks, i, rows.any(axis=1) | ~touched)
    parts.hide_keypoints(lambda _: hidden)


def _joined(parts: ImageBatch, count: int, masks: list[Array]) -> Columns:
    parts.join(count)
    columns = parts.finish()
    if masks:
        join = module_of(masks[0]).concatenate
        columns[MASKS] = Column([join(masks[i : i + count]) for i in range(0, len(masks), count)])
    return columns
