"""Writes PNGs of every colour type and depth, which no library does."""

import struct
import zlib

import numpy as np

GRAY, RGB, PALETTE, GRAY_ALPHA, RGBA = 0, 2, 3, 4, 6
CHANNELS = {GRAY: 1, RGB: 3, PALETTE: 1, GRAY_ALPHA: 2, RGBA: 4}
KINDS = [
    *((depth, GRAY) for depth in (1, 2, 4, 8, 16)),
    *((depth, PALETTE) for depth in (1, 2, 4, 8)),
    *((depth, color_type) for depth in (8, 16) for color_type in (RGB, GRAY_ALPHA, RGBA)),
]

# Each pass's first row and column, and its steps.
_ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
_ADAM7 += [(1, 0, 2, 1)]


def chunk(name, data=b""):
    named = name.encode() + data
    return struct.pack(">I", len(data)) + named + struct.pack(">I", zlib.crc32(named))


def parts(values, depth, color_type, interlaced=False):
    """The file up to the end of its header, and the rows before compression."""
    passes = [values[y::dy, x::dx] for y, x, dy, dx in _ADAM7] if interlaced else [values]
    rows = b"".join(
        b"\0" + np.packbits((row.reshape(-1, 1) >> np.arange(depth)[::-1]) & 1).tobytes()
        for each in passes
        for row in each
        if row.size
    )
    header = struct.pack(">IIBB2xB", values.shape[1], len(values), depth, color_type, interlaced)
    return b"\x89PNG\r\n\x1a\n" + chunk("IHDR", header), rows


def png(values, depth, color_type, interlaced=False, **chunks):
    """Stores integers [H, W] or [H, W, channels] as they are, after the chunks."""
    start, rows = parts(values, depth, color_type, interlaced)
    chunks = {**chunks, "IDAT": zlib.compress(rows), "IEND": b""}
    return start + b"".join(chunk(*each) for each in chunks.items())
