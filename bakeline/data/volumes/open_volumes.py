"""Bounds the open files, the memory and the disk that any number of volumes take.

The last 64 volumes stay open. Only HDF5 holds a file open between reads.
"""

import collections
import logging
import shutil
import tempfile
import threading

import numpy as np

from bakeline.data.volumes import scratch
from bakeline.data.volumes.volume import Volume
from bakeline.errors import ConfigError

_LOG = logging.getLogger("bakeline")
_MOST_OPEN = 64
_MOST_UNPACKED = 1 << 14  # Linux allows a process about 65,000 maps.


class OpenVolumes:
    """Those that were used longest ago give way. Threads may share it."""

    def __init__(self, most_bytes: int | None) -> None:
        """most_bytes limits the unpacked volumes. None is half of the free temporary disk."""
        self._given, self._bytes = most_bytes, 0
        self._most_bytes = most_bytes or shutil.disk_usage(tempfile.gettempdir()).free // 2
        self._open = collections.OrderedDict[Volume, None]()
        self._unpacked = collections.OrderedDict[Volume, tuple[Volume, list[np.ndarray]]]()
        self._locks: dict[Volume, threading.Lock] = {}  # of those that are packed
        self._lock, self._given_up, self._has_warned = threading.Lock(), set[Volume](), False

    def add(self, volume: Volume) -> None:
        if self._given and volume.packed_bytes > self._given:
            raise ConfigError(
                f"{volume.files.image} unpacks to {volume.packed_bytes / 2**30:.3g} GiB, which is "
                "more than unpack_gib. Raise that."
            )
        if volume.packed_bytes:
            self._locks[volume] = threading.Lock()

    def get(self, volume: Volume) -> Volume:
        """The same volume, in the form that is quickest to read."""
        with self._lock:
            self._open[volume] = None
            self._open.move_to_end(volume)
            idle = self._open.popitem(last=False)[0] if len(self._open) > _MOST_OPEN else None
            if entry := self._unpacked.get(volume):
                self._unpacked.move_to_end(volume)
        if idle:
            self._close(idle)
        if not entry and volume in self._locks:
            with self._locks[volume]:
                entry = self._unpacked.get(volume) or self._unpack(volume)
        return entry[0] if entry else volume

    def release(self) -> None:
        """Closes the user's files. Unpacked volumes stay for the next epoch, and go with this."""
        with self._lock:
            every, self._open = self._open, collections.OrderedDict()
        for volume in every:
            self._close(volume)

    def _close(self, volume: Volume) -> None:
        volume.close()
        for array in entry[1] if (entry := self._unpacked.get(volume)) else ():
            scratch.page_out(array)

    def _unpack(self, volume: Volume) -> tuple[Volume, list[np.ndarray]]:
        size = volume.packed_bytes
        with self._lock:
            self._bytes += size
            while self._unpacked and (
                self._bytes > self._most_bytes or len(self._unpacked) >= _MOST_UNPACKED
            ):
                oldest, _ = self._unpacked.popitem(last=False)
                oldest.close(unpacked_too=True)
                self._given_up.add(oldest)
                self._bytes -= oldest.packed_bytes
            if volume in self._given_up and not self._has_warned:
                self._has_warned = True
                _LOG.warning(
                    f"The unpacked volumes exceed {self._most_bytes / 2**30:.3g} GiB, so some are "
                    "unpacked again, which is slow. Raise unpack_gib, or set TMPDIR."
                )
        try:
            entry = volume.unpacked()
        except BaseException:
            volume.close(unpacked_too=True)
            with self._lock:
                self._bytes -= size
            raise
        with self._lock:
            self._unpacked[volume] = entry
        return entry
