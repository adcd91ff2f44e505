"""Runs the examples that no feature's tests do, and sees that none is left out."""

import os
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from absl import app, flags
from absl.testing import flagsaver
from skimage.segmentation import find_boundaries

from bakeline.builders import dataset_builder
from bakeline.data import prediction
from tests import support
from tests.data.volumes import scenes
from tests.support import KERNEL_DEVICES, ROOT

EXAMPLES = ROOT / "examples"

# The test that runs each file, or the example that loads it.
RUN_BY = {
    "boxes.config": "examples/keras_fit.py",
    "classify.py": "tests/docs/test_examples.py",
    "cohort.config": "examples/segment_cohort.py",
    "detector.config": "tests/docs/test_examples.py",
    "entropy.config": "tests/docs/test_image_examples.py",
    "estimator.py": "tests/builders/detection/test_examples.py",
    "focus_radar.py": "tests/docs/test_image_examples.py",
    "keras_fit.py": "tests/builders/detection/test_examples.py",
    "matting.config": "tests/docs/test_image_examples.py",
    "own_dataset.py": "tests/docs/test_examples.py",
    "own_step.py": "tests/docs/test_examples.py",
    "people.py": "tests/data/people/test_frameworks.py",
    "retinanet_keras.py": "tests/docs/test_examples.py",
    "retinanet_torch.py": "tests/docs/test_examples.py",
    "rods.config": "examples/train_volumes.py",
    "segment_cohort.py": "tests/docs/test_examples.py",
    "segment_volume.config": "tests/docs/test_examples.py",
    "segment_volume.py": "tests/docs/test_examples.py",
    "segmentation.py": "tests/builders/segmentation/test_convert.py",
    "skoots.config": "tests/data/steps/volume/test_pipeline.py",
    "toy_data.py": "examples/train_volumes.py",
    "train_ranks.py": "tests/docs/test_examples.py",
    "train_volumes.py": "tests/docs/test_examples.py",
}


@pytest.fixture
def run_example(monkeypatch):
    """Runs a script in this process, and returns its globals. Its flags are then forgotten."""
    monkeypatch.syspath_prepend(EXAMPLES)
    # The real one exits, and takes over the process's logging.
    monkeypatch.setattr(app, "run", lambda main: main(flags.FLAGS(sys.argv)))

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        with flagsaver.flagsaver():
            return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run


def test_every_example_is_run():
    assert set(RUN_BY) == {path.name for path in EXAMPLES.iterdir() if path.is_file()}
    for name, runner in RUN_BY.items():
        mention = f"import {name[:-3]}\n" if name == "toy_data.py" else name
        assert mention in (ROOT / runner).read_text("utf-8"), f"{runner} does not run {name}."


@pytest.mark.skipif(hasattr(tf, "estimator"), reason="Keras 3 comes with TensorFlow 2.16 and later")
def test_the_3d_network_learns(run_example, capsys):
    import keras

    keras.utils.set_random_seed(0)
    try:
        run_example("train_volumes.py", "--steps=30", "--batch_size=1")
    finally:
        tf.random.set_seed(None)  # It would seed the unseeded readers of later tests.
    losses = re.search(r"([\d.]+) before training, ([\d.]+) after", capsys.readouterr().out)
    before, after = map(float, losses.groups())
    assert after < 0.7 * before


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_the_own_step_marks_the_borders_that_scikit_image_finds(
    run_example, device, tmp_path, capsys
):
    step = run_example("own_step.py", f"--device={device}")["mark_borders"]
    marked, labelled = re.match(r"(\d+) of (\d+) labelled", capsys.readouterr().out).groups()
    assert 0 < int(marked) < int(labelled)

    blocks = np.random.default_rng(0).integers(0, 3, (4, 3, 2), np.uint16)
    labels = np.kron(blocks, np.ones((3, 4, 5), np.uint16))
    record = support.volume_record(labels, {1: [[0, 0, 0]], 2: [[0, 0, 0]]})
    path = support.write_records(tmp_path / "a.tfrecord", [record])
    reader = support.reader(path, text=f"num_epochs: 1 kernel_device: {device}")
    (example,) = dataset_builder.build(reader, transform_input_data_fn=step)
    np.testing.assert_array_equal(example["border"], find_boundaries(labels, mode="inner"))


def test_a_volume_is_segmented_from_end_to_end(run_example, tmp_path, capsys):
    pytest.importorskip("torch")
    scenes.saved(tmp_path, image=(scenes.rods() > 0).astype(np.uint8), labels=scenes.rods())
    paths = [f"--{name}={tmp_path}/{name}.npy" for name in ("image", "labels")]
    sizes = ["--steps=12", "--batch_size=1", "--width=2"]
    run_example("segment_volume.py", *paths, *sizes, f"--output_dir={tmp_path}")
    printed = capsys.readouterr().out
    first, *_, last = map(float, re.findall(r"loss ([\d.]+)", printed))
    assert last < first and "with an F1 of" in printed
    assert prediction.open_volume(tmp_path / "instances.h5").shape == (20, 36, 12, 1)


def test_a_cohort_is_learnt_and_segmented_on_its_own_grids(run_example, capsys, tmp_path):
    pytest.importorskip("torch")
    run_example("segment_cohort.py", "--steps=40", f"--output_dir={tmp_path}")
    scores = list(map(float, re.findall(r"Dice of (\d\.\d+)", capsys.readouterr().out)))
    assert len(scores) == len(list(tmp_path.iterdir())) > 0 and min(scores) > 0.8


@pytest.mark.parametrize(
    ("script", "library"),
    [("retinanet_keras.py", "keras_hub"), ("retinanet_torch.py", "torchvision")],
)
def test_a_detector_learns_from_the_batches_as_they_are(run_example, capsys, script, library):
    pytest.importorskip(library)
    run_example(script, "--steps=25")
    first, *_, last = map(float, capsys.readouterr().out.split("Loss:")[1].split())
    assert last < first


def test_a_classifier_learns_from_the_recipe(run_example, capsys):
    pytest.importorskip("torch")
    run_example("classify.py", "--epochs=6")
    assert float(capsys.readouterr().out.split("Accuracy:")[1]) > 0.8


def test_a_network_learns_from_a_transformed_dataset(run_example, capsys):
    try:
        run_example("own_dataset.py", "--steps=60")
    finally:
        tf.random.set_seed(None)
    first, *_, last = map(float, capsys.readouterr().out.split("Loss:")[1].split())
    assert last < 0.7 * first


def test_two_ranks_learn_under_torchrun():
    pytest.importorskip("torch")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2"]
    local = ["--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1"]
    result = subprocess.run(
        [*launch, *local, EXAMPLES / "train_ranks.py"],
        env=os.environ | {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    right, counts = zip(*re.findall(r"(\d+) of (\d+) right", result.stdout), strict=True)
    assert counts == ("256",) * 5 and int(right[-1]) > 240
