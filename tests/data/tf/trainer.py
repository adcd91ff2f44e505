"""A stand-in for a training program, which the tests run in processes of its own.

python -m tests.data.tf.trainer ROLE CONFIG...
"""

import hashlib
import json
import os
import signal
import sys

import tensorflow as tf

from bakeline.builders import config_util, dataset_builder

STEPS, SAVED_AT, KILLED_AT = 14, 5, 8


def digest(batch):
    parts = [tf.io.serialize_tensor(batch[key]).numpy() for key in sorted(batch)]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]


def until_killed(paths):
    """Runs on one thread. For each config, saves a checkpoint and prints a line of digests."""
    tf.config.threading.set_inter_op_parallelism_threads(1)
    tf.config.threading.set_intra_op_parallelism_threads(1)
    os.cpu_count = lambda: 1
    iterators = {
        path: iter(dataset_builder.build(config_util.read_input_reader(path), batch_size=2))
        for path in paths
    }
    for path, iterator in iterators.items():
        for step in range(KILLED_AT):
            if step == SAVED_AT:
                tf.train.Checkpoint(iterator=iterator).write(f"{path}.saved")
            print(digest(next(iterator)), end=" ")
        print(flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


def distributed(strategy, path):
    """Prints what each local replica saw, and leaves an iterator prefetching at exit."""
    config = config_util.read_input_reader(path)
    dataset = strategy.distribute_datasets_from_function(
        lambda context: dataset_builder.build(config, 4, input_context=context)
    )
    seen = [
        [int(name) for name in part.numpy()]
        for batch in dataset
        for part in strategy.experimental_local_results(batch["name"])
    ]
    print(json.dumps(seen), flush=True)
    iterator = iter(dataset)
    next(iterator)
    return iterator


if __name__ == "__main__":
    role, *paths = sys.argv[1:]
    if role == "killed":
        until_killed(paths)
    elif role == "mirrored":
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        live = [distributed(strategy, path) for path in paths]
    else:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        live = [distributed(strategy, path) for path in paths]
