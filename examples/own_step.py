"""A kernel step of your own, which marks the borders of instances.

    python examples/own_step.py --device=GPU

The one function gets CuPy arrays on the GPU, and NumPy arrays on the CPU.
"""

import tempfile
from typing import Any

import numpy as np
import tensorflow as tf
import toy_data
from absl import app, flags

import bakeline
from bakeline.builders import dataset_builder
from bakeline.protos.input_reader_pb2 import InputReader

_DEVICE = flags.DEFINE_enum("device", "AUTO", ["AUTO", "GPU", "CPU"], "Where the step runs.")


@bakeline.kernel_step(outputs={"border": tf.bool})
def mark_borders(instance_labels: Any) -> Any:
    """Returns bool [X, Y, Z]: the labelled voxels that share a face with another label, or 0."""
    differs = np.zeros_like(instance_labels, dtype=bool)  # NumPy hands a CuPy argument to CuPy.
    for axis in range(3):
        labels, marks = instance_labels.swapaxes(0, axis), differs.swapaxes(0, axis)
        changes = labels[1:] != labels[:-1]
        marks[1:] |= changes
        marks[:-1] |= changes
    return differs & (instance_labels != 0)


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        reader = InputReader(engine="BATCH", kernel_device=_DEVICE.value, num_epochs=1, seed=0)
        reader.tf_record_input_reader.input_path.append(toy_data.write_volumes(folder))
        reader.step.add(random_flip_volume={})  # It and mark_borders share one trip to the GPU.
        dataset = dataset_builder.build(reader, transform_input_data_fn=mark_borders)
        examples = list(dataset.as_numpy_iterator())

    marked = sum(example["border"].sum() for example in examples)
    labelled = sum(np.count_nonzero(example["instance_labels"]) for example in examples)
    print(f"{marked} of {labelled} labelled voxels in {len(examples)} volumes are on a border.")


if __name__ == "__main__":
    app.run(main)
