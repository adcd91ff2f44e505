"""Runs images and volumes on the batch engine for minutes, and fails if memory keeps rising.

python -m benchmarks.soak [--minutes=5] [--only=images]

It reads the resident memory from /proc, so it needs Linux, but no TensorFlow. The GPU figure is
the whole card's, so run nothing else there. A leak raises it without raising the pool's
unused buffers.

The consumer is like a training loop: it holds a batch while it asks for the next, and now and then
it pauses. So every period sees both the pipeline's full speed and its full queues.
"""

import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from absl import app, flags
from google.protobuf import text_format

from bakeline.builders import dataset_builder
from bakeline.protos.input_reader_pb2 import InputReader
from bakeline.tools.timing import meter
from benchmarks import crops, memory, photos

PERIODS = 5
LEAST_PAUSE, PAUSED_SHARE = 0.3, 0.1  # seconds, and of the time
QUEUED = 32  # batches. A pause is long enough to make that many, which fills the queues.
MOST_RISE = 64  # MiB, from the second period's peak to the last's. The first fills the pools.

SSD = """
    shuffle_buffer_size: 256
    step { random_horizontal_flip {} }
    step { ssd_random_crop {} }
    step { resize_image { new_height: 320 new_width: 320 } }
    step { normalize_image {
      original_minval: 0 original_maxval: 255 target_minval: -1 target_maxval: 1
    } }"""


def images(folder: str, mixed: bool = False):
    paths = photos.write_records(folder, mixed=mixed)
    return text_format.Merge(SSD, InputReader(tf_record_input_reader={"input_path": paths})), 32


def mixed_sizes(folder: str):
    return images(folder, mixed=True)


def volumes(folder: str):
    crops.write_shards(Path(folder), (360, 360, 24), 8)
    return crops.reader(folder), crops.BATCH_SIZE


def sample(batches) -> np.ndarray:
    """MiB on the host, on the GPU, and unused in the GPU's pool."""
    pool = getattr(batches.batches.program.executor, "memory", None)
    return np.array([*memory.mebibytes(), pool.unused_bytes() >> 20 if pool else 0])


def soak(reader: InputReader, size: int, seconds: float) -> None:
    batches = dataset_builder.build_on_device(reader, size, framework="array")
    iterator, peaks = iter(batches), []
    next(iterator)
    pause = max(LEAST_PAUSE, QUEUED * size * meter.steady_cost(iterator, size, 1).wall)
    for _ in range(PERIODS):
        count, peak, start = 0, sample(batches), time.perf_counter()
        next_pause = 0
        while (elapsed := time.perf_counter() - start) < seconds / PERIODS:
            _batch = next(iterator)
            if elapsed >= next_pause:
                time.sleep(pause)
                next_pause += pause / PAUSED_SHARE
            count, peak = count + size, np.maximum(peak, sample(batches))
        peaks.append(peak)
        print(
            f"  {count / elapsed:8.1f} a second, host {peak[0]} MiB, GPU {peak[1]} MiB "
            f"(up to {peak[2]} unused), {threading.active_count()} threads",
            flush=True,
        )
    assert (peaks[-1] - peaks[1])[:2].max() <= MOST_RISE, "Memory keeps rising."


def main(_) -> None:
    for make in (images, mixed_sizes, volumes):
        if flags.FLAGS.only in make.__name__:
            print(f"{make.__name__}:")
            with tempfile.TemporaryDirectory() as folder:
                soak(*make(folder), 60 * flags.FLAGS.minutes)


if __name__ == "__main__":
    flags.DEFINE_float("minutes", 5, "How long each workload runs.")
    flags.DEFINE_string("only", "", "Runs only images, mixed_sizes or volumes.")
    app.run(main)
