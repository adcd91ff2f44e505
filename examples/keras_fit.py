"""Trains and evaluates a tiny detector with Keras 3.

python examples/keras_fit.py --steps=200
"""

import tempfile
from pathlib import Path

import keras
import tensorflow as tf
import toy_data
from absl import app, flags

import bakeline
from bakeline.builders import config_util, inputs

_STEPS = flags.DEFINE_integer("steps", 200, "Batches to train on.")
bakeline.define_flags(config=Path(__file__).with_name("boxes.config"))
flags.DEFINE_alias("pipeline_config_path", "config")


def build_model(image_shape: tf.TensorShape, num_classes: int) -> keras.Model:
    """Predicts the first box of each image, and its class."""
    hidden = image = keras.Input(image_shape)
    for filters in (8, 16):
        hidden = keras.layers.Conv2D(filters, 3, strides=2, activation="relu")(hidden)
    hidden = keras.layers.Flatten()(hidden)
    box = keras.layers.Dense(4, activation="sigmoid")(hidden)
    classes = keras.layers.Dense(num_classes, activation="softmax")(hidden)
    model = keras.Model(image, (box, classes))
    model.compile(keras.optimizers.Adam(0.003), loss=("mae", "categorical_crossentropy"))
    return model


def first_box(
    features: dict[str, tf.Tensor], labels: dict[str, tf.Tensor]
) -> tuple[tf.Tensor, tuple[tf.Tensor, tf.Tensor]]:
    targets = labels["groundtruth_boxes"][:, 0], labels["groundtruth_classes"][:, 0]
    return features["image"], targets


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        configs = toy_data.fill_in(bakeline.config_from_flags(), folder)
        train = inputs.train_input(
            configs["train_config"], configs["train_input_config"], configs["model"]
        ).map(first_box)
        evaluation = inputs.eval_input(
            configs["eval_config"], configs["eval_input_config"], configs["model"]
        ).map(first_box)

        num_classes = config_util.get_number_of_classes(configs["model"])
        model = build_model(train.element_spec[0].shape[1:], num_classes)
        before = model.evaluate(evaluation, steps=4, verbose=0, return_dict=True)["loss"]
        model.fit(train, steps_per_epoch=_STEPS.value, shuffle=False, verbose=2)
        after = model.evaluate(evaluation, steps=4, verbose=0, return_dict=True)["loss"]
    print(f"Evaluation loss: {before:.3f} before training, {after:.3f} after.")


if __name__ == "__main__":
    app.run(main)
