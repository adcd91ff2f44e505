"""A bake as a transform: in `Dataset.map`, and inside a training step.

python -m benchmarks.bridge
"""

import itertools
import time

import numpy as np
import tensorflow as tf
from absl import app

import bakeline
from bakeline import kernels
from bakeline.kernels.runtime import devices
from benchmarks import peers, workloads
from tests import oracle

BAKE = "step { bake_skeleton { anisotropy: [1, 1, 3] smoothing: NONE channels_first: true } }"
BATCH = 8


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


def calls_a_second(call, check) -> float:
    return rate((call() for _ in itertools.count()), check)


def by_hand(examples: tf.data.Dataset, bake) -> tf.data.Dataset:
    """What one would write without bakeline."""

    def step(example):
        return {"baked_skeleton": tf.numpy_function(bake, [example["instance_labels"]], tf.float32)}

    return in_parallel(examples, step)


def in_parallel(elements: tf.data.Dataset, step) -> tf.data.Dataset:
    return elements.map(step, num_parallel_calls=4).prefetch(2)


def link_rate(labels: np.ndarray) -> float:
    """Examples a second at which page-locked labels go up while their results come down."""
    import cupy
    import cupyx

    sizes = BATCH * labels.nbytes, BATCH * labels.size * 12
    up, down = (cupyx.empty_pinned(size, np.uint8) for size in sizes)
    inputs, results = (cupy.empty(size, np.uint8) for size in sizes)
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in sizes]

    def both():
        inputs.set(up, streams[0])
        results.get(streams[1], out=down)
        streams[0].synchronize()

    return BATCH * calls_a_second(both, lambda _: None)


def gpu_rates(examples, bake, labels, skeletons, check) -> dict[str, float]:
    import cupy

    def ours(labels):
        baked = kernels.bake_skeleton(cupy.asarray(labels), skeletons, workloads.ANISOTROPY, False)
        return baked.get()

    rates = {
        "the link allows": link_rate(labels),
        "our kernel in a numpy_function": rate(by_hand(examples, ours), check),
    }
    if skoots := peers.load_skoots():
        import torch

        points = {label: torch.from_numpy(p).cuda() for label, p in skeletons.items()}

        def theirs(labels):
            masks = torch.tensor(labels, device="cuda")
            baked = skoots.bake_skeleton(masks, points, workloads.ANISOTROPY, average=False)
            return baked.float().cpu().numpy()

        theirs(labels)  # compiles on one thread
        rates["SKOOTS in a numpy_function"] = rate(by_hand(examples, theirs), lambda _: None)

    batch = next(iter(examples.batch(BATCH)))
    with tf.device("GPU:0"):  # TensorFlow keeps int32 on the host.
        batch["instance_labels"] = tf.cast(batch["instance_labels"], tf.uint32)
        batch = tf.nest.map_structure(tf.identity, batch)
    step, stack = tf.function(bake), cupy.asarray(batch["instance_labels"].numpy())

    def kernel():
        baked = kernels.bake_skeleton(stack, [skeletons] * BATCH, workloads.ANISOTROPY, False)
        cupy.cuda.get_current_stream().synchronize()
        return baked

    return rates | {
        "inside a tf.function": BATCH * calls_a_second(lambda: step(batch), check),
        "kernels.bake_skeleton, on the GPU": BATCH
        * calls_a_second(kernel, lambda baked: check({"baked_skeleton": baked.get()})),
    }


def main(_) -> None:
    labels, skeletons = workloads.volume("crop")
    example = {
        "instance_labels": labels,
        "skeleton_points": np.concatenate(list(skeletons.values()), dtype=np.float32),
        "skeleton_ids": np.repeat(list(skeletons), list(map(len, skeletons.values()))),
    }

    wanted = kernels.bake_skeleton(labels, skeletons, workloads.ANISOTROPY, False)
    assert oracle.count_wrong_voxels(wanted, labels, skeletons, workloads.ANISOTROPY) == 0

    def check(element) -> None:
        baked = np.asarray(element["baked_skeleton"])
        assert np.array_equal(baked[-1] if baked.ndim == 5 else baked, wanted)

    def kernel():
        baked = kernels.bake_skeleton(labels, skeletons, workloads.ANISOTROPY, False)
        return {"baked_skeleton": baked}

    examples, bake = tf.data.Dataset.from_tensors(example).repeat(), bakeline.transform(BAKE)
    batches, on_cpu = examples.batch(BATCH), bakeline.transform(f"{BAKE} kernel_device: CPU")
    rates = {
        "map, on the CPU": rate(examples.map(on_cpu), check),
        "kernels.bake_skeleton, on the CPU": calls_a_second(kernel, check),
    }
    if devices.gpu_count():
        rates |= {
            "map, one call at a time": rate(examples.map(bake), check),
            f"batch({BATCH}), one call at a time": BATCH * rate(batches.map(bake), check),
            "map": rate(in_parallel(examples, bake), check),
            f"batch({BATCH}), then map": BATCH * rate(in_parallel(batches, bake), check),
            **gpu_rates(examples, bake, labels, skeletons, check),
        }
    print(f"Baking `crop` (TensorFlow {tf.__version__}):")
    for name, value in rates.items():
        print(f"  {name:40}{value:8.0f} a second")


if __name__ == "__main__":
    app.run(main)
