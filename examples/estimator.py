"""Trains and evaluates a tiny detector with tf.estimator, which needs TensorFlow 2.15.

python examples/estimator.py --steps=200
"""

import tempfile
from pathlib import Path

import tensorflow as tf
import toy_data
from absl import app, flags

import bakeline
from bakeline.builders import config_util, inputs

_STEPS = flags.DEFINE_integer("steps", 200, "Batches to train on.")
bakeline.define_flags(config=Path(__file__).with_name("boxes.config"))
flags.DEFINE_alias("pipeline_config_path", "config")


def model_fn(
    features: dict[str, tf.Tensor], labels: dict[str, tf.Tensor], mode: str, params: dict[str, int]
) -> "tf.estimator.EstimatorSpec":
    """Predicts the first box of each image, and its class."""
    hidden = features["image"]
    for filters in (8, 16):
        hidden = tf.keras.layers.Conv2D(filters, 3, strides=2, activation="relu")(hidden)
    hidden = tf.keras.layers.Flatten()(hidden)
    box = tf.keras.layers.Dense(4, activation="sigmoid")(hidden)
    logits = tf.keras.layers.Dense(params["num_classes"])(hidden)

    losses = tf.compat.v1.losses
    loss = losses.absolute_difference(labels["groundtruth_boxes"][:, 0], box)
    loss += losses.softmax_cross_entropy(labels["groundtruth_classes"][:, 0], logits)
    step = tf.compat.v1.train.get_global_step()
    train_op = tf.compat.v1.train.AdamOptimizer(0.003).minimize(loss, step)
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        configs = toy_data.fill_in(bakeline.config_from_flags(), folder)
        model = configs["model"]
        train_input_fn = inputs.create_train_input_fn(
            configs["train_config"], configs["train_input_config"], model
        )
        eval_input_fn = inputs.create_eval_input_fn(
            configs["eval_config"], configs["eval_input_config"], model
        )

        params = {"num_classes": config_util.get_number_of_classes(model)}
        estimator = tf.estimator.Estimator(model_fn, model_dir=folder, params=params)
        before = estimator.evaluate(eval_input_fn, steps=4)["loss"]
        estimator.train(train_input_fn, steps=_STEPS.value)
        after = estimator.evaluate(eval_input_fn, steps=4)["loss"]
    print(f"Evaluation loss: {before:.3f} before training, {after:.3f} after.")


if __name__ == "__main__":
    app.run(main)
