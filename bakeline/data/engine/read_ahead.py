"""Has records at URLs fetched some way ahead of the chunk that is being prepared."""

import collections
from typing import NamedTuple

from bakeline.data.engine.batches import Batches
from bakeline.data.engine.chunk import Chunk
from bakeline.data.engine.record_reader import RecordReader
from bakeline.data.engine.state import Position

_BLOCKS_AHEAD = 2
_FIRST_RECORDS, _BLOCK_RECORDS, _BLOCK_BYTES = 32, 2048, 16 << 20


class _Block(NamedTuple):
    start: int
    stop: int
    fetched: object


class ReadAhead:
    """For a worker's records from start to end."""

    def __init__(self, batches: Batches, position: Position, start: int, end: int) -> None:
        self._batches, self._position, self._end = batches, position, end
        self._next = self._ahead = start
        self._count, self._blocks = _FIRST_RECORDS, collections.deque[_Block]()

    def of(self, chunk: Chunk) -> Chunk:
        """Takes each chunk in turn. Its records are then kept until it has been prepared."""
        source, blocks = self._batches.source, self._blocks
        if not (isinstance(source, RecordReader) and source.reads_ahead):
            return chunk
        while blocks and blocks[0].stop <= self._next:
            blocks.popleft()
        self._next += len(chunk)
        while self._ahead < self._end and (
            len(blocks) < _BLOCKS_AHEAD or blocks[-_BLOCKS_AHEAD].start < self._next
        ):
            blocks.append(self._next_block(source))
        chunk.fetched = [block for block in blocks if block.start < self._next]
        return chunk

    def _next_block(self, source: RecordReader) -> _Block:
        batches, start = self._batches, self._ahead
        origins = batches.chunk(self._position, start, min(start + self._count, self._end)).origins
        read = batches.program.origins_read(origins)
        fitting = len(origins) * _BLOCK_BYTES // (int(source.sizes(*read[:, 2:].T).sum()) + 1) + 1
        if fitting < len(origins):
            read = batches.program.origins_read(origins := origins[:fitting])
        self._ahead, self._count = start + len(origins), min(2 * len(origins), _BLOCK_RECORDS)
        return _Block(start, self._ahead, source.expect(*read[:, 2:].T))
