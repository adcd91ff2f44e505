"""What release 10fee47 stored still opens: states, iterator checkpoints, records and caches.

The files were written by running this module on that release. They are never replaced.
"""

import itertools
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import tensorflow as tf

import bakeline
from bakeline.builders import config_util, dataset_builder, inputs
from bakeline.data.engine import image_run
from tests.compatibility import test_streams
from tests.compatibility.test_streams import digest, stored_digests

FOLDER = Path(__file__).parents[1] / "fixtures/10fee47"
BEFORE, AFTER = 2, 3  # elements on either side of the checkpoint


def steps(text, field="step"):
    """One step for each line, or for each part between semicolons."""
    parts = (part.strip() for part in text.replace("\n", ";").split(";"))
    return " ".join(f"{field} {{ {p if '{' in p else p + ' {}'} }}" for p in parts if p) + " "


def pipeline(reader, augmentations, more=""):
    return f"""model {{ ssd {{ num_classes: 3 feature_extractor {{ type: "ssd_mobilenet_v2" }}
      image_resizer {{ fixed_shape_resizer {{ height: 12 width: 12 }} }} }} }}
    train_config {{ batch_size: 3 max_number_of_boxes: 8 {more}
      {steps(augmentations, "data_augmentation_options")} }}
    train_input_reader {{ {reader} }}"""


def records(name):
    return f'tf_record_input_reader {{ input_path: "{name}-*" }} seed: 3 kernel_device: CPU '


ON_BATCH = "engine: BATCH "
PHOTOS = records("photos")
MASKS = "load_instance_masks: true mask_type: PNG_MASKS "
SSD = "random_horizontal_flip; ssd_random_crop; random_adjust_contrast"
COLOURS = steps("random_adjust_brightness; random_adjust_hue")
VOLUME_CHAIN = steps("""random_crop_volume { shape: [8, 8, 4] instance_probability: 0.5 }
    random_affine_volume; random_elastic_volume; random_flip_volume; normalize_volume
    random_invert_volume { white: 0 }; random_brightness_volume; random_contrast_volume
    random_noise_volume; random_flip_volume; random_gamma_volume; random_blur_volume
    bake_skeleton { anisotropy: [1, 1, 2] }
    skeleton_to_mask { radius: 0 flank_radius: 0 keep_apart: false }""")
# The cache's key holds the absolute path, so this one is the same in every working directory.
STORED_VOLUME = """volume_input_reader { volume { voxel_size: [1, 1, 2]
    image: "/proc/self/cwd/image.npy" labels: "/proc/self/cwd/labels.npy" } }
    seed: 3 kernel_device: CPU index_dir: "cache" """ + steps("""
    random_crop_volume { shape: [8, 8, 4] instance_probability: 0.5 }
    random_quarter_turns_volume; random_flip_volume
    normalize_volume { percentiles: [1, 99] whole_volume: true }; random_noise_volume
    bake_skeleton { anisotropy_from_voxel_size: true }""")
MATTING = records("mattes") + steps("""random_horizontal_flip; random_vertical_flip
    filter_by_entropy { minimum: 1 }; estimate_foreground
    composite_background { input_path: "mattes-0" }; random_adjust_brightness""")
USERS = steps("""random_horizontal_flip; user_step { name: "tensors" }
    user_step { name: "arrays" }; random_adjust_brightness""")
USER_STEPS = {
    "tensors": lambda example, seed: {**example, "a": tf.random.stateless_uniform([], seed)},
    "arrays": bakeline.kernel_step(lambda a, seed: (a + seed % 7).astype(a.dtype), seeded=True),
}

CASES = {
    "ssd": pipeline(PHOTOS + ON_BATCH, SSD),
    "ssd_after_steps": pipeline(
        PHOTOS + ON_BATCH + MASKS + COLOURS, SSD, "retain_original_images: true"
    ),
    "ssd_after_steps_on_graph": pipeline(
        PHOTOS + "shuffle_mode: GLOBAL " + steps(SSD) + COLOURS, SSD
    ),
    "mosaic": PHOTOS
    + steps("""random_adjust_saturation; random_mosaic { height: 24 width: 24 }; random_mixup
        random_affine; random_adjust_brightness; random_horizontal_flip""")
    + "output { form: KERAS max_number_of_boxes: 100 }",
    "copy_paste": PHOTOS
    + MASKS
    + steps("letterbox { height: 24 width: 24 }; random_copy_paste; rand_augment; random_blur")
    + "output {}",
    "geometry": PHOTOS
    + ON_BATCH
    + "num_keypoints: 2 include_true_image_shape: true "
    + steps("""random_vertical_flip { keypoint_flip_permutation: [1, 0] }; random_image_scale
        random_pad_image; random_crop_image { min_object_covered: 0.5 }; random_distort_color
        random_crop_to_aspect_ratio; random_square_crop_by_scale; autoaugment_image
        random_scale_crop_and_pad_to_square { output_size: 16 scale_min: 0.8 }"""),
    "finite": PHOTOS + ON_BATCH + "num_epochs: 2 " + COLOURS,
    "identities": PHOTOS + ON_BATCH + 'identity_batches { feature: "pid" p: 1 k: 3 } ' + COLOURS,
    "user_steps": PHOTOS + USERS,
    "segmentation": test_streams.SEGMENTATION + ON_BATCH,
    "matting": MATTING + ON_BATCH,
    "matting_on_graph": MATTING + "shuffle_mode: GLOBAL",
    "volume_records": records("masked") + ON_BATCH + VOLUME_CHAIN,
    "stored_volume": STORED_VOLUME,
}


