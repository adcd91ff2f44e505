"""Runs images and volumes on the batch engine for minutes, and fails if memory keeps rising.

python -m benchmarks.soak [--minutes=5] [--only=images]

It reads the resident memory from /proc, so it needs Linux. The GPU figure is the whole card's,
so run nothing else there. A leak raises what the pools have in use, and not only what they hold.
"""

import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from absl import app, flags

from bakeline.builders import dataset_builder
from benchmarks import chain, detection, memory, photos

PERIODS = 5
MOST_RISE = 64  # MiB, from the second period's peak to the last's. The first fills the pools.


def images(folder: str):
    work = detection.WORKLOADS["ssd"]
    return detection.on_device(work, photos.write_records(folder), detection.BATCH), work.batch_size


def volumes(folder: str):
    chain.write_shards(Path(folder), (360, 360, 24), 8)
    reader, size = chain.reader(folder, ""), chain.BATCH_SIZE
    return dataset_builder.build_on_device(reader, size, framework="array"), size


def sample(batches) -> np.ndarray:
    """MiB on the host, on the GPU, held by the streams' pools, and in use there."""
    pools = [stream.memory for stream in getattr(batches.program.executor, "streams", ())]
    held, used = sum(p.total_bytes() for p in pools), sum(p.used_bytes() for p in pools)
    return np.array([*memory.mebibytes(), held >> 20, used >> 20])


def soak(batches, size: int, seconds: float) -> None:
    iterator, peaks = iter(batches), []
    next(iterator)
    for _ in range(PERIODS):
        count, peak, start = 0, sample(batches), time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds / PERIODS:
            next(iterator)
            count, peak = count + size, np.maximum(peak, sample(batches))
        peaks.append(peak)
        print(
            f"  {count / elapsed:8.1f} a second, host {peak[0]} MiB, GPU {peak[1]} MiB "
            f"(pools hold {peak[2]} and use {peak[3]}), {threading.active_count()} threads",
            flush=True,
        )
    assert (peaks[-1] - peaks[1])[:2].max() <= MOST_RISE, "Memory keeps rising."


def main(_) -> None:
    for make in (images, volumes):
        if flags.FLAGS.only in make.__name__:
            print(f"{make.__name__}:")
            with tempfile.TemporaryDirectory() as folder:
                soak(*make(folder), 60 * flags.FLAGS.minutes)


if __name__ == "__main__":
    flags.DEFINE_float("minutes", 5, "How long each workload runs.")
    flags.DEFINE_string("only", "", "Runs only images, or only volumes.")
    app.run(main)
