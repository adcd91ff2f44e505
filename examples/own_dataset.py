"""Augments and bakes in a tf.data pipeline of your own, and trains on it with Keras.

python examples/own_dataset.py --steps=200
"""

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags

import bakeline
from bakeline import kernels

_STEPS = flags.DEFINE_integer("steps", 200, "Batches to train on.", lower_bound=5)

STEPS = """
step { random_crop_volume { shape: [16, 16, 8] instance_probability: 1 } }
step { random_flip_volume {} }
step { random_noise_volume {} }
step { bake_skeleton { return_offsets: true } }
step { foreground_mask {} }
output { x: "image" y: "skeleton_offsets" sample_weight: "foreground_mask" }
"""


def rods() -> dict[str, np.ndarray]:
    """Four rods along Z, under names of our own."""
    labels = np.zeros((32, 32, 8), np.int32)
    for number, (x, y) in enumerate([(3, 4), (5, 20), (20, 6), (22, 22)], start=1):
        labels[x : x + 5, y : y + 5] = number
    skeletons = kernels.skeletonize(labels)
    return {
        "scan": np.float32(labels > 0)[..., None],
        "cells": labels,
        "skeleton_points": np.concatenate(list(skeletons.values())),
        "skeleton_ids": np.repeat(list(skeletons), [len(each) for each in skeletons.values()]),
    }


def main(_: list[str]) -> None:
    keras.utils.set_random_seed(0)
    prepare = bakeline.transform(STEPS, keys={"scan": "image", "cells": "instance_labels"})
    dataset = tf.data.Dataset.from_tensors(rods()).repeat().batch(4).apply(prepare.seeded(7))

    conv = keras.layers.Conv3D
    model = keras.Sequential([conv(16, (7, 7, 1), padding="same", activation="relu"), conv(3, 1)])
    model.compile(keras.optimizers.Adam(0.003), "mse")
    history = model.fit(
        dataset, epochs=5, steps_per_epoch=_STEPS.value // 5, shuffle=False, verbose=0
    )
    print("Loss:", *(f"{loss:.3f}" for loss in history.history["loss"]))


if __name__ == "__main__":
    app.run(main)