UPGRADES: dict[str, str] = {}  # the changelog's lines, besides that for the DCT


def copy_files():
    for folder in (test_streams.FOLDER, FOLDER):
        shutil.copytree(folder / "records", ".", dirs_exist_ok=True)
    for name in ("image.npy", "labels.npy"):  # The cache goes by their sizes and times.
        os.utime(name, ns=(0, 0))


def dataset(case, upgrade="", **options):
    text = CASES[case].replace("seed: 3", f"seed: 3 {upgrade}")
    Path("_config").write_text(text)
    if "train_config" in text:
        configs = config_util.get_configs_from_pipeline_file("_config")
        parts = map(configs.get, ("train_config", "train_input_config", "model"))
        return inputs.train_input(*parts, **options)
    if "user_step" in text:
        options["user_steps"] = USER_STEPS
    return dataset_builder.build(config_util.read_input_reader("_config"), batch_size=3, **options)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    copy_files()


def assert_gives(iterator, expected, *, but=()):
    """Keys may have been added since."""
    for wanted in expected:
        found = digest(next(iterator))
        keys = [key for key in wanted if not key.startswith(but)]
        assert {key: found.get(key) for key in keys} == {key: wanted[key] for key in keys}


@pytest.mark.parametrize("case", CASES)
def test_a_stream_its_checkpoint_and_its_state_are_as_released(case, monkeypatch):
    if case == "matting":  # The release ran the graph forms of its image steps, with their draws.
        monkeypatch.setattr(image_run, "runs_on_batches", lambda *_: False)
    stored, upgrade = stored_digests(FOLDER / f"{case}.json"), "dct_method: INTEGER_FAST "
    upgrade += UPGRADES.get(case, "")
    iterator = iter(dataset(case, upgrade))
    assert_gives(iterator, stored)
    tf.train.Checkpoint(iterator=iterator).read(str(FOLDER / case)).assert_consumed()
    assert_gives(iterator, stored[BEFORE:])
    if not case.endswith("on_graph"):
        state = json.loads((FOLDER / f"{case}.state").read_text())
        assert_gives(iter(dataset(case, upgrade, state=state)), stored[BEFORE:])


@pytest.mark.parametrize("case", ["ssd", "mosaic", "finite"])
def test_without_an_upgrade_line_only_the_pixels_change(case):
    iterator = iter(dataset(case))
    tf.train.Checkpoint(iterator=iterator).read(str(FOLDER / case)).assert_consumed()
    assert_gives(iterator, stored_digests(FOLDER / f"{case}.json")[BEFORE:], but="image ")


def test_without_its_upgrade_line_only_the_skeleton_mask_changes(monkeypatch):
    monkeypatch.setitem(
        CASES, case := "volume_records", CASES[case].replace("keep_apart: false", "")
    )
    iterator = iter(dataset(case))
    tf.train.Checkpoint(iterator=iterator).read(str(FOLDER / case)).assert_consumed()
    assert_gives(iterator, stored_digests(FOLDER / f"{case}.json")[BEFORE:], but="skeleton_mask ")


def test_a_state_opens_where_steps_have_gained_a_batch_form():
    expected = list(map(digest, itertools.islice(dataset("matting"), BEFORE, BEFORE + AFTER)))
    state = json.loads((FOLDER / "matting.state").read_text())
    assert_gives(iterator := iter(dataset("matting", state=state)), expected)
    tf.train.Checkpoint(iterator=iterator).read(str(FOLDER / "matting")).assert_consumed()
    assert_gives(iterator, expected)


def test_a_volume_cache_is_used_as_it_is():
    def entries():
        return {path.name: path.stat().st_ino for path in Path("cache").rglob("*.npz")}

    before = entries()
    next(iter(dataset("stored_volume")))
    assert len(before) == 2
    assert entries() == before


def store(case):
    copy_files()
    elements = dataset(case)
    iterator = iter(elements)
    digests = list(map(digest, itertools.islice(iterator, BEFORE)))
    tf.train.Checkpoint(iterator=iterator).write(str(FOLDER / case))
    if hasattr(elements, "state_dict"):
        (FOLDER / f"{case}.state").write_text(json.dumps(elements.state_dict()) + "\n")
    digests += map(digest, itertools.islice(iterator, AFTER))
    (FOLDER / f"{case}.json").write_text(json.dumps(digests) + "\n")
    if case == "stored_volume":
        shutil.copytree("cache", FOLDER / "records/cache")


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        if not (FOLDER / f"{name}.json").exists():
            with tempfile.TemporaryDirectory() as scratch:
                os.chdir(scratch)
                store(name)
