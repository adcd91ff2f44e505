"""How each kind of key follows a change of geometry. Steps draw the numbers; this applies them.

Sizes and corners are int32 [2] in pixels, and points are float32 [..., 2] in fractions of the
image, all with y first. steps/image_batch.py does the same for the batch engine.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.core.keys import GRIDS, Grid, Kind
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf import data_warnings, rows
from bakeline.data.tf.example import Context, Example

RESIZE_METHODS = {
    "BILINEAR": tf.compat.v1.image.ResizeMethod.BILINEAR,
    "NEAREST_NEIGHBOR": tf.compat.v1.image.ResizeMethod.NEAREST_NEIGHBOR,
    "BICUBIC": tf.compat.v1.image.ResizeMethod.BICUBIC,
    "AREA": tf.compat.v1.image.ResizeMethod.AREA,
}


def image_of(example: Example) -> tf.Tensor:
    """The example's image, [H, W, channels]."""
    image = example[F.image]
    return image if image.shape.rank else tf.ensure_shape(image, [None] * 3)


def _size(value: tf.Tensor, grid: Grid) -> tf.Tensor:
    return tf.shape(value)[grid.axis : grid.axis + 2]


def image_size(example: Example) -> tf.Tensor:
    return tf.shape(image_of(example))[:2]


def scaled(size: Any, factor: Any) -> tf.Tensor:
    """size * factor in float32, truncated, and at least one pixel."""
    return tf.maximum(tf.cast(tf.cast(size, tf.float32) * factor, tf.int32), 1)


def draw_pair(context: Context, low: Any, high: Any) -> tf.Tensor:
    """Draws an int32 [2], each from its own [low, high). Where that is empty, it gives low."""
    return low + context.uniform(0, 2**31 - 1, [2], tf.int32) % tf.maximum(high - low, 1)


def only_if(chosen: tf.Tensor, change: Callable[[Example], Example], example: Example) -> Example:
    """Applies change if bool [] chosen is true. Unknown keys stay out of the conditional."""
    known = {k: v for k, v in example.items() if k in keys.KINDS or k == F.num_groundtruth_boxes}
    return {**example, **tf.cond(chosen, lambda: change(known), lambda: known)}


# Pixels alone.


def _map_pixels(example: Example, change: Callable[[str, tf.Tensor, Grid], tf.Tensor]) -> Example:
    changed = {}
    for key in keys.of_kind(example, *GRIDS):
        grid, value = GRIDS[keys.KINDS[key]], example[key]
        if grid.axis == 0 and value.shape.rank == 2:  # stored without channels
            changed[key] = change(key, value[..., None], grid)[..., 0]
            continue
        if value.shape.rank is None:
            value = tf.ensure_shape(value, [None] * 3)
        changed[key] = change(key, value, grid)
    return {**example, **changed}


def resize(
    example: Example, size: Any, method: str = "BILINEAR", *, align_corners: bool = False
) -> Example:
    """Resizes with TF1 sampling. The image becomes float32, and other keys keep their dtype."""

    def change(key: str, value: tf.Tensor, grid: Grid) -> tf.Tensor:
        resized = _resized(value, grid, size, method, align_corners)
        resized = _cast(resized, tf.float32 if key == F.image else value.dtype)
        return _with_size(resized, value, grid, tf.convert_to_tensor(size))

    return _map_pixels(example, change)


def _resized(
    value: tf.Tensor, grid: Grid, size: Any, method: str = "BILINEAR", align_corners: bool = False
) -> tf.Tensor:
    if grid.smooth:
        return tf.compat.v1.image.resize(value, size, RESIZE_METHODS[method], align_corners)
    return resize_nearest(value, grid.axis, size, align_corners=align_corners)


