"""Applies the ops of render_ops.py to a batch of images, in one pass over the result.

A pixel of the result is traced back through the windows to its source, and the changes of colour
are then applied in order. One op on the way may read several pixels, as a resize does. Each further
such op costs the images that have it another pass, and so does a mean or a histogram.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from bakeline.kernels.images import render_cpu, render_ops
from bakeline.kernels.images.render_cpu import (
    BFLOAT16,
    COUNTS,
    FLOAT16,
    FLOAT32,
    LEVELS,
    NOTHING,
    OVER,
    RESIZE,
    SUMS,
    UINT8,
    UINT16,
    WINDOW,
    WORDS,
)
from bakeline.kernels.images.render_ops import Op
from bakeline.kernels.runtime import cuda, driver, packed, pinned, threads
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.runtime.packed import Packed
from bakeline.kernels.runtime.streams import StreamContext

BFLOAT16_BITS = np.dtype(np.uint16)
"""What holds a result of bfloat16, which not all of NumPy, CuPy and DLPack know."""

_F32, _BF16 = np.dtype(np.float32), np.dtype(ml_dtypes.bfloat16)
_SOURCE_KINDS = {np.dtype(np.uint8): UINT8, np.dtype(np.uint16): UINT16, _F32: FLOAT32}
_KINDS = {**_SOURCE_KINDS, np.dtype(np.float16): FLOAT16, _BF16: BFLOAT16}
_BLOCK, _PIXELS_FOR_A_THREAD, _MOST_BLOCKS = 256, 8, 512
_SUM_BLOCKS = 32  # fixed, so that a mean does not depend on the other images

# Places in a task; see render_cpu.py.
_TARGET, _PITCH, _PLANE, _OPACITY, _STENCIL, _SOURCE_CHANNELS, _CHANNELS = 3, 7, 8, 9, 10, 11, 12


class Rendered(NamedTuple):
    rows: Packed | None
    stack: Array = None  # in place of the rows, if they have one shape

    def packed(self) -> Packed:
        return self.rows or packed.of_stack(self.stack)

    def each(self) -> list[Array]:
        return list(self.rows or self.stack)


def images(
    sources: Sequence[Array],
    ops: Sequence[Op],
    dtype: np.dtype,
    stream: StreamContext,
    *,
    channels_first: bool = False,
    channels: int = 3,
) -> Rendered:
    """Applies ops to images.

    Args:
        sources: [H, W, 3] or [H, W, 1] of uint8, uint16 or float32. Gray counts as three channels.
        ops: with parameters for each source.
        dtype: of the results: one of those, float16 or bfloat16. Integers are truncated, and
            bfloat16 is given as BFLOAT16_BITS.
        stream: where to work.
        channels_first: whether the results are [channels, H, W] in place of [H, W, channels].
        channels: 3, or 1 for only the first.
    """
    chain = _Chain(sources, ops, stream)
    shapes = np.insert(chain.sizes, 0 if channels_first else 2, channels, axis=1)
    result, targets = allocate(shapes, dtype, stream)
    tasks = chain.tasks(targets)
    tasks[:, _CHANNELS] = channels
    if channels_first:
        tasks[:, _PLANE] = chain.sizes.prod(axis=1)
    chain.launch(tasks, _KINDS[dtype])
    return result


def draw(
    sources: Sequence[Array],
    ops: Sequence[Op],
    canvases: Sequence[Array | None],
    corners: np.ndarray,
    stream: StreamContext,
    opacities: Any = 1,
    stencils: Sequence[Array] = (),
) -> None:
    """Like `images`, onto float32 canvases, where the results must fit and must not overlap.

    A canvas of None leaves its image out. Nothing is drawn where a uint8 stencil of the canvas's
    size is 0.
    """
    chain = _Chain(sources, ops, stream)
    tasks = chain.tasks(0)
    tasks[:, _OPACITY] = np.asarray(opacities, np.float32).view(np.int32)
    if stencils:
        tasks[:, _STENCIL] = packed.pack(stencils, stream).addresses
    chain.launch(_onto(tasks, packed.pack(canvases, stream), corners), OVER)


def planes(
    sources: Sequence[Array | None],
    chosen: np.ndarray,
    shapes: np.ndarray,
    ops: Sequence[Op],
    dtype: np.dtype,
    stream: StreamContext,
    fill: int = 0,
) -> Rendered:
    """Moves masks or labels as the ops move their images. Values are never mixed.

    Args:
        sources: one [planes, H, W] for each image, uint8, uint16 or float32. None is all ones.
        chosen: int [images, N], the planes to take.
        shapes: int [images, 3]: how many of those count, and the size that the ops lead to.
        ops: those that move no pixels are ignored.
        dtype: of the result, as for `images`.
        stream: where to work.
        fill: the value of padding.
    """
    sources = packed.pack(sources, stream)
    result, targets = allocate(shapes, dtype, stream)
    owners, places = np.nonzero(np.arange(chosen.shape[1]) < shapes[:, :1])
    strides = sources.shapes[:, 1:].prod(axis=1) * sources.dtype.itemsize * (sources.addresses > 0)
    tasks = _tasks(sources, 2, targets, shapes[:, 1:])[owners]
    tasks[:, 0] += chosen[owners, places] * strides[owners]
    tasks[:, _TARGET] += places * tasks[:, 4] * tasks[:, 5] * dtype.itemsize
    _launch_planes(tasks, ops, len(sources), _KINDS[dtype], fill, stream)
    return result


def draw_maps(
    sources: Sequence[Array],
    ops: Sequence[Op],
    sizes: np.ndarray,
    canvases: Sequence[Array | None],
    corners: np.ndarray,
    stream: StreamContext,
    fill: int,
) -> None:
    """Like `draw`, for uint8 [H, W, 1] that move as planes do. The ops lead to these sizes."""
    sources = packed.pack(sources, stream)
    tasks = _onto(_tasks(sources, 1, 0, sizes), packed.pack(canvases, stream), corners)
    _launch_planes(tasks, ops, len(sources), UINT8, fill, stream)


def allocate(
    shapes: np.ndarray, dtype: np.dtype, stream: StreamContext
) -> tuple[Rendered, np.ndarray]:
    """Unwritten arrays in one buffer, and their addresses."""
    dtype = BFLOAT16_BITS if dtype == _BF16 else dtype
    ends = (counts := shapes.prod(axis=1)).cumsum()
    empty = pinned.host_empty if stream.device == "cpu" else driver.empty
    flat = empty((int(ends[-1]),), dtype)
    rows = packed.of_buffer(flat, (ends - counts) * dtype.itemsize, shapes, dtype)
    if (shapes == shapes[0]).all():
        return Rendered(None, flat.reshape(len(shapes), *shapes[0].tolist())), rows.addresses
    return Rendered(rows), rows.addresses


class _Chain:
    """Images, and the ops that one pass will apply to them. Earlier passes have been made."""

    def __init__(self, sources: Sequence[Array], ops: Sequence[Op], stream: StreamContext) -> None:
        given, self._stream = packed.pack(sources, stream), stream
        channels, self.sizes = given.shapes[:, 2:], given.shapes[:, :2]
        if given.dtype not in _SOURCE_KINDS or channels.shape[1] != 1 or (channels | 2 != 3).any():
            raise ValueError(f"Cannot render images of {given.dtype} with channels {channels[0]}.")
        self._owners = [given]
        self._tasks = _tasks(given, 1, 0, self.sizes)
        self._tasks[:, _SOURCE_CHANNELS], self._tasks[:, _CHANNELS] = channels[:, 0], 3
        self._words, self._tables = list[np.ndarray](), list[Array]()
        has_sampler = np.zeros(len(sources), bool)
        for op in ops:
            words = op.words
            if op.code >= RESIZE:
                active = words[:, 0] != NOTHING
                self._apply(np.flatnonzero(active & has_sampler))
                has_sampler |= active
            if op.needs_mean:
                words = self._with_mean(op)
            elif op.make_table:
                words = self._with_tables(op)
            elif op.regions is not None:
                words = self._pointing_to(op.regions, words, slice(None))
            self._words.append(words)
            self.sizes = self.sizes if op.sizes is None else op.sizes

    def tasks(self, targets: Any, sizes: np.ndarray | None = None) -> np.ndarray:
        tasks = self._tasks.copy()
        tasks[:, _TARGET], tasks[:, 4:6] = targets, self.sizes if sizes is None else sizes
        tasks[:, _PITCH] = tasks[:, 5]
        return tasks

    def launch(self, tasks: np.ndarray, kind: int, *more: np.ndarray) -> None:
        _launch("images", tasks, [*self._words, *more], len(self.sizes), kind, 0, self._stream)

    def _apply(self, chosen: np.ndarray) -> None:
        if not len(chosen):
            return
        tasks = self.tasks(0)[chosen]
        shapes = np.insert(self.sizes[chosen], 2, 3, axis=1)
        result, tasks[:, _TARGET] = allocate(shapes, _F32, self._stream)
        self.launch(tasks, FLOAT32)
        self._owners.append(made := result.packed().to(self._stream))
        self._tasks[chosen, :3] = _tasks(made, 1, 0, self.sizes[chosen])[:, :3]
        self._tasks[chosen, _SOURCE_CHANNELS] = 3
        self._words = [words.copy() for words in self._words]
        for words in self._words:
            words[chosen, 0] = NOTHING
        self._words = [words for words in self._words if (words[:, 0] != NOTHING).any()]

    def _totals(self, tasks: np.ndarray, kind: int, length: int, *more: np.ndarray) -> np.ndarray:
        parts = 1 if self._stream.device == "cpu" else _SUM_BLOCKS
        shapes = np.tile([parts, 3, length], (len(tasks), 1))
        (_, totals), tasks[:, _TARGET] = allocate(shapes, np.dtype(np.float64), self._stream)
        self.launch(tasks, kind, *more)
        return self._stream.download([totals])[0].sum(axis=1)

    def _with_mean(self, op: Op) -> np.ndarray:
        means = self._totals(self.tasks(0), SUMS, 1)[..., 0] / self.sizes.prod(axis=1)[:, None]
        floats = op.words.copy().view(np.float32)
        if op.code == WINDOW:
            floats[:, 7:10] = means
        else:
            floats[:, 4:7] = means * (1 - floats[:, 1:4])
        return floats.view(np.int32)

    def _with_tables(self, op: Op) -> np.ndarray:
        assert op.make_table
        words, active = op.words, op.words[:, 0] != NOTHING
        counts = np.zeros((len(words), 3, LEVELS), np.int64)
        if (counted := active & op.needs_counts).any():
            corners, sizes = words[:, 3:5], words[:, 5:7] - words[:, 3:5]
            tasks = self.tasks(0, sizes)[counted]
            region = render_ops.window(self.sizes, corners, sizes).words
            counts[counted] = self._totals(tasks, COUNTS, LEVELS, region)
        tables = np.zeros((active.sum(), 3, LEVELS), np.float32)
        for table, i in zip(tables, np.flatnonzero(active).tolist(), strict=True):
            table[:] = op.make_table(i, counts[i])
        return self._pointing_to(tables, words, active)

    def _pointing_to(self, tables: np.ndarray, words: np.ndarray, rows: Any) -> np.ndarray:
        """Uploads the tables. Returns a copy of words, with one's address in each of those rows."""
        self._tables.append(self._stream.upload(tables))
        self._stream.hold(self._tables)
        addresses = packed.address_of(self._tables[-1]) + np.arange(len(tables)) * tables[:1].nbytes
        words = words.copy()
        words[rows, 10:12] = addresses.view(np.int32).reshape(-1, 2)
        return words


