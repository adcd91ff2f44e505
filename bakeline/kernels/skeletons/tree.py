"""Packs skeleton points into search trees, all in one buffer that either device can read.

Each skeleton gets a hierarchy of bounding boxes with 32 children to a node, one for each lane of
a warp. A hash table leads from a label to its tree. search.cu declares the same records.

    header | points, as given | points, in tree order | nodes | skeletons | hash slots
"""

import numpy as np

from bakeline.errors import DataError
from bakeline.kernels.checks import MAX_COORDINATE, Spacing
from bakeline.kernels.runtime import pinned, threads
from bakeline.kernels.runtime.arrays import Array, move, read_only
from bakeline.kernels.runtime.devices import Gpu, use_gpu
from bakeline.kernels.runtime.threads import cpu_inline, cpu_kernel, cpu_reduction

FAN_OUT = 32
MAX_HEIGHT = 3  # Levels of boxes. A skeleton of over 32**4 points has more than 32 at the top.
NOTHING = -1  # In place of the index of a skeleton or a point.

# A record's tag, first and count are explained where _copy_run, _number_run and _add_tree set them.
HEADER = np.dtype(
    [(name, "f4") for name in ("scale_x", "scale_y", "scale_z")]
    + [(name, "i4") for name in ("points", "sorted_points", "nodes", "skeletons", "slots")]
)
POINT = np.dtype([("x", "f4"), ("y", "f4"), ("z", "f4"), ("tag", "i4")])
NODE = np.dtype(
    [(name, "f4") for name in ("low_x", "low_y", "low_z")]
    + [("first", "i4")]
    + [(name, "f4") for name in ("high_x", "high_y", "high_z")]
    + [("count", "i4")]
)
SKELETON = np.dtype([("id", "i8")] + [(n, "i4") for n in ("sample", "first", "count", "height")])

_HEADER_BYTES, _POINT_BYTES = HEADER.itemsize, POINT.itemsize
_NODE_BYTES, _SKELETON_BYTES = NODE.itemsize, SKELETON.itemsize
_MAX_POINTS = 1 << 29  # The hash slots, up to four to a point, are counted in int32.
_MOST_PATH_POINTS = FAN_OUT * FAN_OUT  # A longer one has its leaves sorted.
_COPY_COST, _SORT_COST = 2, 16  # For a point, in threads.split's elements.
_WORTH_PINNING = 1 << 20  # bytes


def runs_of(ids: np.ndarray, samples: int) -> np.ndarray:
    """Returns the runs of a table's integer ids, of which each sample has as many."""
    # Ids are compared as 64-bit patterns, so uint64 above 2**63 stays exact.
    patterns = np.ascontiguousarray(ids, np.int64).reshape(samples, ids.shape[-1])
    return _find_runs(read_only(patterns))


def pack(points: np.ndarray, runs: np.ndarray, spacing: Spacing, gpu: Gpu) -> Array | None:
    """Returns the uint8 buffer on gpu for float32 points [P, 3], or None if one is not usable.

    The runs, int64 [R, 3], cover the points in order. Each is a label (0: padding), a sample and
    a number of points.
    """
    count = len(points)
    if count >= _MAX_POINTS:
        raise DataError(f"{count} skeleton points are too many for one call; split the volume.")
    most_nodes = count // (FAN_OUT - 1) + MAX_HEIGHT * min(len(runs), count // FAN_OUT)
    most = _HEADER_BYTES + 2 * count * _POINT_BYTES + most_nodes * _NODE_BYTES
    most += (len(runs) + 1) * (_SKELETON_BYTES + 16)  # and up to four hash slots
    empty = pinned.POOL.empty if gpu is not None and most > _WORTH_PINNING else np.empty
    with use_gpu(gpu):
        buffer, chain, roots, cost = _lay_out(runs, empty((most,), np.dtype(np.uint8)), spacing)
    unusable = np.zeros(1, bool)
    arguments = (read_only(points), chain, roots, buffer, spacing, unusable)
    threads.split(_add_skeletons, len(roots), *arguments, elements=cost)
    return None if unusable[0] else move(buffer, gpu)


def points_of(buffer: Array) -> Array:
    """Returns the part of a buffer, on either device, that starts with the points as given."""
    return buffer[_HEADER_BYTES:]