def resize_nearest(value: tf.Tensor, axis: int, size: Any, *, align_corners: bool) -> tf.Tensor:
    """ResizeNearestNeighbor on axis and the next, but several times faster, and for empty stacks.

    Gathering copies whole rows quickly, and single values slowly. So columns are transposed into
    rows, and go first, before the rows multiply.
    """
    shape = tf.shape(value)
    ys, xs = (_nearest(shape[axis + side], size[side], align_corners) for side in (0, 1))
    if value.shape.rank in (axis + 2, None):
        columns = tf.transpose(tf.reshape(value, [tf.reduce_prod(shape[:-1]), shape[-1]]))
        wide = tf.concat([shape[:-1], [size[1]]], axis=0)
        value = tf.reshape(tf.transpose(tf.gather(columns, xs)), wide)
    else:
        value = tf.gather(value, xs, axis=axis + 1)
    return tf.gather(value, ys, axis=axis)


def _nearest(length: tf.Tensor, new_length: Any, align_corners: bool) -> tf.Tensor:
    """The positions that the resize op would sample, found by letting it resize them."""
    positions = tf.reshape(tf.range(tf.maximum(length, 1)), [1, -1, 1, 1])
    sampled = tf.raw_ops.ResizeNearestNeighbor(
        images=positions, size=[new_length, 1], align_corners=align_corners
    )
    return tf.squeeze(sampled, [0, 2, 3])