def _tasks(sources: Packed, width_axis: int, targets: Any, sizes: np.ndarray) -> np.ndarray:
    tasks = np.zeros((len(sources), _CHANNELS + 1), np.int64)
    tasks[:, 0], tasks[:, 1] = sources.addresses, sources.shapes[:, width_axis]
    tasks[:, 2] = sources.dtype.itemsize * (sources.addresses > 0)
    tasks[:, _TARGET], tasks[:, 4:6], tasks[:, 6] = targets, sizes, np.arange(len(sources))
    tasks[:, _PITCH] = sizes[:, 1]
    return tasks


def _onto(tasks: np.ndarray, canvases: Packed, corners: np.ndarray) -> np.ndarray:
    pitches, sizes = canvases.shapes[:, 1], canvases.shapes[:, 2] * canvases.dtype.itemsize
    tasks[:, _TARGET] = canvases.addresses + (corners[:, 0] * pitches + corners[:, 1]) * sizes
    tasks[:, _PITCH] = pitches
    return tasks[canvases.addresses > 0]


def _launch_planes(
    tasks: np.ndarray, ops: Sequence[Op], count: int, kind: int, fill: int, stream: StreamContext
) -> None:
    moves = [op.words for op in ops if op.moves_pixels]
    _launch("planes", tasks, moves, count, kind, fill, stream)


