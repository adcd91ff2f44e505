"""Runs images and volumes on the batch engine for minutes, and fails if memory keeps rising.

python -m benchmarks.soak [--minutes=5] [--only=images]

It reads the resident memory from /proc, so it needs Linux. The GPU figure is the whole card's,
so run nothing else there. A leak raises it without raising the pool's unused buffers.

The consumer is like a training loop: it holds a batch while it asks for the next, and now and then
it pauses. So every period sees both the pipeline's full speed and its full queues.
"""

import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from absl import app, flags

from bakeline.builders import dataset_builder
from benchmarks import chain, detection, memory, photos

PERIODS = 5
PAUSE, BETWEEN_PAUSES = 0.3, 3  # seconds
MOST_RISE = 64  # MiB, from the second period's peak to the last's. The first fills the pools.


def images(folder: str, name: str = "ssd"):
    work = detection.WORKLOADS[name]
    paths = photos.write_records(folder, mixed=work.mixed)
    return detection.on_device(work, paths, detection.BATCH), work.batch_size


def mixed_sizes(folder: str):
    return images(folder, "mixed")


def volumes(folder: str):
    chain.write_shards(Path(folder), (360, 360, 24), 8)
    reader, size = chain.reader(folder, ""), chain.BATCH_SIZE
    return dataset_builder.build_on_device(reader, size, framework="array"), size


def sample(batches) -> np.ndarray:
    """MiB on the host, on the GPU, and unused in the GPU's pool."""
    pool = getattr(batches.batches.program.executor, "memory", None)
    return np.array([*memory.mebibytes(), pool.unused_bytes() >> 20 if pool else 0])


def soak(batches, size: int, seconds: float) -> None:
    iterator, peaks = iter(batches), []
    next(iterator)
    for _ in range(PERIODS):
        count, peak, start = 0, sample(batches), time.perf_counter()
        next_pause = 0
        while (elapsed := time.perf_counter() - start) < seconds / PERIODS:
            _batch = next(iterator)
            if elapsed >= next_pause:
                time.sleep(PAUSE)
                next_pause += BETWEEN_PAUSES
            count, peak = count + size, np.maximum(peak, sample(batches))
        peaks.append(peak)
        print(
            f"  {count / elapsed:8.1f} a second, host {peak[0]} MiB, GPU {peak[1]} MiB "
            f"(up to {peak[2]} unused), {threading.active_count()} threads",
            flush=True,
        )
    assert (peaks[-1] - peaks[1])[:2].max() <= MOST_RISE, "Memory keeps rising."


def main(_) -> None:
    tf.config.set_visible_devices([], "GPU")  # It only writes the records.
    for make in (images, mixed_sizes, volumes):
        if flags.FLAGS.only in make.__name__:
            print(f"{make.__name__}:")
            with tempfile.TemporaryDirectory() as folder:
                soak(*make(folder), 60 * flags.FLAGS.minutes)


if __name__ == "__main__":
    flags.DEFINE_float("minutes", 5, "How long each workload runs.")
    flags.DEFINE_string("only", "", "Runs only images, mixed_sizes or volumes.")
    app.run(main)
