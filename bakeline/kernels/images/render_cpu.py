"""The Numba forms of render.cu. They work a row at a time, with an array for each channel.

A task is int64: 0-2 the source's address, width and item size (0 for all ones), 3-5 the target's
address, height and width, 6 the index of its ops, 7 the target's pixels from row to row, 8 its
values from channel to channel if those come first, and for OVER, 9 the opacity's bits and 10 a
stencil's address or 0. An image's task also has 11-12, the channels of the source and the target.

An op's words, of which those marked f hold float32. The codes from RESIZE on are samplers, of which
an image has at most one. Their words 1-2 are the size before.

    WINDOW      1-2 the size before, 3-4 the first position, 5-6 the step (1 or -1), f7-9 the fill
    AFFINE      f1-3 the scale, f4-6 the offset, 7 whether to clip to 0-255
    HUE         f1 the shift, from 0 to 6
    SATURATION  f1 the factor
    GRAY        f1 the factor
    GAMMA       f1 the exponent, f2 the gain
    PATCHES     3 their number, f7-9 the fill, 10-11 the address of their int32 [number, 4] regions
    RESIZE      3 whether corners are aligned, f7-8 the step
    FILTER      3 whether it is a Gaussian or a triangle, f7-8 the step, f9-10 its width
    WARP        3-6 the region, f7-9 the fill, f10-15 the matrix, 16 whether all else stays
    SHARPEN     f7 the factor
    TABLE       3-6 the region, 10-11 the address of float32 [3, LEVELS]
"""

from typing import Any

import numba
import numpy as np

from bakeline.kernels.runtime.packed import pointer
from bakeline.kernels.runtime.threads import cpu_inline, cpu_kernel, cpu_part

NOTHING, WINDOW, AFFINE, HUE, SATURATION, GRAY, REVERSE, ROUND = range(8)
GAMMA, TO_GRAY, PATCHES = range(8, 11)
RESIZE, FILTER, WARP, SHARPEN, TABLE = range(11, 16)
UINT8, UINT16, FLOAT32, FLOAT16, BFLOAT16, OVER, SUMS, COUNTS = range(8)
WORDS, LEVELS = 17, 256

f32 = np.float32
_ANY_LENGTH = 1 << 40


@cpu_kernel
def _at(address: int, dtype: Any) -> np.ndarray:
    """Addresses spare one compilation for each dtype of the source and of the target."""
    return numba.carray(pointer(address), _ANY_LENGTH, dtype)


@cpu_inline
def _table(op: np.ndarray, dtype: Any) -> np.ndarray:
    return _at(np.int64(op[11]) << 32 | np.int64(np.uint32(op[10])), dtype)


@cpu_inline
def _centre(op: np.ndarray, axis: int, at: int) -> Any:
    return (f32(at) + f32(0.5)) * op.view(f32)[7 + axis]


@cpu_part
def _trace(ops: np.ndarray, first: int, last: int, axis: int, at: int) -> tuple[int, int]:
    """A position before ops[first:last], and -1; or 0, and the op whose fill is at it."""
    for k in range(last - 1, first - 1, -1):
        if ops[k, 0] == WINDOW:
            at = ops[k, 3 + axis] + ops[k, 5 + axis] * at
            if not 0 <= at < ops[k, 1 + axis]:
                return 0, k
        elif ops[k, 0] == RESIZE:
            exact = np.float64(f32(at) * ops[k].view(f32)[7 + axis])
            at = min(int(exact + 0.5 * ops[k, 3]), ops[k, 1 + axis] - 1)
        elif ops[k, 0] == FILTER:
            at = min(int(_centre(ops[k], axis, at)), ops[k, 1 + axis] - 1)
    return at, -1


@cpu_inline
def _taps(op: np.ndarray, axis: int, at: int) -> tuple[int, int, Any]:
    exact, last = f32(at) * op.view(f32)[7 + axis], op[1 + axis] - 1
    low = np.floor(exact)
    return min(int(low), last), min(int(np.ceil(exact)), last), exact - low


@cpu_inline
def _clipped(value: Any) -> Any:
    return min(max(value, f32(0)), f32(255))


@cpu_inline
def _level(value: Any) -> int:
    return int(_clipped(value) + f32(0.5)) % LEVELS  # NaN too must give an index


@cpu_inline
def _of_hue(sector: Any, high: Any, spread: Any) -> Any:
    sector -= f32(6) * np.floor(sector * f32(1 / 6))
    return _clipped(high - spread * min(max(min(sector, f32(4) - sector), f32(0)), f32(1)))