def _launch(
    name: str,
    tasks: np.ndarray,
    ops: Sequence[np.ndarray],
    count: int,
    kind: int,
    fill: int,
    stream: StreamContext,
) -> None:
    """Tasks hold addresses, so the stream must hold their arrays."""
    if not len(tasks):
        return
    words = np.empty((count, len(ops), WORDS), np.int32)
    for k, op in enumerate(ops):
        words[:, k] = op
    pixels = tasks[:, 4] * tasks[:, 5]
    only_resizes = words[:, :, 0].max(initial=0) <= RESIZE  # Such kernels are quicker.
    if stream.device == "cpu":
        kernel = getattr(render_cpu, name if only_resizes else f"any_{name}")
        threads.split(kernel, len(tasks), tasks, words, kind, fill, elements=int(pixels.sum()))
        return
    blocks = min(cuda.ceil_div(int(pixels.max()), _BLOCK * _PIXELS_FOR_A_THREAD), _MOST_BLOCKS)
    blocks = _SUM_BLOCKS if kind in (SUMS, COUNTS) else max(blocks, 1)
    both = stream.upload(np.concatenate([tasks.view(np.int32).ravel(), words.ravel()]))
    kernel = cuda.kernel("images/render.cu", name, OPS=len(ops), ONLY_RESIZES=int(only_resizes))
    arguments = both, both.data.ptr + tasks.nbytes, blocks, kind, fill
    cuda.launch(kernel, len(tasks) * blocks * _BLOCK, *arguments, block=_BLOCK)
    stream.hold(both)
