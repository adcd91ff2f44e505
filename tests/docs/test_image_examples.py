"""Runs the matting and entropy examples as a user would."""

import re

import numpy as np
import pytest
from PIL import Image

from bakeline.builders import config_util, dataset_builder
from bakeline.scripts.main import main
from tests.support import ROOT, run_python

pytestmark = pytest.mark.usefixtures("in_a_folder")


def build(name, **options):
    reader = config_util.read_input_reader(str(ROOT / "examples" / name))
    return dataset_builder.build(reader, **options)


def test_the_matting_config_gives_batches_whose_alpha_fits():
    subject = np.zeros((40, 60, 4), np.uint8)
    subject[5:30, 10:40] = 255
    Image.fromarray(subject).save("subject.png")
    np.save("blue.npy", np.uint8([[[0, 0, 255]]]))
    main(["convert", "--format=matting", "--images=subject.png", "--output=subjects.tfrecord"])
    main(["convert", "--format=tensor", "--images=blue.npy", "--output=backgrounds.tfrecord"])
    batch = next(build("matting.config", batch_size=3).as_numpy_iterator())
    assert batch["image"].shape == (3, 320, 320, 3)
    np.testing.assert_allclose(batch["image"][..., :1], 255 * batch["alpha"], atol=4)
    assert batch["image"][..., 2].min() > 250


def test_the_entropy_config_keeps_the_sharp_image():
    for name, image in {"blank": 0, "sharp": np.eye(128), "flat": 1}.items():
        np.save(f"{name}.npy", np.full((128, 128), image, np.complex64))
    main(["convert", "--format=tensor", "--images=*.npy", "--output=radar.tfrecord"])
    assert [example["name"] for example in build("entropy.config")] == [b"sharp.npy"]


def test_the_radar_image_comes_into_focus(tmp_path):
    run = "import runpy; runpy.run_path('examples/focus_radar.py', run_name='__main__')"
    result = run_python(run, f"--picture={tmp_path / 'focus.png'}")
    assert result.returncode == 0, result.stderr
    true, blurred, focused = map(float, re.findall(r"entropy ([\d.]+)", result.stdout))
    assert blurred > true + 0.3
    assert focused < true + 0.01
    assert (tmp_path / "focus.png").exists()
