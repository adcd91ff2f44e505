"""Seeded streams of real layouts stay as released, and their iterator checkpoints still resume.

The stored files were written by release 82688a2. To store a new case, add it to CASES and run this
module at the release that first has it. Stored files are never replaced.
"""

import itertools
import json
import os
import shutil
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from bakeline.builders import config_util, dataset_builder, inputs

FOLDER = Path(__file__).parents[1] / "fixtures/streams"
BEFORE, AFTER = 3, 6  # elements on either side of the checkpoint

BOXES = """tf_record_input_reader { input_path: "boxes-*" } seed: 3 num_readers: 2
shuffle_buffer_size: 4 read_block_length: 2 load_instance_masks: true mask_type: PNG_MASKS """
STEPS = "step { random_horizontal_flip {} } step { random_adjust_brightness {} } "
SKIP = BOXES.replace("boxes-*", "[bd]*") + "on_bad_record: SKIP num_epochs: 9 "
PIPELINE = """model { ssd { num_classes: 3 feature_extractor { type: "ssd_mobilenet_v2" }
  image_resizer { fixed_shape_resizer { height: 6 width: 6 } } } }
train_config { batch_size: %d max_number_of_boxes: 4
  data_augmentation_options { random_horizontal_flip {} }
  data_augmentation_options { ssd_random_crop {} }
  data_augmentation_options { random_adjust_contrast {} } }
train_input_reader { %s }"""
SEGMENTATION = """seed: 3 shuffle_buffer: 4
tf_record_input_reader { input_path: "scenes-0" num_examples: 6 }
tf_record_input_reader { input_path: "scenes-1" num_examples: 4 repetitions: 2 }"""
VOLUMES = """tf_record_input_reader { input_path: "volumes-*" } seed: 3 kernel_device: CPU
shuffle_buffer_size: 2
step { random_crop_volume { shape: [6, 5, 3] instance_probability: 0.5 } }
step { random_affine_volume {} } step { random_elastic_volume {} } step { random_flip_volume {} }
step { random_contrast_volume {} } step { random_noise_volume {} } step { normalize_volume {} }
step { bake_skeleton { anisotropy: [1, 1, 3] } } step { skeleton_to_mask { radius: 1 %s } }"""
WHOLE_DISKS = "flank_radius: 3 keep_apart: false"  # the changelog's line
# The changelog's lines for a padded batch, and for one of a finite reader.
PADDED = "include_true_image_shape: false "
UPGRADE = PADDED + "drop_remainder: true reshuffle_each_iteration: false"

CASES = {  # the config, and the batch size
    "train_input": (PIPELINE % (2, BOXES), None),
    "train_input_stacked": (PIPELINE % (8, BOXES + "shuffle_mode: GLOBAL"), None),
    "buffer": (BOXES + STEPS, None),
    "buffer_batched": (BOXES + STEPS + "num_epochs: 9 " + UPGRADE, 2),
    "global": (BOXES + STEPS + "shuffle_mode: GLOBAL", None),
    "global_batched": (BOXES + STEPS + "shuffle_mode: GLOBAL " + PADDED, 2),
    "skip": (SKIP + "reshuffle_each_iteration: false", None),
    "skip_batched": (SKIP + "shuffle_mode: GLOBAL " + UPGRADE, 2),
    "segmentation": (SEGMENTATION, 2),
    "volumes": (VOLUMES % WHOLE_DISKS, 2),
}


def dataset(case):
    """Copies the records to the working directory, and reads them."""
    shutil.copytree(FOLDER / "records", ".", dirs_exist_ok=True)
    text, batch_size = CASES[case]
    Path("_config").write_text(text)
    if not case.startswith("train_input"):
        reader = config_util.read_input_reader("_config")
        return dataset_builder.build(reader, batch_size=batch_size)
    configs = config_util.get_configs_from_pipeline_file("_config")
    return inputs.train_input(*map(configs.get, ("train_config", "train_input_config", "model")))


def digest(element):
    """Each key's shape and checksum. Floats get a weighted sum, as processors round differently."""
    features, labels = ({}, element) if isinstance(element, dict) else element
    tensors = {**(features if isinstance(features, dict) else {"image": features}), **labels}
    digests = {}
    for key, tensor in sorted(tensors.items()):
        array = np.asarray(tensor)
        if array.dtype.kind == "f":
            value = float(
                np.nan_to_num(array.ravel(), nan=-1) @ np.sin(np.arange(array.size) + 1.0)
            )
        else:
            value = f"{zlib.crc32(repr(array.tolist()).encode()):08x}"
        digests[f"{key} {tensor.dtype.name}{list(array.shape)}"] = value
    return digests


def stored_digests(path):
    return json.loads(
        path.read_text(), parse_float=lambda text: pytest.approx(float(text), rel=1e-5, abs=1e-3)
    )


@pytest.mark.parametrize("case", CASES)
def test_a_seeded_stream_and_its_checkpoint_are_as_released(tmp_path, monkeypatch, case):
    monkeypatch.chdir(tmp_path)
    stored = stored_digests(FOLDER / f"{case}.json")
    assert len(stored) == BEFORE + AFTER
    iterator = iter(dataset(case))
    for expected in stored:
        assert digest(next(iterator)) == expected
    tf.train.Checkpoint(iterator=iterator).read(str(FOLDER / case)).assert_consumed()
    for expected in stored[BEFORE:]:
        assert digest(next(iterator)) == expected


def test_a_graph_checkpoint_resumes_with_the_mask_that_keeps_instances_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(CASES, "volumes", (VOLUMES % "", 2))
    iterator = iter(dataset("volumes"))
    tf.train.Checkpoint(iterator=iterator).read(str(FOLDER / "volumes")).assert_consumed()
    for expected in stored_digests(FOLDER / "volumes.json")[BEFORE:]:
        found = digest(next(iterator))
        assert found.keys() == expected.keys()
        assert all(found[key] == expected[key] for key in found if "skeleton_mask" not in key)


def store(case):
    iterator = iter(dataset(case))
    digests = list(map(digest, itertools.islice(iterator, BEFORE)))
    tf.train.Checkpoint(iterator=iterator).write(str(FOLDER / case))
    digests += map(digest, itertools.islice(iterator, AFTER))
    (FOLDER / f"{case}.json").write_text(json.dumps(digests) + "\n")


if __name__ == "__main__":
    for name in CASES:
        if not (FOLDER / f"{name}.json").exists():
            with tempfile.TemporaryDirectory() as scratch:
                os.chdir(scratch)
                store(name)
