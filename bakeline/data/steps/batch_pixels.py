"""The pixels of an ImageBatch: which examples it can hold, their sources, and their rendering."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from bakeline.data.codecs.png_batches import LazyMasks
from bakeline.data.core import keys
from bakeline.data.core.column import Column
from bakeline.data.core.keys import LABELS, Kind
from bakeline.data.core.record_issues import RecordIssues
from bakeline.data.core.specs import STRING, Spec, Specs
from bakeline.data.core.warning_log import Finding, OnBadAnnotation
from bakeline.data.layouts.annotation_checks import SIDEWAYS
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.image_batch import BOXES, KEYPOINTS, MASKS, ImageBatch
from bakeline.errors import ConfigError
from bakeline.kernels.images import render, render_ops
from bakeline.kernels.runtime import packed, streams
from bakeline.kernels.runtime.arrays import Array, move
from bakeline.kernels.runtime.packed import Packed, shapes_of
from bakeline.kernels.runtime.streams import StreamContext

MAPS = (LABELS, keys.MASK, keys.COVERAGE)  # [H, W, 1], and never interpolated
LAYERS = (keys.ALPHA, keys.FOREGROUND, keys.BACKGROUND)
PIXEL_KEYS = (F.image, MASKS, *MAPS, *LAYERS)

Pixels = dict[str, Any]  # by key, an array for each example, or None if it has an error

_DTYPES = ("uint8", "uint16", "float32")
# By key: the shapes that it may have after its first two axes, and its dtypes.
_FORMS: dict[str, tuple[Sequence[tuple[int, ...]], tuple[Any, ...]]] = {
    F.image: ([(1,), (3,)], _DTYPES),
    **dict.fromkeys(LAYERS, ([(), (1,), (3,)], _DTYPES)),
    **dict.fromkeys(MAPS, ([(1,)], ("uint8", "float32"))),
    KEYPOINTS: ([(2,)], ("float32",)),
}


def accepts(specs: Specs, *, decodes: bool = False) -> bool:
    """Whether an ImageBatch can hold such examples. decodes allows encoded pixels."""

    def holds(key: str, spec: Spec) -> bool:
        if spec.dtype == STRING:
            return decodes and spec.rank == (key == MASKS)
        if key == BOXES:
            return spec.shape[1:] == (4,) and spec.dtype == np.float32
        if key == MASKS:
            return spec.rank == 3 and spec.dtype in ("uint8", "float32")
        ends, dtypes = _FORMS.get(key, ((), ()))
        return len(spec.shape) >= 2 and spec.shape[2:] in ends and spec.dtype in dtypes

    moved = keys.of_kind(specs, *keys.GRIDS, *keys.COORDINATE_KINDS)
    per_box = keys.of_kind(specs, *keys.PER_BOX_KINDS)
    others = (specs[key] for key in per_box if key != MASKS)
    return (
        F.image in specs
        and all(holds(key, specs[key]) for key in moved)
        and (BOXES in specs or not per_box)
        and all(spec.rank and None not in spec.shape[1:] for spec in others)
        and all(specs[key].rank == 1 for key in keys.of_kind(specs, Kind.IMAGE_CLASSES))
    )


def require_accepted(specs: Specs) -> None:
    if not accepts(specs):
        found = ", ".join(f"{key} {spec}" for key, spec in specs.items() if key in keys.KINDS)
        raise ConfigError(
            "Detector steps and the output block need a gray or RGB image of uint8, uint16 or "
            "float32, with at most boxes, masks, keypoints, matting layers and a uint8 label map: "
            f"no further channels or DensePose points. The example has: {found}."
        )


def checked(
    pixels: Pixels, specs: Specs, issues: RecordIssues, moved: Container[str] = PIXEL_KEYS
) -> np.ndarray:
    """Returns the images' sizes, brings the moved keys to them, and replaces what is missing."""
    if (common := _common_sizes(pixels)) is not None:
        return common
    if isinstance(pixels.get(MASKS), LazyMasks):
        pixels[MASKS].decode_all(issues)
    pixels |= {key: list(arrays) for key, arrays in pixels.items()}
    images, spec = pixels[F.image], specs[F.image]
    channels = spec.shape[2] if spec.rank == 3 else None  # An encoded image has no axes.
    for i in [i for i, image in enumerate(images) if image is None or not image.size]:
        issues.errors.setdefault(i, "The image is empty.")
        images[i] = np.zeros((1, 1, channels or 3), _dtype_of(images))
    sizes = [image.shape[:2] for image in images]
    for key in pixels.keys() - {F.image}:
        axis = int(key == MASKS)
        for i, array in enumerate(pixels[key]):
            if array is None or array.shape[axis : axis + 2] != sizes[i]:
                if array is not None and array.shape[axis : axis + 2] == sizes[i][::-1]:
                    issues.findings.append((i, Finding(SIDEWAYS, len(array) if axis else 1)))
                if array is None or key in moved:
                    made = _aligned(key, array, sizes[i], i, issues)
                    pixels[key][i] = made.astype(_dtype_of(pixels[key]), copy=False)
    return np.array(sizes)