@cpu_part
def _patch(line: np.ndarray, ops: np.ndarray, y: int, xs: np.ndarray) -> None:
    """Applies ops[0], a PATCHES, to the pixels that are at y and xs after all the ops."""
    y, filled = _trace(ops, 1, len(ops), 0, y)
    if filled >= 0:
        return
    origin, step = 0, 1
    for k in range(len(ops) - 1, 0, -1):
        if ops[k, 0] == WINDOW:
            origin, step = ops[k, 4] + ops[k, 6] * origin, ops[k, 6] * step
    regions, fill = _table(ops[0], np.int32), ops[0].view(f32)[7:10]
    for at in range(0, 4 * ops[0, 3], 4):
        if regions[at] <= y < regions[at + 2]:
            left, right = regions[at + 1] - origin, regions[at + 3] - origin
            for x in range(len(xs)):
                if left <= step * xs[x] < right:
                    line[0, x], line[1, x], line[2, x] = fill[0], fill[1], fill[2]


@cpu_part
def _recolor(
    line: np.ndarray,
    ops: np.ndarray,
    first: int,
    last: int,
    row_fill: int,
    fills: np.ndarray,
    y: int,
    xs: np.ndarray,
) -> None:
    """Applies ops[first:last] to float32 [3, N], the pixels that are at y and xs after them.

    A fill overwrites what earlier ops have made.
    """
    red, green, blue = line[0], line[1], line[2]
    for k in range(first, last):
        code, floats = ops[k, 0], ops[k].view(f32)
        amount = floats[1]
        if code == WINDOW and row_fill == k:
            for c in range(3):
                line[c] = floats[7 + c]
        elif code == WINDOW and fills[-1] >= k:  # the last of fills is their maximum
            for x in range(len(red)):
                if fills[x] == k:
                    red[x], green[x], blue[x] = floats[7], floats[8], floats[9]
        elif code == AFFINE:
            low, high = (f32(0), f32(255)) if ops[k, 7] else (f32(-np.inf), f32(np.inf))
            for c in range(3):
                values, scale, offset = line[c], floats[1 + c], floats[4 + c]
                for x in range(len(values)):
                    values[x] = min(max(values[x] * scale + offset, low), high)
        elif code == HUE:
            for x in range(len(red)):
                r, g, b = red[x], green[x], blue[x]
                high = max(r, max(g, b))
                spread = high - min(r, min(g, b))
                rise = g - b if high == r else b - r if high == g else r - g
                base = f32(0) if high == r else f32(2) if high == g else f32(4)
                angle = base + amount + (rise / spread if spread > 0 else f32(0))
                red[x] = _of_hue(angle + f32(5), high, spread)
                green[x] = _of_hue(angle + f32(3), high, spread)
                blue[x] = _of_hue(angle + f32(1), high, spread)
        elif code == SATURATION:
            for x in range(len(red)):
                r, g, b = red[x], green[x], blue[x]
                high = max(r, max(g, b))
                spread = high - min(r, min(g, b))
                gain = min(amount, high / spread) if spread > 0 and high > 0 else f32(0)
                red[x] = _clipped(high - (high - r) * gain)
                green[x] = _clipped(high - (high - g) * gain)
                blue[x] = _clipped(high - (high - b) * gain)
        elif code == GRAY:
            for x in range(len(red)):
                gray = f32(0.299) * red[x] + f32(0.587) * green[x] + f32(0.114) * blue[x]
                for c in range(3):
                    line[c, x] = _clipped(gray + (line[c, x] - gray) * amount)
        elif code == REVERSE:
            for x in range(len(red)):
                red[x], blue[x] = blue[x], red[x]
        elif code == ROUND:
            for c in range(3):
                for x in range(len(red)):
                    line[c, x] = np.floor(line[c, x] + f32(0.5))
        elif code == GAMMA:
            white = f32(255) * floats[2]
            for c in range(3):
                for x in range(len(red)):
                    line[c, x] = _clipped(white * (max(line[c, x], f32(0)) / f32(255)) ** amount)
        elif code == TO_GRAY:
            for x in range(len(red)):
                gray = f32(0.2989) * red[x] + f32(0.587) * green[x] + f32(0.114) * blue[x]
                red[x] = green[x] = blue[x] = gray
        elif code == PATCHES:
            _patch(line, ops[k:last], y, xs)


