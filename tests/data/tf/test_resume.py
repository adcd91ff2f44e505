"""The same stream on every run, and after a crash."""

import signal
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from bakeline.builders import config_util, dataset_builder
from benchmarks import workloads
from tests.data.tf import trainer
from tests.support import ROOT, reader, volume_record, write_records

VOLUME_STEPS = "step { bake_skeleton {} } step { skeleton_to_mask { radius: 2 } }"


def volumes(folder):
    for part in range(2):
        tubes = [workloads.tubes((12, 10, 4), 2, 3, 9, 3.0, 5 * part + n) for n in range(5)]
        write_records(folder / f"part-{part}", [volume_record(*volume) for volume in tubes])
    return [folder / "part-0", folder / "part-1"]


def photos(folder):
    def record(number):
        pixels = np.random.default_rng(number).integers(255, size=(12, 14, 3), dtype=np.uint8)
        example = tf.train.Example()
        features = example.features.feature
        features["image/encoded"].bytes_list.value.append(tf.io.encode_png(pixels).numpy())
        for name, value in {"ymin": 0.2, "xmin": 0.1, "ymax": 0.7, "xmax": 0.8}.items():
            features[f"image/object/bbox/{name}"].float_list.value.append(value)
        features["image/object/class/label"].int64_list.value.append(1)
        return example.SerializeToString()

    return [write_records(folder / f"p{n}", map(record, range(n, 6, 2))) for n in range(2)]


CASES = {
    "buffer": (
        volumes,
        f"shuffle_buffer_size: 6 sample_from_datasets_weights: [2, 1] {VOLUME_STEPS}",
    ),
    "global": (volumes, f"shuffle_mode: GLOBAL {VOLUME_STEPS}"),
    "augmented": (
        photos,
        "shuffle_buffer_size: 4 step { ssd_random_crop {} } step { random_adjust_hue {} }",
    ),
    "batch": (volumes, f"engine: BATCH sample_from_datasets_weights: [2, 1] {VOLUME_STEPS}"),
    "batch augmented": (
        photos,
        "engine: BATCH step { ssd_random_crop {} } step { random_adjust_hue {} }",
    ),
}


@pytest.fixture(scope="module")
def killed_run(tmp_path_factory):
    """One process reads every case and is killed. Gives each one's config file and digests."""
    paths = {}
    for case, (write, text) in CASES.items():
        folder = tmp_path_factory.mktemp("case")
        paths[case] = folder / "config"
        paths[case].write_text(str(reader(*write(folder), text=f"seed: 11 {text}")))
    command = [sys.executable, "-m", trainer.__name__, "killed", *paths.values()]
    killed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=180)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    lines = killed.stdout.splitlines()
    return {case: (paths[case], line.split()) for case, line in zip(CASES, lines, strict=True)}


@pytest.mark.parametrize("case", CASES)
def test_a_killed_run_resumes_exactly(killed_run, case):
    path, before_the_kill = killed_run[case]
    config = config_util.read_input_reader(path)
    dataset = dataset_builder.build(config, batch_size=2)

    def digests(iterator, count):
        return [trainer.digest(next(iterator)) for _ in range(count)]

    iterator = iter(dataset)
    tf.train.Checkpoint(iterator=iterator).read(f"{path}.saved").assert_consumed()
    rest = digests(iterator, trainer.STEPS - trainer.SAVED_AT)

    whole = digests(iter(dataset), trainer.STEPS)
    assert before_the_kill == whole[: trainer.KILLED_AT]
    assert len(set(whole)) > 10  # epochs differ
    assert rest == whole[trainer.SAVED_AT :]
    if case.startswith(("global", "batch")):
        restarted = dataset_builder.build(config, batch_size=2, start_step=trainer.SAVED_AT)
        assert digests(iter(restarted), len(rest)) == rest


def test_a_checkpoint_carries_a_drawn_seed(tmp_path, engine):
    config = reader(*photos(tmp_path), text=CASES["augmented"][1] + engine)
    first, second = (iter(dataset_builder.build(config)) for _ in range(2))
    next(first)
    tf.train.Checkpoint(iterator=first).write(str(tmp_path / "saved"))
    tf.train.Checkpoint(iterator=second).read(str(tmp_path / "saved"))
    for _ in range(20):
        assert trainer.digest(next(first)) == trainer.digest(next(second))