def _common_sizes(pixels: Pixels) -> np.ndarray | None:
    """If all keys are packed, and have their image's size."""
    if not all(isinstance(arrays, Packed) for arrays in pixels.values()):
        return None
    sizes = pixels[F.image].shapes[:, :2]
    for key, arrays in pixels.items():
        if (arrays.shapes[:, key == MASKS :][:, :2] != sizes).any():
            return None
    return sizes if sizes.all() else None


def _dtype_of(arrays: Sequence[Array]) -> np.dtype:
    return next((array.dtype for array in arrays if array is not None), np.dtype(np.uint8))


def _aligned(key: str, array: Array, size: tuple[int, int], i: int, issues: RecordIssues) -> Array:
    """Records may store masks and the like at another size than their image's."""
    if array is None or not array.size:
        if key != MASKS:
            issues.errors.setdefault(i, f'"{key}" is empty.')
        return np.zeros((0, *size) if key == MASKS else (*size, 1), np.uint8)
    array, stream = move(array, None), streams.Cpu()
    planes = array if key == MASKS else np.atleast_3d(array).transpose(2, 0, 1)
    ops = [render_ops.resize(np.array([planes.shape[1:]]), np.array([size]), align_corners=False)]
    if key in LAYERS:
        return _layers([array], ops, Spec(array.shape, array.dtype), stream).rows[0]
    chosen, shapes = np.arange(len(planes))[None], np.array([[len(planes), *size]])
    (resized,) = render.planes([planes], chosen, shapes, ops, array.dtype, stream).each()
    return resized if key == MASKS else resized[0, :, :, None]


def batch_of(
    columns: Mapping[str, Column], specs: Specs, files: np.ndarray, policy: OnBadAnnotation
) -> ImageBatch:
    """Of decoded examples, all but whose pixels are on the host."""
    others, issues = dict(columns), RecordIssues()
    pixels = {key: others.pop(key).pixels for key in PIXEL_KEYS if key in others}
    return ImageBatch(others, pixels, checked(pixels, specs, issues), files, issues, policy)


def fill_of(batch: ImageBatch, key: str) -> int:
    return batch.label_fill if key == LABELS else 0


def masks(
    batch: ImageBatch, chosen: Column, dtype: np.dtype, stream: StreamContext
) -> render.Rendered:
    """chosen holds their numbers."""
    are_moved = any(op.sizes is not None for op in batch.ops)
    sizes = batch.sizes if are_moved else shapes_of(batch.pixels[MASKS])[:, 1:]
    shapes = np.column_stack([chosen.lengths, sizes])
    if isinstance(batch.pixels[MASKS], LazyMasks):
        batch.pixels[MASKS].decode(chosen.stack, chosen.lengths, batch.issues)
    return render.planes(batch.pixels[MASKS], chosen.stack, shapes, batch.ops, dtype, stream)


def drop_emptied(batch: ImageBatch, stream: StreamContext) -> None:
    """Drops the objects of whose masks the last step has left nothing."""
    cut, batch.cut = batch.cut, None
    if cut is None or not (cut := cut & batch.kept & batch.has_rows[MASKS][:, None]).any():
        return
    places = np.argsort(~cut, axis=1, kind="stable")
    numbers = np.take_along_axis(batch.rows[MASKS], places, axis=1)
    chosen = Column(None, numbers, lengths=cut.sum(axis=1))
    left = masks(batch, chosen, np.dtype(np.uint8), stream).each()
    owners = np.flatnonzero(chosen.lengths).tolist()
    shown = stream.download([left[i].any(axis=(1, 2)) for i in owners])
    for i, shows in zip(owners, shown, strict=True):
        for n in np.flatnonzero(~shows).tolist():  # One that was stored blank stays.
            batch.kept[i, places[i, n]] = not batch.pixels[MASKS][i][numbers[i, n]].any()