def _cast(value: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    if dtype.is_integer and value.dtype.is_floating:
        return tf.saturate_cast(tf.round(value), dtype)
    return tf.cast(value, dtype)


def align(example: Example, size: tf.Tensor) -> Example:
    """Brings masks and the like to the image's size; records may store them at another."""

    def change(key: str, value: tf.Tensor, grid: Grid) -> tf.Tensor:
        if key == F.image:
            return value
        return tf.cond(
            tf.reduce_all(tf.equal(_size(value, grid), size)),
            lambda: value,
            lambda: _cast(_resized(value, grid, size), value.dtype),
        )

    return _map_pixels(example, change)


def slice_pixels(example: Example, corner: tf.Tensor, size: tf.Tensor) -> Example:
    """Cuts out a window inside the image. Objects go if it leaves nothing of their masks."""
    (top, left), (height, width) = tf.unstack(corner, 2), tf.unstack(size, 2)

    def change(key: str, value: tf.Tensor, grid: Grid) -> tf.Tensor:
        sliced = tf.slice(value, grid.spread(top, left, 0), grid.spread(height, width, -1))
        return _with_size(sliced, value, grid, size)

    result, key = _map_pixels(example, change), F.groundtruth_instance_masks
    if key not in example or not data_warnings.current_log().mends:
        return result
    shows = _has_pixels(result[key])

    def drop(objects: Example) -> Example:
        return rows.keep(objects, shows | ~_has_pixels(example[key]))

    return rows.change_if(~tf.reduce_all(shows), drop, result)


def _has_pixels(masks: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reduce_max(masks, axis=[1, 2]), tf.float32) > 0


def _with_size(result: tf.Tensor, source: tf.Tensor, grid: Grid, size: tf.Tensor) -> tf.Tensor:
    """Declares that result has the shape of source, but for its height and width."""
    known, shape = tf.get_static_value(size), source.shape.as_list()
    shape[grid.axis : grid.axis + 2] = [None, None] if known is None else known.tolist()
    result.set_shape(shape)
    return result


def reverse_pixels(example: Example, flips: tf.Tensor) -> Example:
    """Reverses the axes for which bool [2] flips is true."""
    axes, flipped = tf.where(flips)[:, 0], tf.reduce_any(flips)

    def change(key: str, value: tf.Tensor, grid: Grid) -> tf.Tensor:
        return tf.cond(flipped, lambda: tf.reverse(value, axes + grid.axis), lambda: value)

    return _map_pixels(example, change)


def _pad_pixels(
    example: Example, before: tf.Tensor, size: tf.Tensor, fills: Mapping[str, tf.Tensor]
) -> Example:
    def change(key: str, value: tf.Tensor, grid: Grid) -> tf.Tensor:
        margins = tf.stack([before, size - before - _size(value, grid)], axis=1)
        paddings = grid.spread(margins[0], margins[1], [0, 0])
        if keys.KINDS[key] is Kind.LABEL_MAP:
            ignored = tf.cast(fills.get(key, keys.IGNORE_LABEL), value.dtype)
            return _with_size(tf.pad(value, paddings, constant_values=ignored), value, grid, size)
        padded = tf.pad(value, paddings)
        if key in fills:
            inside = tf.pad(tf.ones(_size(value, grid), tf.bool), margins)
            inside = inside[tuple(grid.spread(slice(None), slice(None), tf.newaxis))]
            padded = tf.where(inside, padded, _cast(fills[key], value.dtype))
        return _with_size(padded, value, grid, size)

    return _map_pixels(example, change)


# Coordinates alone.


def move(
    example: Example, to: Callable[[tf.Tensor], tf.Tensor], *, reverses: Any = None
) -> Example:
    """Maps every point. Bool [2] reverses marks new axes on which a box's min and max swap."""
    moved = {}
    for key in keys.of_kind(example, Kind.BOXES):
        corners = to(tf.reshape(example[key], [-1, 2, 2]))
        if reverses is not None:
            corners = tf.where(reverses, tf.reverse(corners, [1]), corners)
        moved[key] = tf.reshape(corners, [-1, 4])
    for key in keys.of_kind(example, Kind.KEYPOINTS, Kind.LANDMARKS):
        moved[key] = to(example[key])
    for key in keys.of_kind(example, Kind.SURFACE_POINTS):
        points, surface = tf.split(example[key], 2, axis=-1)
        points = tf.where(_real_surface_points(example, key)[..., None], to(points), points)
        moved[key] = tf.concat([points, surface], axis=-1)
    for key, value in moved.items():
        value.set_shape(example[key].shape)
    return {**example, **moved}


def _real_surface_points(example: Example, key: str) -> tf.Tensor:
    """Bool [N, P]: false for padding."""
    shape = tf.shape(example[key])
    if F.groundtruth_dp_num_points not in example:
        return tf.ones(shape[:2], tf.bool)
    return tf.sequence_mask(example[F.groundtruth_dp_num_points], shape[1])


def move_into(example: Example, corner: Any, size: Any, old_size: tf.Tensor) -> Example:
    """Makes coordinates relative to a window, which may reach beyond the image."""
    corner, size, old_size = (tf.cast(value, tf.float32) for value in (corner, size, old_size))
    origin, extent = corner / old_size, size / old_size
    return move(example, lambda points: (points - origin) / extent)


def mirror(example: Example, flips: tf.Tensor) -> Example:
    """Mirrors coordinates along the axes for which bool [2] flips is true."""
    return move(example, lambda points: tf.where(flips, 1 - points, points), reverses=flips)


def permute_keypoints(example: Example, order: Sequence[int] | tf.Tensor) -> Example:
    """Slot i of every per-keypoint key takes old slot order[i]."""
    permuted = keys.of_kind(example, Kind.KEYPOINTS, Kind.PER_KEYPOINT)
    return {**example, **{key: tf.gather(example[key], order, axis=1) for key in permuted}}


def in_frame(boxes: tf.Tensor, fraction: Any = None) -> tf.Tensor:
    """Bool [N]: which boxes overlap the image, by at least this fraction of their area if given."""
    low, high = tf.split(boxes, 2, axis=1)
    overlaps = tf.reduce_all((low < 1) & (high > 0), axis=1)
    if fraction is None:
        return overlaps
    inside = tf.reduce_prod(tf.minimum(high, 1.0) - tf.maximum(low, 0.0), axis=1)
    return overlaps & (inside / tf.reduce_prod(high - low, axis=1) >= fraction)


def clip(example: Example, enabled: Any = True) -> Example:
    """Clips boxes to the image, hides the keypoints outside it, and drops such surface points."""

    def stays(points: tf.Tensor) -> tf.Tensor:
        return tf.reduce_all((points >= 0) & (points <= 1), axis=-1) | tf.logical_not(enabled)

    clipped = {}
    for key in keys.of_kind(example, Kind.BOXES):
        clipped[key] = tf.where(enabled, tf.clip_by_value(example[key], 0.0, 1.0), example[key])
    for key in keys.of_kind(example, Kind.KEYPOINTS):
        clipped[key] = tf.where(stays(example[key])[..., None], example[key], float("nan"))
        hidden = tf.reduce_any(tf.math.is_nan(clipped[key]), axis=-1)
        for flag in (F.groundtruth_keypoint_visibilities, F.groundtruth_keypoint_weights):
            if flag in example:
                value = example[flag]  # has no rows if the record lacks it
                clipped[flag] = tf.where(hidden[: tf.shape(value)[0]], tf.zeros_like(value), value)
    for key in keys.of_kind(example, Kind.SURFACE_POINTS):
        wanted = stays(example[key][..., :2]) & _real_surface_points(example, key)
        clipped.update(_keep_surface_points(example, wanted))
    return {**example, **clipped}


def _keep_surface_points(example: Example, wanted: tf.Tensor) -> Example:
    """Moves each box's wanted points to the front of its row, and zeroes the rest."""
    counts = tf.reduce_sum(tf.cast(wanted, tf.int32), axis=1)
    places = tf.cumsum(tf.cast(wanted, tf.int64), axis=1, exclusive=True)
    sources = tf.where(wanted)
    targets = tf.stack([sources[:, 0], tf.gather_nd(places, sources)], axis=1)
    kept = {
        key: tf.tensor_scatter_nd_update(
            tf.zeros_like(example[key]), targets, tf.gather_nd(example[key], sources)
        )
        for key in keys.of_kind(example, Kind.SURFACE_POINTS, Kind.PER_SURFACE_POINT)
    }
    if F.groundtruth_dp_num_points in example:
        kept[F.groundtruth_dp_num_points] = counts
    return kept


# Pixels and coordinates together.


def pad(
    example: Example, before: Any, size: Any, fills: Mapping[str, tf.Tensor] | None = None
) -> Example:
    """Puts the image at corner `before` of a canvas. The rest is 0, or the key's value in fills."""
    before, size = tf.convert_to_tensor(before), tf.convert_to_tensor(size)
    old_size = image_size(example)
    if fills and F.image in fills:  # alpha is 0 there, so the background is what the image shows
        fills = {keys.BACKGROUND: fills[F.image], **fills}
    example = _pad_pixels(align(example, old_size), before, size, fills or {})
    return move_into(example, -before, size, old_size)


def cut_out(example: Example, corner: tf.Tensor, size: Any) -> Example:
    """Crops to a window that may reach beyond the image, where it is 0.

    Boxes wholly outside the window go, and what is left is clipped.
    """
    size, old_size = tf.convert_to_tensor(size), image_size(example)
    example = move_into(example, corner, size, old_size)
    if F.groundtruth_boxes in example:
        example = rows.keep(example, in_frame(example[F.groundtruth_boxes]))
    start, stop = tf.maximum(corner, 0), tf.minimum(corner + size, old_size)
    example = slice_pixels(align(clip(example), old_size), start, stop - start)
    return _pad_pixels(example, start - corner, size, {})


def quarter_turn(example: Example) -> Example:
    """Turns anticlockwise, so that (y, x) becomes (1 - x, y)."""

    def turn_pixels(key: str, value: tf.Tensor, grid: Grid) -> tf.Tensor:
        order = list(range(3))
        order[grid.axis : grid.axis + 2] = [grid.axis + 1, grid.axis]
        return tf.reverse(tf.transpose(value, order), [grid.axis])

    def turn_points(points: tf.Tensor) -> tf.Tensor:
        return tf.stack([1 - points[..., 1], points[..., 0]], axis=-1)

    return move(_map_pixels(example, turn_pixels), turn_points, reverses=[True, False])


def double(example: Example, axis: int) -> Example:
    """Adds a copy of the image below (axis 0) or to the right (1), and rows for its objects."""
    size = image_size(example)
    example = align(example, size)
    shift = size * tf.one_hot(axis, 2, dtype=tf.int32)
    shared = [k for k in keys.of_kind(example, *GRIDS) if keys.KINDS[k] not in keys.PER_BOX_KINDS]
    objects = {key: value for key, value in example.items() if key not in shared}
    first, second = (
        move_into(_pad_pixels(objects, before, size + shift, {}), -before, size + shift, size)
        for before in (0 * shift, shift)
    )
    tiled = _map_pixels(
        {key: example[key] for key in shared},
        lambda key, value, grid: tf.concat([value, value], grid.axis + axis),
    )
    return {**rows.concat(first, second), **tiled}
