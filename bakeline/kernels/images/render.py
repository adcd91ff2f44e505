"""Applies the ops of render_ops.py to a batch of images, in one pass over the result.

A pixel of the result is traced back through the windows to its source, and the changes of colour
are then applied in order. One op on the way may read several pixels, as a resize does. Each further
such op costs the images that have it another pass, and so does a mean or a histogram.
"""

import itertools
import math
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
from bakeline.kernels.runtime import cuda, driver, pinned, threads
from bakeline.kernels.runtime.arrays import Array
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
    rows: list[Array] | None
    stack: Array = None  # in place of the rows, if they have one shape

    def each(self) -> list[Array]:
        return self.rows or list(self.stack)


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
        tasks[:, _STENCIL] = [0 if each is None else _address(each) for each in stencils]
    chain.launch(_onto(tasks, canvases, corners), OVER)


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
    sources = _on_device(sources, stream)
    result, targets = allocate(shapes, dtype, stream)
    owners, places = np.nonzero(np.arange(chosen.shape[1]) < shapes[:, :1])
    strides = np.array([0 if s is None else math.prod(s.shape[1:]) * s.itemsize for s in sources])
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
    sources = _on_device(sources, stream)
    tasks = _onto(_tasks(sources, 1, 0, sizes), canvases, corners)
    _launch_planes(tasks, ops, len(sources), UINT8, fill, stream)


def allocate(
    shapes: np.ndarray, dtype: np.dtype, stream: StreamContext
) -> tuple[Rendered, np.ndarray]:
    """Unwritten arrays in one buffer, and their addresses."""
    counts, dtype = shapes.prod(axis=1), BFLOAT16_BITS if dtype == _BF16 else dtype
    bounds = np.concatenate([[0], counts.cumsum()])
    empty = pinned.host_empty if stream.device == "cpu" else driver.empty
    flat = empty((int(bounds[-1]),), dtype)
    addresses = _address(flat) + bounds[:-1] * dtype.itemsize
    if (shapes == shapes[0]).all():
        return Rendered(None, flat.reshape(len(shapes), *shapes[0].tolist())), addresses
    parts = zip(itertools.pairwise(bounds.tolist()), shapes.tolist(), strict=True)
    return Rendered([flat[a:b].reshape(shape) for (a, b), shape in parts]), addresses


class _Chain:
    """Images, and the ops that one pass will apply to them. Earlier passes have been made."""

    def __init__(self, sources: Sequence[Array], ops: Sequence[Op], stream: StreamContext) -> None:
        for channels, dtype in {(source.shape[2:], source.dtype) for source in sources}:
            if channels not in ((1,), (3,)) or dtype not in _SOURCE_KINDS:
                raise ValueError(f"Cannot render an image of {dtype} with channels {channels}.")
        self._sources, self._stream = _on_device(sources, stream), stream
        self._words, self._tables = list[np.ndarray](), list[Array]()
        self.sizes = np.array([source.shape[:2] for source in self._sources])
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
        tasks = _tasks(self._sources, 1, targets, self.sizes if sizes is None else sizes)
        tasks[:, _SOURCE_CHANNELS] = [source.shape[2] for source in self._sources]
        tasks[:, _CHANNELS] = 3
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
        for i, image in zip(chosen.tolist(), result.each(), strict=True):
            self._sources[i] = image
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
        addresses = _address(self._tables[-1]) + np.arange(len(tables)) * tables[:1].nbytes
        words = words.copy()
        words[rows, 10:12] = addresses.view(np.int32).reshape(-1, 2)
        return words


def _on_device(sources: Sequence[Array | None], stream: StreamContext) -> list[Array]:
    move = np.ascontiguousarray if stream.device == "cpu" else stream.upload
    return [None if source is None else move(source) for source in sources]


def _address(array: Array) -> int:
    return driver.address(array) if isinstance(array, np.ndarray) else array.data.ptr


def _tasks(
    sources: Sequence[Array], width_axis: int, targets: Any, sizes: np.ndarray
) -> np.ndarray:
    tasks = np.zeros((len(sources), _CHANNELS + 1), np.int64)
    tasks[:, :3] = [
        (0, 0, 0) if s is None else (_address(s), s.shape[width_axis], s.itemsize) for s in sources
    ]
    tasks[:, _TARGET], tasks[:, 4:6], tasks[:, 6] = targets, sizes, np.arange(len(sources))
    tasks[:, _PITCH] = sizes[:, 1]
    return tasks


def _onto(tasks: np.ndarray, canvases: Sequence[Array | None], corners: np.ndarray) -> np.ndarray:
    starts, pitches, sizes = np.transpose(
        [
            (0, 0, 0) if c is None else (_address(c), c.shape[1], c.shape[2] * c.itemsize)
            for c in canvases
        ]
    )
    tasks[:, _TARGET] = starts + (corners[:, 0] * pitches + corners[:, 1]) * sizes
    tasks[:, _PITCH] = pitches
    return tasks[pitches > 0]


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
    """Returns once the kernel is done, since tasks hold addresses and keep no array alive."""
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
    stream.download([])
