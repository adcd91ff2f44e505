"""The batch engine gives the same batches in a process that cannot import TensorFlow."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from bakeline.builders import config_util, dataset_builder
from bakeline.protos import input_reader_pb2
from tests.compatibility import test_10fee47 as pinned
from tests.compatibility import test_streams
from tests.compatibility.test_10fee47 import PHOTOS, steps
from tests.detection_records import detection_record, feature, pixels, png
from tests.support import run_python, write_records

CONFIGS = {
    "ssd": PHOTOS
    + pinned.MASKS
    + steps(pinned.SSD + "; random_jitter_boxes; random_black_patches"),
    "mosaic": pinned.CASES["mosaic"],
    "segmentation": test_streams.SEGMENTATION,
    "classification": pinned.records("classes")
    + """feature { key: "picture" type: IMAGE name: "image" }
    feature { key: "label" type: INT64 }"""
    + steps("random_horizontal_flip; rand_augment"),
    "recipe": pinned.records("classes")
    + """feature { key: "picture" type: IMAGE name: "image" }
    feature { key: "label" type: INT64 } output { one_hot_classes: 6 }
    step { random_resized_crop { height: 5 width: 5 } }
    step { one_of { probability: 0.5 step { random_erasing {} } } }
    step { one_of { step { random_cutmix {} } step { random_mixup {} } } }""",
    "matting": pinned.MATTING,
    "volume_records": pinned.CASES["volume_records"],
    "stored_volume": pinned.STORED_VOLUME.replace("/proc/self/cwd/", ""),
    "skip": pinned.records("bad") + "on_bad_record: SKIP num_epochs: 1",
}
PROGRAM = """
import itertools, os, pickle, sys
sys.modules["tensorflow"] = None
from bakeline.builders import config_util, dataset_builder

os.chdir(sys.argv[1])
for name in sys.argv[2:]:
    reader = config_util.read_input_reader(f"{name}.config")
    batches = dataset_builder.build_on_device(reader, 3, framework="array")
    with open(f"{name}.pickle", "wb") as file:
        pickle.dump(list(itertools.islice(batches, 2)), file)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("without")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        pinned.copy_files()
    classes = ({"picture": feature(png(pixels(seed=n))), "label": feature(n)} for n in range(6))
    write_records(
        folder / "classes-0",
        (tf.train.Example(features={"feature": each}).SerializeToString() for each in classes),
    )
    good = [detection_record(source_id=name) for name in "ab"]
    write_records(folder / "bad-0", [good[0], detection_record(b"no image"), b"\xff", good[1]])
    for name, text in CONFIGS.items():
        on_cpu = "" if "kernel_device" in text else " kernel_device: CPU"
        (folder / f"{name}.config").write_text(text + on_cpu)
    result = run_python(PROGRAM, folder, *CONFIGS, timeout=600)
    assert result.returncode == 0, result.stderr
    assert "2 bad record(s) skipped" in result.stderr
    return folder


@pytest.mark.parametrize("name", CONFIGS)
def test_batches_equal_the_datasets(folder, monkeypatch, name):
    monkeypatch.chdir(folder)
    reader = config_util.read_input_reader(f"{name}.config")
    reader.engine = input_reader_pb2.BATCH
    expected = itertools.islice(dataset_builder.build(reader, batch_size=3).as_numpy_iterator(), 2)
    found = pickle.loads(Path(f"{name}.pickle").read_bytes())
    np.testing.assert_equal(found, list(expected))
    if name == "skip":
        assert sorted(found[0]["source_id"]) == [b"a", b"b"]
