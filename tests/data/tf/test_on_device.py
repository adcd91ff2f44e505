"""build_on_device gives the batches of build, where the kernels left them."""

import numpy as np
import pytest
import tensorflow as tf

import bakeline
from bakeline.builders import dataset_builder
from bakeline.errors import DataError
from tests.data.tf.test_bridge import STEPS, VOLUMES
from tests.support import KERNEL_DEVICES, reader, volume_record, write_records


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    records = [volume_record(*volume, name=str(n)) for n, volume in enumerate(VOLUMES)]
    return write_records(tmp_path_factory.mktemp("resident") / "a", records)


@bakeline.kernel_step(outputs={"far": tf.bool})
def far(skeleton_distance):
    return skeleton_distance > 2


ON_HOST_AND_PLACE = {
    "array": lambda a: (a, "cpu") if isinstance(a, np.ndarray) else (a.get(), "gpu"),
    "tensorflow": lambda a: (a.numpy(), "gpu" if "GPU" in a.backing_device else "cpu"),
    "torch": lambda a: (a.cpu().numpy(), "gpu" if a.is_cuda else "cpu"),
    "jax": lambda a: (np.asarray(a), next(iter(a.devices())).platform),
}


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize("framework", ON_HOST_AND_PLACE)
def test_batches_equal_those_delivered_to_the_host(path, framework, device, engine):
    if framework in ("torch", "jax"):
        pytest.importorskip(framework)
    text = f"seed: 1 num_epochs: 5 drop_remainder: false kernel_device: {device} {STEPS} {engine}"
    config = reader(path, text=text)
    batches = list(dataset_builder.build_on_device(config, 4, far, framework=framework))
    expected = list(dataset_builder.build(config, 4, far).as_numpy_iterator())
    assert len(batches) == 8
    for batch, wanted in zip(batches, expected, strict=True):
        assert batch.keys() == wanted.keys()
        assert batch.pop("name").tolist() == wanted["name"].tolist()
        assert ON_HOST_AND_PLACE[framework](batch["baked_skeleton"])[1] == device.lower()
        for key, value in batch.items():
            np.testing.assert_array_equal(ON_HOST_AND_PLACE[framework](value)[0], wanted[key])


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_int32_labels_of_one_shape_stay_on_the_host_for_tensorflow(tmp_path, device, engine):
    labels, skeletons = VOLUMES[0]
    path = write_records(tmp_path / "a", [volume_record(labels.astype(np.int32), skeletons)])
    steps = f"step {{ random_flip_volume {{}} }} {STEPS}"
    config = reader(path, text=f"seed: 1 num_epochs: 4 kernel_device: {device} {steps} {engine}")
    [batch] = dataset_builder.build_on_device(config, 4, framework="tensorflow")
    [wanted] = dataset_builder.build(config, 4)
    assert "CPU" in batch["instance_labels"].backing_device
    for key in ("instance_labels", "baked_skeleton", "image"):
        np.testing.assert_array_equal(batch[key], wanted[key])


def test_a_short_last_batch_that_is_dropped_is_reported(path, caplog, engine):
    engine += "drop_remainder: true "
    assert (
        len(list(dataset_builder.build_on_device(reader(path, text=engine + "num_epochs: 1"), 4)))
        == 1
    )
    assert "2 example(s) dropped" in caplog.text
    error = DataError if "BATCH" in engine else tf.errors.InvalidArgumentError
    with pytest.raises(error, match="strict"):
        list(
            dataset_builder.build_on_device(
                reader(path, text=engine + "num_epochs: 1 strict: true"), 4
            )
        )
