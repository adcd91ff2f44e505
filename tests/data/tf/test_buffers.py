"""How much the graph engine reads and holds ahead of its consumer."""

import itertools
import os

import numpy as np
import pytest
import tensorflow as tf

from bakeline.builders import dataset_builder
from bakeline.data.storage import integrity
from tests.detection_records import feature
from tests.support import reader, run_python, volume_record, write_records

PEAK = """
import sys, time
from pathlib import Path
from bakeline.builders import dataset_builder
from tests.support import reader

def mebibytes(name):
    return int(Path("/proc/self/status").read_text().split(name)[1].split()[0]) >> 10

text = "shuffle: false kernel_device: CPU step { random_crop_volume { shape: [8, 8, 8] } }"
dataset = dataset_builder.build(reader(sys.argv[1], text=text), int(sys.argv[2]))
before = mebibytes("VmRSS:")
for _ in dataset.take(6):
    time.sleep(0.2)
print(mebibytes("VmHWM:") - before)
"""


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="needs Linux")
@pytest.mark.parametrize("batch_size", [2, 8])
def test_large_records_are_decoded_a_few_at_a_time(tmp_path, batch_size):
    record = volume_record(np.ones((144, 144, 144), np.int32), {1: [[0, 1, 0]]})
    path = write_records(tmp_path / "a", [record] * 4)
    freed_at_once = {**os.environ, "MALLOC_MMAP_THRESHOLD_": "1000000"}
    result = run_python(PEAK, path, batch_size, env=freed_at_once)
    assert int(result.stdout) < 600, result.stderr


@pytest.mark.parametrize("files", [1, 20])
def test_a_small_source_is_not_reopened_to_fill_a_buffer(tmp_path, monkeypatch, caplog, files):
    def write(name, numbers):
        examples = (tf.train.Example(features={"feature": {"n": feature(n)}}) for n in numbers)
        return write_records(tmp_path / name, (one.SerializeToString() for one in examples))

    for number in range(files):
        write(f"rare-{number}", [2 * number, 2 * number + 1])
    text = 'feature { key: "n" type: INT64 } seed: 1 sample_from_datasets_weights: [1, 1]'
    config = reader(tmp_path / "rare-*", write("usual", range(100, 3000)), text=text)
    iterator, opened = iter(dataset_builder.build(config)), []
    monkeypatch.setattr(integrity.StreamCheck, "check_lengths", lambda _, n: opened.append(n))
    numbers = [int(example["n"]) for example in itertools.islice(iterator, 40)]
    assert 10 < sum(number < 100 for number in numbers) < 30
    assert 0 < len(opened) < 30 + 7 * files
    assert not caplog.messages
