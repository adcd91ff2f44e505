"""Kernel steps in tf.data: examples a second, and memory over a long run.

python -m benchmarks.bridge [--examples=20000]
"""

import tempfile
import time

import numpy as np
import tensorflow as tf
from absl import app, flags

from bakeline import kernels
from bakeline.builders import dataset_builder
from bakeline.data.core.kernel_step import KernelDevice
from bakeline.data.steps.volume.targets import BakeSkeleton
from bakeline.data.tf import callbacks
from bakeline.data.tf.bridge.kernel_group import KernelGroup
from bakeline.kernels.runtime import devices
from benchmarks import memory, peers, workloads
from tests import oracle, support

EXAMPLES = flags.DEFINE_integer("examples", 20_000, "Length of the memory run.")


def rate(dataset: tf.data.Dataset, check, seconds: float = 1.5) -> float:
    """Elements a second after a warm-up. The last one is checked."""
    iterator = iter(dataset)
    next(iterator)  # compiles
    warm = time.perf_counter() + seconds / 2  # the pools of buffers fill meanwhile
    while time.perf_counter() < warm:
        next(iterator)
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        last = next(iterator)
        count += 1
    check(last)
    return count / elapsed


def plain(dataset: tf.data.Dataset, bake) -> tf.data.Dataset:
    """What one would write without the bridge."""

    def step(example):
        return {"baked_skeleton": tf.numpy_function(bake, [example["instance_labels"]], tf.float32)}

    return dataset.map(step, num_parallel_calls=4).prefetch(2)


def idle(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """The floor of this machine: a callback that gets the step's tensors, and does nothing."""

    def step(example):
        inputs = [example[key] for key in ("instance_labels", "skeleton_points", "skeleton_ids")]
        (result,) = callbacks.eager_call(lambda labels, *_: [labels], inputs, [inputs[0].dtype])
        return {**example, "baked_skeleton": result}

    convert_nothing = tf.autograph.experimental.do_not_convert
    return dataset.map(convert_nothing(step), num_parallel_calls=3).prefetch(2)


def peer_rates(examples, skeletons, check) -> dict[str, float]:
    import cupy

    def ours(labels):
        baked = kernels.bake_skeleton(cupy.asarray(labels), skeletons, workloads.ANISOTROPY, False)
        return baked.get()

    rates = {"our kernel in a plain numpy_function": rate(plain(examples, ours), check)}
    if skoots := peers.load_skoots():
        import torch

        points = {label: torch.from_numpy(p).cuda() for label, p in skeletons.items()}

        def theirs(labels):
            masks = torch.tensor(labels, device="cuda")
            baked = skoots.bake_skeleton(masks, points, workloads.ANISOTROPY, average=False)
            return baked.float().cpu().numpy()

        theirs(next(iter(examples))["instance_labels"].numpy())  # compile on one thread
        rates["SKOOTS in a plain numpy_function"] = rate(plain(examples, theirs), lambda _: None)
    return rates


def main(_) -> None:
    labels, skeletons = workloads.volume("crop")

    def check(example) -> None:
        baked = example["baked_skeleton"].numpy()
        assert oracle.count_wrong_voxels(baked, labels, skeletons, workloads.ANISOTROPY) == 0

    with tempfile.TemporaryDirectory() as folder:
        for shard in range(8):
            support.write_records(
                f"{folder}/{shard}", [support.volume_record(labels, skeletons)] * 4
            )

        def from_records(steps: str) -> tf.data.Dataset:
            return dataset_builder.build(support.reader(f"{folder}/*", text=steps))

        bake = (
            "step { bake_skeleton { anisotropy: [1, 1, 3] smoothing: NONE channels_first: true } }"
        )
        examples = tf.data.Dataset.from_tensors(next(iter(from_records("shuffle: false")))).repeat()
        step = BakeSkeleton(workloads.ANISOTROPY, "NONE", channels_first=True)
        kernel_group = KernelGroup([(0, step)], KernelDevice())
        mapped = examples.map(kernel_group, num_parallel_calls=kernel_group.parallelism).prefetch(2)

        rates = {
            "Dataset.map through the bridge": np.median([rate(mapped, check) for _ in range(3)]),
            "a callback that does nothing": rate(idle(examples), lambda _: None),
            "the bridge, from TFRecords": rate(from_records(bake), check),
        }
        config = support.reader(f"{folder}/*", text=bake)
        for name, build in (
            ("to the host", dataset_builder.build),
            ("on the device, by BATCH", dataset_builder.build_on_device),
        ):
            batches = rate(
                build(config, 8),
                lambda b: check({"baked_skeleton": b["baked_skeleton"][7]}),
                seconds=3,
            )
            rates[f"in batches of 8, {name}"] = 8 * batches
        if devices.gpu_count():
            rates |= peer_rates(examples, skeletons, check)
        print(f"Baking `crop` (TensorFlow {tf.__version__}):")
        for name, value in rates.items():
            print(f"  {name:40}{value:8.0f} a second")

        print("examples  host MiB  GPU MiB")
        steps = bake + "step { skeleton_to_mask {} }"
        for count, example in enumerate(from_records(steps).take(EXAMPLES.value), 1):
            if count % max(EXAMPLES.value // 10, 1) == 0:
                print("{:8} {:9} {:8}".format(count, *memory.mebibytes()))
            if count == EXAMPLES.value:
                check(example)


if __name__ == "__main__":
    app.run(main)
