"""The ids that a dataset's own annotations use, which `convert` stores for the way back.

They are in every record, since a reader may take any shard, with any label map or with none.
"""

import json
import zlib
from collections.abc import Sequence
from typing import NamedTuple

KEY = "bakeline/source_ids"  # zlib-compressed JSON


class SourceIds(NamedTuple):
    categories: Sequence[tuple[str, int, int | str]]  # the name, the stored id and the source's
    image_ids_are_text: bool

    def encode(self) -> bytes:
        return zlib.compress(json.dumps(self._asdict(), separators=(",", ":")).encode())

    @classmethod
    def decode(cls, data: bytes) -> "SourceIds":
        stored = json.loads(zlib.decompress(data))
        return cls(stored["categories"], stored["image_ids_are_text"])