def rendered(
    batch: ImageBatch, columns: Mapping[str, Column], specs: Specs, stream: StreamContext
) -> dict[str, Column]:
    """Those of specs that hold pixels. columns are the finished batch's."""
    results = {
        key: _images(batch, ops, specs[key].dtype, stream)
        for key, ops in {F.image: batch.ops, **batch.copies}.items()
    }
    for key in batch.pixels.keys() & specs.keys() - {F.image}:
        if key == MASKS:
            results[key] = Column(*masks(batch, columns[key], specs[key].dtype, stream))
            continue
        if key in LAYERS:
            ops = render_ops.for_layer(batch.ops)
            if key == keys.BACKGROUND:
                ops = _background_ops(batch, specs[key].dtype, stream)
            results[key] = _layers(batch.pixels[key], ops, specs[key], stream)
            continue
        maps = packed.pack(batch.pixels[key], stream)
        first, shapes = np.zeros((len(batch), 1), int), np.insert(batch.sizes, 0, 1, axis=1)
        planes, dtype = maps.reshaped(maps.shapes[:, [2, 0, 1]]), specs[key].dtype
        ops = batch.ops[batch.first_ops.get(key, 0) :]
        made = render.planes(planes, first, shapes, ops, dtype, stream, fill_of(batch, key))
        results[key] = _with_shapes(made, shapes[:, [1, 2, 0][: specs[key].rank]])
    return results


def _images(
    batch: ImageBatch, ops: Sequence[render_ops.Op], dtype: np.dtype, stream: StreamContext
) -> Column:
    sources, options = batch.pixels[F.image], {"channels_first": batch.channels_first}
    if not (ops or batch.channels_first) and sources[0].dtype == dtype:
        return Column(sources)
    return Column(*render.images(sources, ops, dtype, stream, channels=batch.channels, **options))


def _with_shapes(made: render.Rendered, shapes: np.ndarray) -> Column:
    if made.rows:
        return Column(made.rows.reshaped(shapes))
    return Column(None, made.stack.reshape(len(shapes), *shapes[0].tolist()))


def _background_ops(
    batch: ImageBatch, dtype: np.dtype, stream: StreamContext
) -> list[render_ops.Op]:
    """Where alpha is padded with 0, the image shows the background. So both have one fill."""
    ops, count = list(batch.ops), len(batch)
    for k, op in enumerate(ops):
        if op.moves_pixels and op.needs_mean and op.sizes is not None:
            old, corners = op.words[:, 1:3], op.words[:, 3:5]
            to_mean = [*ops[:k], render_ops.window(old, -1, np.ones_like(old), None)]
            _, means = render.images(batch.pixels[F.image], to_mean, np.dtype(np.float32), stream)
            ops[k] = render_ops.window(old, corners, op.sizes, stream.download([means])[0][:, 0, 0])
            ops[k].words[:, 0] = op.words[:, 0]  # A one_of may have left some images out.
    ops = render_ops.for_layer(ops, like_image=True)
    if dtype.kind == "u":  # A fill beyond its range would wrap around.
        unit = np.iinfo(dtype).max / 255
        ops += [render_ops.affine(count, 1 / unit, 0, clip=True), render_ops.affine(count, unit, 0)]
    return ops


def _layers(
    sources: Sequence[Array], ops: list[render_ops.Op], spec: Spec, stream: StreamContext
) -> Column:
    if spec.dtype.kind == "u":
        ops = [*ops, render_ops.round_values(len(sources))]
    layers, channels = packed.pack(sources, stream), 3 if spec.shape[2:] == (3,) else 1
    if spec.rank == 2:
        layers = layers.reshaped(np.insert(layers.shapes, 2, 1, axis=1))
    made = render.images(layers, ops, spec.dtype, stream, channels=channels)
    return _with_shapes(made, made.packed().shapes[:, : spec.rank])
