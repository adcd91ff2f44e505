"""Trains a small 3D network to point each voxel at its skeleton, as SKOOTS does.

python examples/train_volumes.py --steps=200
python examples/train_volumes.py --config=ovule.config --set=seed=3

A config needs the steps bake_skeleton and skeleton_to_mask, and a crop if its volumes are large.
Without one, toy volumes are made up.
"""

import tempfile
from pathlib import Path

import keras
import tensorflow as tf
import toy_data
from absl import app, flags

import bakeline
from bakeline.builders import dataset_builder

bakeline.define_flags(config=Path(__file__).with_name("rods.config"), batch_size=2)
_STEPS = flags.DEFINE_integer("steps", 200, "Batches to train on.", lower_bound=1)


def to_targets(example: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tuple[tf.Tensor, tf.Tensor]]:
    """Returns the image, and as targets the offsets to the skeleton and the skeleton's mask."""
    baked = example["baked_skeleton"]  # Positions, which a convolution cannot know. Offsets it can.
    axes = [tf.range(tf.shape(baked)[axis], dtype=tf.float32) for axis in range(3)]
    offsets = baked - tf.stack(tf.meshgrid(*axes, indexing="ij"), axis=-1)
    inside = tf.cast(example["instance_labels"] > 0, tf.float32)[..., None]
    return tf.cast(example["image"], tf.float32), (offsets * inside, example["skeleton_mask"])


def build_model(channels: int) -> keras.Model:
    hidden = image = keras.Input((None, None, None, channels))
    for _ in range(3):
        hidden = keras.layers.Conv3D(8, 3, padding="same", activation="relu")(hidden)
    offsets = keras.layers.Conv3D(3, 1)(hidden)
    mask = keras.layers.Conv3D(1, 1, activation="sigmoid")(hidden)
    model = keras.Model(image, (offsets, mask))
    model.compile(keras.optimizers.Adam(0.01), loss=("mse", "binary_crossentropy"))
    return model


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        reader, batch_size = bakeline.config_from_flags(), flags.FLAGS.batch_size
        if not reader.WhichOneof("input_reader"):
            reader.tf_record_input_reader.input_path.append(toy_data.write_volumes(folder))
        reader.num_epochs = 0  # Endless: --steps ends the training.
        dataset = dataset_builder.build(reader, batch_size, to_targets)

        reader.seed += 1  # Other crops of the same volumes.
        evaluation = dataset_builder.build(reader, batch_size, to_targets)
        model = build_model(next(iter(dataset))[0].shape[-1])
        before = model.evaluate(evaluation, steps=8, verbose=0, return_dict=True)
        model.fit(dataset, steps_per_epoch=_STEPS.value, shuffle=False, verbose=2)
        after = model.evaluate(evaluation, steps=8, verbose=0, return_dict=True)
    print(f"Evaluation loss: {before['loss']:.3f} before training, {after['loss']:.3f} after.")


if __name__ == "__main__":
    app.run(main)