def address_of_points(buffer: Array) -> int:
    """Returns where points_of starts, in a CuPy buffer."""
    return buffer.data.ptr + _HEADER_BYTES


@cpu_kernel
def sections(buffer: np.ndarray) -> tuple:
    """Returns (scale, points, sorted points, nodes, skeletons, slots), the arrays as views."""
    header = buffer[:_HEADER_BYTES].view(HEADER)[0]
    a = _HEADER_BYTES + header.points * _POINT_BYTES
    b = a + header.sorted_points * _POINT_BYTES
    c = b + header.nodes * _NODE_BYTES
    d = c + header.skeletons * _SKELETON_BYTES
    points, sorted_points = buffer[_HEADER_BYTES:a].view(POINT), buffer[a:b].view(POINT)
    nodes, skeletons = buffer[b:c].view(NODE), buffer[c:d].view(SKELETON)
    scale = (header.scale_x, header.scale_y, header.scale_z)
    return scale, points, sorted_points, nodes, skeletons, buffer[d:].view(np.int32)


@cpu_inline
def find_slot(slots: Array, skeletons: Array, label: int, sample: int) -> int:
    """Returns the slot that holds this skeleton's index, or the empty one where it would go."""
    bits = np.uint64(label)
    mixed = (bits ^ (bits >> np.uint64(32))) + (np.uint64(sample) << np.uint64(20))
    slot = np.int64((mixed * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)) & (len(slots) - 1)
    while slots[slot] != NOTHING:
        skeleton = skeletons[slots[slot]]
        if skeleton.id == label and skeleton.sample == sample:
            break
        slot = (slot + 1) & (len(slots) - 1)
    return int(slot)


@cpu_kernel
def _lay_out(runs: Array, memory: Array, spacing: Spacing) -> tuple:
    """Starts the buffer. Returns it, `_group`'s chain, the roots, and the cost of filling it.

    A skeleton's root is its first run and its first node.
    """
    chain, first_runs, found, found_slots = _group(runs)
    roots = np.empty((len(found), 2), np.int64)
    total = node_count = cost = 0
    for s in range(len(found)):
        count = found[s].count
        found[s].first, roots[s, 0], roots[s, 1] = total, first_runs[s], node_count
        total += count
        node_count += _count_nodes(count)
        cost += count * (_SORT_COST if count > _MOST_PATH_POINTS else _COPY_COST)

    given = runs[:, 2].sum()
    size = _HEADER_BYTES + (given + total) * _POINT_BYTES + node_count * _NODE_BYTES
    buffer = memory[: size + found.nbytes + found_slots.nbytes]
    header = buffer[:_HEADER_BYTES].view(HEADER)[0]
    header.scale_x, header.scale_y, header.scale_z = spacing
    header.points, header.sorted_points, header.nodes = given, total, node_count
    header.skeletons, header.slots = len(found), len(found_slots)
    _, points, _, _, skeletons, slots = sections(buffer)
    for slot in range(len(slots)):
        slots[slot] = found_slots[slot]
    for s in range(len(found)):
        skeletons[s] = found[s]
    for r in range(len(runs)):
        if runs[r, 0] == 0:
            points[chain[r, 0] : chain[r, 1]].view(np.int32)[:] = NOTHING
    return buffer, chain, roots, cost


@cpu_kernel
def _add_skeletons(
    start: int,
    stop: int,
    coordinates: Array,
    chain: Array,
    roots: Array,
    buffer: Array,
    spacing: Spacing,
    unusable: Array,
) -> None:
    _, points, sorted_points, nodes, skeletons, _ = sections(buffer)
    for s in range(start, stop):
        run, cursor = roots[s, 0], np.int64(skeletons[s].first)
        while run != NOTHING:
            first, end, run = chain[run, 0], chain[run, 1], chain[run, 2]
            if not _copy_run(coordinates[first:end], points[first:end], s):
                unusable[0] = True
                return
            _number_run(points[first:end], sorted_points[cursor:], first)
            cursor += end - first
        _add_tree(skeletons[s], sorted_points, nodes, roots[s, 1], spacing)