@cpu_part
def _load(line: np.ndarray, row: np.ndarray, offsets: np.ndarray, channels: int) -> None:
    red, green, blue = line[0], line[1], line[2]
    if channels == 1:
        for x in range(len(red)):
            red[x] = green[x] = blue[x] = row[offsets[x]]
        return
    for x in range(len(red)):
        at = offsets[x]
        red[x], green[x], blue[x] = row[at], row[at + np.uint64(1)], row[at + np.uint64(2)]


@cpu_part
def _load_row(line: np.ndarray, task: np.ndarray, y: int, offsets: np.ndarray) -> None:
    address = task[0] + y * task[1] * task[11] * task[2]
    if task[2] == 1:
        _load(line, _at(address, np.uint8), offsets, task[11])
    elif task[2] == 2:
        _load(line, _at(address, np.uint16), offsets, task[11])
    else:
        _load(line, _at(address, f32), offsets, task[11])


@cpu_inline
def _half(value: Any, bits: Any) -> int:
    """The nearest float16's bits, and from a tie the even ones."""
    size = bits & 0x7FFFFFFF
    if size >= 0x477FF000:
        half = 0x7E00 if size > 0x7F800000 else 0x7C00
    elif size < 0x38800000:
        half = int(np.rint(abs(value) * f32(2**24)))
    else:
        half = (size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13
    return half | bits >> 16 & 0x8000


@cpu_inline
def _write(values: np.ndarray, target: int, first: int, step: int, kind: int) -> None:
    """Writes float32 values as that kind, to every step-th item of the target from first on."""
    bits, halves = values.view(np.uint32), _at(target + 2 * first, np.uint16)
    if kind == FLOAT32:
        large = _at(target + 4 * first, f32)
        for x in range(len(values)):
            large[step * x] = values[x]
    elif kind == UINT8:
        small = _at(target + first, np.uint8)
        for x in range(len(values)):
            small[step * x] = np.int32(values[x])
    elif kind == UINT16:
        for x in range(len(values)):
            halves[step * x] = np.int32(values[x])
    elif kind == FLOAT16:
        for x in range(len(values)):
            halves[step * x] = _half(values[x], np.int64(bits[x]))
    else:  # bfloat16: to the nearest, and from a tie to the even
        for x in range(len(values)):
            halves[step * x] = (bits[x] + 0x7FFF + (bits[x] >> 16 & 1)) >> 16


@cpu_part
def _write_adjacent(values: np.ndarray, target: int, first: int, kind: int) -> None:
    """With the step known to be 1, the loops vectorise."""
    _write(values, target, first, 1, kind)


@cpu_part
def _store(line: np.ndarray, task: np.ndarray, y: int, kind: int) -> None:
    red, green, blue, width = line[0], line[1], line[2], line.shape[1]
    target, start, plane, channels = task[3], y * task[7], task[8], task[12]
    if plane or channels == 1:
        for c in range(channels):
            _write_adjacent(line[c], target, start + c * plane, kind)
        return
    if kind == FLOAT32:
        row = _at(target + 12 * start, f32)
        for x in range(width):
            row[3 * x], row[3 * x + 1], row[3 * x + 2] = red[x], green[x], blue[x]
        return
    for c in range(3):
        values = line[c]
        if kind < OVER:
            _write(values, target, 3 * start + c, 3, kind)
        elif kind == OVER:
            row = _at(target + 4 * (3 * start + c), f32)
            opacity, stencil = task.view(f32)[2 * 9], _at(task[10] + start, np.uint8)
            for x in range(width):
                if not task[10] or stencil[x]:
                    old = row[3 * x]
                    row[3 * x] = values[x] if opacity == 1 else old + (values[x] - old) * opacity
        elif kind == SUMS:
            total = _at(target, np.float64)[c] if y else 0.0
            for x in range(width):
                total += values[x]
            _at(target, np.float64)[c] = total
        else:
            counts = _at(target + 8 * LEVELS * c, np.float64)
            counts[: 0 if y else LEVELS] = 0
            for x in range(width):
                counts[_level(values[x])] += 1


@cpu_part
def _blend(result: np.ndarray, first: np.ndarray, second: np.ndarray, shares: np.ndarray) -> None:
    for c in range(3):
        mixed, one, other = result[c], first[c], second[c]
        for x in range(len(mixed)):
            mixed[x] = one[x] + (other[x] - one[x]) * shares[x]


@cpu_part
def _sampler(ops: np.ndarray) -> int:
    for k in range(len(ops)):
        if ops[k, 0] >= RESIZE:
            return k
    return -1


@cpu_kernel
def images(start: int, stop: int, table: np.ndarray, words: np.ndarray, kind: int, _: int) -> None:
    """For no sampler but RESIZE."""
    for task in table[start:stop]:
        ops, height, width = words[task[6]], task[4], task[5]
        resize = _sampler(ops)
        fills = np.full((3, width + 1), -1, np.int32)  # at the left taps, the right, the result
        offsets, shares = np.zeros((2, width), np.uint64), np.empty((2, width), f32)
        xs, tap_xs = np.arange(width), np.empty((2, width), np.int64)
        for x in range(width):
            at, fills[2, x] = _trace(ops, resize + 1, len(ops), 1, x)
            offsets[0, x] = task[11] * at
            if resize >= 0:
                left, right, shares[0, x] = _taps(ops[resize], 1, at)
                for side, tap in enumerate((left, right)):
                    at, fills[side, x] = _trace(ops, 0, resize, 1, tap)
                    offsets[side, x], tap_xs[side, x] = task[11] * at, tap
            for side in range(3):
                fills[side, width] = max(fills[side, width], fills[side, x])
        recolors_taps = max(fills[0, width], fills[1, width]) >= 0
        for k in range(resize):
            recolors_taps |= ops[k, 0] > WINDOW

        line, taps = np.zeros((3, width), f32), np.empty((2, 3, width), f32)
        rows, held = np.empty((2, 3, width), f32), np.full(2, -1)  # even and odd rows, resized
        for y in range(height):
            at, row_fill = _trace(ops, resize + 1, len(ops), 0, y)
            if row_fill < 0 and resize < 0:
                _load_row(line, task, at, offsets[0])
            elif row_fill < 0:
                top, bottom, share = _taps(ops[resize], 0, at)
                for row in (top, bottom):
                    if held[row & 1] != row:
                        at, tap_fill = _trace(ops, 0, resize, 0, row)
                        for side in range(2):
                            _load_row(taps[side], task, at, offsets[side])
                            if recolors_taps or tap_fill >= 0:
                                one, places = taps[side], tap_xs[side]
                                _recolor(one, ops, 0, resize, tap_fill, fills[side], row, places)
                        _blend(rows[row & 1], taps[0], taps[1], shares[0])
                        held[row & 1] = row
                shares[1] = share
                _blend(line, rows[top & 1], rows[bottom & 1], shares[1])
            _recolor(line, ops, max(resize + 1, row_fill), len(ops), row_fill, fills[2], y, xs)
            _store(line, task, y, kind)


@cpu_kernel
def _columns(ops: np.ndarray, first: int, last: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Each column's place before ops[first:last], and the fills as `_recolor` takes them."""
    places, fills = np.zeros(width, np.int64), np.full(width + 1, -1, np.int32)
    for x in range(width):
        places[x], fills[x] = _trace(ops, first, last, 1, x)
    fills[width] = fills.max()
    return places, fills


@cpu_kernel
def _weights(op: np.ndarray, axis: int, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The start and stop of a FILTER's taps for each place, and their weights."""
    width = op.view(f32)[9 + axis] if op[0] == FILTER else f32(0)
    reach = np.ceil(f32(3) * width) + f32(0.25) if op[3] else width
    spans = np.empty((len(places), 2), np.int64)
    weights = np.zeros((len(places), int(2 * reach) + 2), f32)
    for i in range(len(places)):
        centre = _centre(op, axis, places[i])
        first = spans[i, 0] = max(int(centre - reach + f32(0.5)), 0)
        spans[i, 1] = min(int(centre + reach + f32(0.5)), op[1 + axis])
        for tap in range(first, spans[i, 1]):
            away = abs(f32(tap) + f32(0.5) - centre) / width
            weights[i, tap - first] = np.exp(-away * away / 2) if op[3] else max(1 - away, 0)
        weights[i] /= weights[i].sum()
    return spans, weights


@cpu_part
def _filter_row(
    result: np.ndarray, row: np.ndarray, spans: np.ndarray, weights: np.ndarray
) -> None:
    for x in range(len(spans)):
        red = green = blue = f32(0)
        for tap in range(spans[x, 0], spans[x, 1]):
            weight, at = weights[x, np.uint64(tap - spans[x, 0])], np.uint64(tap)
            red, green = red + weight * row[0, at], green + weight * row[1, at]
            blue += weight * row[2, at]
        result[0, x], result[1, x], result[2, x] = red, green, blue


@cpu_inline
def _is_within(op: np.ndarray, y: Any, x: Any) -> bool:
    return (op[3] <= y) & (y < op[5]) & (op[4] <= x) & (x < op[6])


@cpu_inline
def _warped(floats: np.ndarray, y: int, x: int) -> tuple[Any, Any]:
    v = floats[10] * f32(y) + floats[11] * f32(x) + floats[12]
    return v, floats[13] * f32(y) + floats[14] * f32(x) + floats[15]


@cpu_part
def _warp_row(line: np.ndarray, rows: np.ndarray, op: np.ndarray, y: int, xs: np.ndarray) -> None:
    floats = op.view(f32)
    for i in range(len(xs)):
        if op[16] and not _is_within(op, y, xs[i]):
            for c in range(3):
                line[c, i] = rows[y, c, xs[i]]
            continue
        v, u = _warped(floats, y, xs[i])
        top, left = int(np.floor(v)), int(np.floor(u))
        down, right = v - f32(top), u - f32(left)
        has_0, has_1 = _is_within(op, top, left), _is_within(op, top, left + 1)
        has_2, has_3 = _is_within(op, top + 1, left), _is_within(op, top + 1, left + 1)
        for c in range(3):
            fill = floats[7 + c]
            above = rows[top, c, left] if has_0 else fill
            above += ((rows[top, c, left + 1] if has_1 else fill) - above) * right
            below = rows[top + 1, c, left] if has_2 else fill
            below += ((rows[top + 1, c, left + 1] if has_3 else fill) - below) * right
            line[c, i] = above + (below - above) * down


@cpu_part
def _tone_row(line: np.ndarray, rows: np.ndarray, op: np.ndarray, y: int, xs: np.ndarray) -> None:
    """Of a SHARPEN or a TABLE."""
    table = _table(op, f32)
    factor = op.view(f32)[7]
    for c in range(3):
        for i in range(len(xs)):
            x = xs[i]
            value = rows[y, c, x]
            if op[0] == TABLE and _is_within(op, y, x):
                value = table[c * LEVELS + _level(value)]
            elif op[0] == SHARPEN and 0 < y < op[1] - 1 and 0 < x < op[2] - 1:
                smooth = f32(4) * value
                for v in range(y - 1, y + 2):
                    smooth += rows[v, c, x - 1] + rows[v, c, x] + rows[v, c, x + 1]
                smooth /= f32(13)
                value = _clipped(smooth + (value - smooth) * factor)
            line[c, i] = value


@cpu_kernel
def _sample(task: np.ndarray, ops: np.ndarray, k: int, kind: int) -> None:
    """Makes the rows before ops[k], narrowed at once if that is a FILTER, and samples them."""
    op, height, width = ops[k], task[4], task[5]
    sources, source_fills = _columns(ops, 0, k, op[2])
    offsets, columns = (task[11] * sources).astype(np.uint64), np.arange(max(op[2], width))
    xs, fills = _columns(ops, k + 1, len(ops), width)
    ys, row_fills = np.empty(height, np.int64), np.empty(height, np.int64)
    for y in range(height):
        ys[y], row_fills[y] = _trace(ops, k + 1, len(ops), 0, y)
    filters, shown = op[0] == FILTER, ys[row_fills < 0]
    across, down = _weights(op, 1, xs[: width * filters]), _weights(op, 0, ys[: height * filters])
    first, last = 0, op[1] if len(shown) else 0
    if filters and len(shown):
        first, last = down[0][row_fills < 0].min(), down[0][row_fills < 0].max()

    rows, wide = np.empty((op[1], 3, width if filters else op[2]), f32), np.empty((3, op[2]), f32)
    for y in range(first, last):
        at, row_fill = _trace(ops, 0, k, 0, y)
        row = wide if filters else rows[y]
        _load_row(row, task, at, offsets)
        _recolor(row, ops, 0, k, row_fill, source_fills, y, columns[: op[2]])
        if filters:
            _filter_row(rows[y], wide, *across)

    line = np.zeros((3, width), f32)
    for y in range(height):
        if row_fills[y] < 0 and filters:
            total, (top, bottom) = line.reshape(-1), down[0][y]
            total[:] = 0
            for tap in range(top, bottom):
                values, weight = rows[tap].reshape(-1), down[1][y, tap - top]
                for x in range(len(total)):
                    total[x] += weight * values[x]
        elif row_fills[y] < 0 and op[0] == WARP:
            _warp_row(line, rows, op, ys[y], xs)
        elif row_fills[y] < 0:
            _tone_row(line, rows, op, ys[y], xs)
        after = max(k + 1, row_fills[y])
        _recolor(line, ops, after, len(ops), row_fills[y], fills, y, columns[:width])
        _store(line, task, y, kind)


@cpu_kernel
def any_images(
    start: int, stop: int, table: np.ndarray, words: np.ndarray, kind: int, _: int
) -> None:
    for i in range(start, stop):
        ops = words[table[i, 6]]
        k = _sampler(ops)
        if k >= 0 and ops[k, 0] != RESIZE:
            _sample(table[i], ops, k, kind)
        else:
            images(i, i + 1, table, words, kind, _)


@cpu_part
def _pick(line: np.ndarray, task: np.ndarray, first: int, places: np.ndarray, fill: int) -> None:
    """Reads a plane at first + places, or takes the fill where those are -1."""
    small, large = _at(task[0] + first, np.uint8), _at(task[0] + 4 * first, f32)
    if task[2] == 1:
        for x in range(len(places)):
            line[x] = small[places[x]] if places[x] >= 0 else fill
    elif task[2] == 2:
        medium = _at(task[0] + 2 * first, np.uint16)
        for x in range(len(places)):
            line[x] = medium[places[x]] if places[x] >= 0 else fill
    else:
        for x in range(len(places)):
            line[x] = fill if places[x] < 0 else large[places[x]] if task[2] else 1


@cpu_kernel
def planes(
    start: int, stop: int, table: np.ndarray, words: np.ndarray, kind: int, fill: int
) -> None:
    """For no WARP, so that rows and columns move independently."""
    for task in table[start:stop]:
        ops, height, width = words[task[6]], task[4], task[5]
        columns, fills = _columns(ops, 0, len(ops), width)
        columns[fills[:-1] >= 0] = -1
        line, outside, held = np.empty(width, f32), np.full(width, -1), -2
        for y in range(height):
            at, filled = _trace(ops, 0, len(ops), 0, y)
            if held != (at if filled < 0 else -1):
                _pick(line, task, at * task[1], columns if filled < 0 else outside, fill)
                held = at if filled < 0 else -1
            _write_adjacent(line, task[3], y * task[7], kind)


@cpu_kernel
def _places(task: np.ndarray, ops: np.ndarray) -> np.ndarray:
    """Each pixel's index in its source plane, or -1."""
    ys, xs = np.divmod(np.arange(task[4] * task[5]), task[5])
    for k in range(len(ops) - 1, -1, -1):
        op, floats = ops[k], ops[k].view(f32)
        if op[0] == WARP:
            for i in range(len(ys)):
                if min(ys[i], xs[i]) >= 0 and (not op[16] or _is_within(op, ys[i], xs[i])):
                    v, u = _warped(floats, ys[i], xs[i])
                    y, x = int(np.floor(v + f32(0.5))), int(np.floor(u + f32(0.5)))
                    ys[i], xs[i] = (y, x) if _is_within(op, y, x) else (-1, -1)
            continue
        for axis, places in enumerate((ys, xs)):
            moved = np.full(places.max() + 2, -1)  # the last is for -1
            for at in range(len(moved) - 1):
                before, filled = _trace(ops, k, k + 1, axis, at)
                moved[at] = before if filled < 0 else -1
            for i in range(len(places)):
                places[i] = moved[places[i]]
    return np.where((ys < 0) | (xs < 0), -1, ys * task[1] + xs)


@cpu_kernel
def any_planes(
    start: int, stop: int, table: np.ndarray, words: np.ndarray, kind: int, fill: int
) -> None:
    places, held = np.empty(0, np.int64), -1  # An image's planes follow each other.
    for i in range(start, stop):
        task, width = table[i], table[i, 5]
        if not (words[task[6], :, 0] == WARP).any():
            planes(i, i + 1, table, words, kind, fill)
            continue
        if held != task[6]:
            places, held = _places(task, words[task[6]]), task[6]
        line = np.empty(width, f32)
        for y in range(task[4]):
            _pick(line, task, 0, places[y * width : (y + 1) * width], fill)
            _write_adjacent(line, task[3], y * task[7], kind)
