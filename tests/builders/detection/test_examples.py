"""Runs the files in examples/ as a user would."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import bakeline
from bakeline.builders import dataset_builder
from tests.support import ROOT, reader, write_numbered

HAS_ESTIMATOR = hasattr(tf, "estimator")


def losses_of(name):
    result = subprocess.run(
        [sys.executable, ROOT / "examples" / name, "--steps=100"],
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    before, after = re.search(r"([\d.]+) before training, ([\d.]+) after", result.stdout).groups()
    return float(before), float(after)


@pytest.mark.skipif(not HAS_ESTIMATOR, reason="TensorFlow 2.15 is the last with Estimator")
def test_an_estimator_learns():
    before, after = losses_of("estimator.py")
    assert after < before / 2


@pytest.mark.skipif(HAS_ESTIMATOR, reason="Keras 3 comes with TensorFlow 2.16 and later")
def test_keras_learns():
    before, after = losses_of("keras_fit.py")
    assert after < before / 2


@pytest.mark.skipif(not HAS_ESTIMATOR, reason="TensorFlow 2.15 is the last with Estimator")
def test_an_estimator_continues_its_input_and_its_transform(tmp_path, engine):
    config = reader(write_numbered(tmp_path, [12]), text=f"seed: 1 {engine}")
    noise, seen = bakeline.transform("step { random_noise_volume {} }"), []

    def input_fn():
        return dataset_builder.build(config, 2).apply(noise.seeded(3))

    def model_fn(features, mode):
        hook = tf.estimator.LoggingTensorHook(
            {"image": features["image"]}, 1, formatter=lambda values: seen.append(values["image"])
        )
        step = tf.compat.v1.train.get_global_step().assign_add(1)
        return tf.estimator.EstimatorSpec(mode, None, tf.zeros([]), step, training_hooks=[hook])

    for folder, steps in (("a", 4), ("a", 4), ("b", 8)):
        estimator = tf.estimator.Estimator(model_fn, str(tmp_path / folder))
        hook = tf.data.experimental.CheckpointInputPipelineHook(estimator)
        estimator.train(input_fn, steps=steps, hooks=[hook])
    np.testing.assert_array_equal(seen[:8], seen[8:])
    assert len({image.tobytes() for image in seen}) == 8