@cpu_inline
def _copy_run(coordinates: Array, points: Array, owner: int) -> bool:
    """Tags points as given with their skeleton. Returns whether they all are usable."""
    limit, usable = np.float32(MAX_COORDINATE), True
    for i in range(len(points)):
        x, y, z = coordinates[i, 0], coordinates[i, 1], coordinates[i, 2]
        points[i].x, points[i].y, points[i].z, points[i].tag = x, y, z, owner
        usable &= (abs(x) <= limit) & (abs(y) <= limit) & (abs(z) <= limit)
    return usable


@cpu_inline
def _number_run(points: Array, copies: Array, first: int) -> None:
    """Tags the points that will be sorted with their places as given."""
    words, new_words = points.view(np.int32), copies.view(np.int32)  # Records do not vectorise.
    for i in range(len(words)):
        new_words[i] = np.int32(first + i // 4) if i % 4 == 3 else words[i]


@cpu_kernel
def _group(runs: Array) -> tuple:
    """Returns the chain, each skeleton's first run, the skeletons with their counts, and the slots.

    The chain gives each run's first point, its end, and the next run of its skeleton.
    """
    capacity = 2
    while capacity < 2 * len(runs):
        capacity *= 2
    slots = np.full(capacity, NOTHING, np.int32)
    skeletons = np.empty(len(runs), SKELETON)
    chain = np.empty((len(runs), 3), np.int64)
    first_runs, last_runs = np.empty(len(runs), np.int64), np.empty(len(runs), np.int64)

    count = stop = 0
    for r in range(len(runs)):
        label, sample, length = runs[r, 0], runs[r, 1], runs[r, 2]
        chain[r, 0], chain[r, 1], chain[r, 2] = stop, stop + length, NOTHING
        stop += length
        if label == 0 or length == 0:
            continue
        slot = find_slot(slots, skeletons, label, sample)
        if slots[slot] == NOTHING:
            slots[slot], first_runs[count] = count, r
            new = skeletons[count]
            new.id, new.sample, new.count = label, sample, 0
            count += 1
        else:
            chain[last_runs[slots[slot]], 2] = r
        last_runs[slots[slot]] = r
        skeletons[slots[slot]].count += length
    return chain, first_runs, skeletons[:count], slots


@cpu_kernel
def _find_runs(ids: Array) -> Array:
    most, flat = len(ids), ids.reshape(-1)  # A run can start only where the sample or id changes.
    following = flat[1:]
    for i in range(len(following)):
        most += following[i] != flat[i]
    runs, count = np.empty((most, 3), np.int64), 0
    for sample in range(len(ids)):
        rest = ids[sample]
        while len(rest):
            length = _count_leading(rest, rest[0])
            runs[count, 0], runs[count, 1], runs[count, 2] = rest[0], sample, length
            rest, count = rest[length:], count + 1
    return runs[:count]


@cpu_inline
def _count_leading(ids: Array, label: int) -> int:
    for i in range(len(ids)):
        if ids[i] != label:
            return i
    return len(ids)


@cpu_reduction
def _is_path(points: Array) -> bool:
    """Whether points follow a traced line, whose pieces already make tight leaves."""
    values = points.view(np.float32)  # A tag, read as a float, is too small to matter.
    following, length = values[4:], np.float32(0)
    for i in range(len(following)):
        length += abs(following[i] - values[i])
    return bool(length <= 2 * len(points))


@cpu_kernel
def _sort_spatially(points: Array, spacing: Spacing) -> None:
    """Orders points as a k-d tree whose cuts fall between the nodes of every level.

    Each cut follows a counting sort along the longest side. It is approximate, which can loosen
    a box but cannot change an answer.
    """
    spare = np.empty(len(points), POINT)
    buckets = np.empty(len(points), np.int32)
    offsets = np.empty(len(points) + 1, np.int32)
    boxes = np.empty(1, NODE)  # Numba frees an array that only a record of it refers to.
    pending = [(0, len(points))]
    while pending:
        start, stop = pending.pop()
        count = stop - start
        if count <= FAN_OUT:
            continue
        box = boxes[0]
        _bound_points(box, points[start:stop])
        axis, low, side = 0, box.low_x, box.high_x - box.low_x
        if (box.high_y - box.low_y) * spacing[1] > side * spacing[axis]:
            axis, low, side = 1, box.low_y, box.high_y - box.low_y
        if (box.high_z - box.low_z) * spacing[2] > side * spacing[axis]:
            axis, low, side = 2, box.low_z, box.high_z - box.low_z
        if side == 0:
            continue

        density = (count - 1) / np.float64(side)
        offsets[: count + 1] = 0
        for i in range(count):
            point = spare[i] = points[start + i]
            along = point.x if axis == 0 else point.y if axis == 1 else point.z
            buckets[i] = (along - low) * density
            offsets[buckets[i] + 1] += 1
        for i in range(count):
            offsets[i + 1] += offsets[i]
        for i in range(count):
            points[start + offsets[buckets[i]]] = spare[i]
            offsets[buckets[i]] += 1

        child = FAN_OUT
        while child * FAN_OUT < count:
            child *= FAN_OUT
        middle = start + (count + child - 1) // child // 2 * child
        pending.append((start, middle))
        pending.append((middle, stop))


@cpu_kernel
def _sort_leaves(points: Array, spacing: Spacing) -> None:
    """Orders whole leaves as _sort_spatially orders their middle points."""
    middles = points[FAN_OUT // 2 :: FAN_OUT].copy()
    for leaf in range(len(middles)):
        middles[leaf].tag = leaf
    _sort_spatially(middles, spacing)
    given = points.copy()
    for i in range(len(points)):
        points[i] = given[middles[i // FAN_OUT].tag * FAN_OUT + i % FAN_OUT]


@cpu_inline
def _count_nodes(count: int) -> int:
    total = height = 0
    while count > FAN_OUT and height < MAX_HEIGHT:
        count = (count + FAN_OUT - 1) // FAN_OUT
        total += count
        height += 1
    return total


@cpu_kernel
def _add_tree(skeleton: Array, points: Array, nodes: Array, used: int, spacing: Spacing) -> None:
    """Orders a skeleton's points, and writes its boxes from nodes[used], bottom up.

    first and count give the children of a node or skeleton: sorted points at height 0, else nodes.
    """
    own = points[skeleton.first : skeleton.first + skeleton.count]
    if len(own) > FAN_OUT and not _is_path(own):
        _sort_spatially(own, spacing)
    elif len(own) > _MOST_PATH_POINTS:
        _sort_leaves(own[: len(own) // FAN_OUT * FAN_OUT], spacing)
    skeleton.height = 0
    while skeleton.count > FAN_OUT and skeleton.height < MAX_HEIGHT:
        level, stop = used, skeleton.first + skeleton.count
        for first in range(skeleton.first, stop, FAN_OUT):
            node = nodes[used]
            node.first, node.count = first, min(FAN_OUT, stop - first)
            if skeleton.height == 0:
                _bound_points(node, points[first : first + node.count])
            else:
                _bound_nodes(node, nodes, first, node.count)
            used += 1
        skeleton.first, skeleton.count = level, used - level
        skeleton.height += 1


@cpu_reduction
def _bound_points(box: Array, points: Array) -> None:
    low_x = low_y = low_z = np.float32(np.inf)
    high_x = high_y = high_z = np.float32(-np.inf)
    for i in range(len(points)):
        p = points[i]
        low_x, low_y, low_z = min(low_x, p.x), min(low_y, p.y), min(low_z, p.z)
        high_x, high_y, high_z = max(high_x, p.x), max(high_y, p.y), max(high_z, p.z)
    box.low_x, box.low_y, box.low_z = low_x, low_y, low_z
    box.high_x, box.high_y, box.high_z = high_x, high_y, high_z


@cpu_inline
def _bound_nodes(box: Array, nodes: Array, first: int, count: int) -> None:
    box.low_x = box.low_y = box.low_z = np.inf
    box.high_x = box.high_y = box.high_z = -np.inf
    for i in range(first, first + count):
        child = nodes[i]
        box.low_x, box.high_x = min(box.low_x, child.low_x), max(box.high_x, child.high_x)
        box.low_y, box.high_y = min(box.low_y, child.low_y), max(box.high_y, child.high_y)
        box.low_z, box.high_z = min(box.low_z, child.low_z), max(box.high_z, child.high_z)
