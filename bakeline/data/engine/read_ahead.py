"""Has records at URLs fetched some way ahead of the chunk that is being prepared."""

import collections
from collections.abc import Callable, Iterator

import numpy as np

from bakeline.data.engine.chunk import Chunk
from bakeline.data.engine.record_reader import RecordReader
from bakeline.data.engine.sources import Examples

_BLOCKS_AHEAD = 2
_FIRST_RECORDS, _BLOCK_RECORDS, _BLOCK_BYTES = 32, 2048, 16 << 20


def along(
    chunks: Iterator[Chunk], source: Examples, origins: Callable[[int, int], np.ndarray], start: int
) -> Iterator[Chunk]:
    """Passes on the chunks from position start on. Each keeps its records, once fetched, alive.

    origins gives those from one position to another, or fewer at the stream's end.
    """
    if not (isinstance(source, RecordReader) and source.reads_ahead):
        yield from chunks
        return
    blocks: collections.deque[tuple[int, int, object]] = collections.deque()
    ahead, count = start, _FIRST_RECORDS
    for chunk in chunks:
        while blocks and blocks[0][1] <= start:
            blocks.popleft()
        start += len(chunk)
        while len(blocks) < _BLOCKS_AHEAD or blocks[-_BLOCKS_AHEAD][0] < start:
            if not len(block := origins(ahead, ahead + count)):
                break
            block = block[: source.sizes(*block[:, 2:].T).cumsum().searchsorted(_BLOCK_BYTES) + 1]
            blocks.append((ahead, ahead + len(block), source.expect(*block[:, 2:].T)))
            ahead, count = ahead + len(block), min(2 * len(block), _BLOCK_RECORDS)
        chunk.fetched = [fetched for first, _, fetched in blocks if first < start]
        yield chunk
