"""How start-up, rate and memory grow with the number of files and classes.

python benchmarks/growth.py [--files 1000 10000] [--classes 2000 20000]
"""

import argparse
import itertools
import os
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from bakeline.builders import config_util, dataset_builder, label_map_util
from bakeline.data.dataset_util import bytes_feature
from bakeline.protos import input_reader_pb2

MODES = ("shuffle_mode: BUFFER", "shuffle_mode: GLOBAL", "on_bad_record: SKIP")
BATCH, BATCHES = 32, 60


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result and the processor time, which other programs disturb less than the clock."""
    start = time.process_time()
    return work(), time.process_time() - start


def write_files(folder: Path, count: int) -> str:
    image = tf.io.encode_jpeg(tf.zeros([8, 8, 3], tf.uint8)).numpy()
    features = {
        "image/encoded": bytes_feature(image),
        "image/object/class/text": bytes_feature(b""),
    }
    record = tf.train.Example(features={"feature": features}).SerializeToString()
    for number in range(count):
        with tf.io.TFRecordWriter(str(folder / f"{count}-{number:06}.record")) as writer:
            writer.write(record)
    return f'tf_record_input_reader {{ input_path: "{folder}/{count}-*.record" }}'


def load(path: Path, text: str) -> input_reader_pb2.InputReader:
    path.write_text(text)
    return config_util.read_input_reader(path)


def report_pipeline(name: str, reader: input_reader_pb2.InputReader) -> None:
    dataset, building = timed(lambda: dataset_builder.build(reader, BATCH))
    batches, starting = timed(lambda: iter(dataset))
    starting += timed(lambda: next(batches))[1]
    counted = (len(os.listdir("/dev/fd")) for _ in itertools.islice(batches, BATCHES))
    most_open, reading = timed(lambda: max(counted))
    print(
        f"{name}: build {building:.2f} s, first batch {starting:.2f} s, "
        f"{BATCH * BATCHES / reading:.0f} records/s, {most_open} open files",
        flush=True,
    )


def report_loading(name: str, work: Callable[[], Any]) -> None:
    seconds = timed(work)[1]
    tracemalloc.start()
    work()
    print(f"{name}: {seconds:.2f} s, {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB", flush=True)
    tracemalloc.stop()


def report_texts(folder: Path, count: int) -> None:
    labels, config = folder / "label_map.pbtxt", folder / "paths.config"
    labels.write_text("".join(f'item {{ name: "c{i}" id: {i + 1} }}\n' for i in range(count)))
    paths = "".join(f'input_path: "train-{i:05}.record"\n' for i in range(count))
    config.write_text(f"tf_record_input_reader {{\n{paths}}}")
    report_loading(f"label map of {count} classes", lambda: label_map_util.load_labelmap(labels))
    report_loading(f"config of {count} paths", lambda: config_util.read_input_reader(config))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="*", default=[1000, 10_000])
    parser.add_argument("--classes", type=int, nargs="*", default=[2000, 20_000])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for count in arguments.classes:
            report_texts(folder, count)
        for count in arguments.files:
            paths = write_files(folder, count)
            for mode in MODES:
                report_pipeline(f"{count} files, {mode}", load(folder / "config", paths + mode))


if __name__ == "__main__":
    main()
