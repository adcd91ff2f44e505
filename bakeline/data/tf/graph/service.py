"""Has a tf.data service run a pipeline's first stages."""

import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf
from tensorflow.python.data.experimental.ops import data_service_ops

from bakeline.data.core.plan import Plan
from bakeline.data.tf import callbacks
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.graph import guard
from bakeline.data.tf.graph.readers import seeds

Dataset: TypeAlias = tf.data.Dataset

_plain = tf.autograph.experimental.do_not_convert


def served(plan: Plan, work: Callable[[Any], Dataset], count: int | None) -> Dataset:
    """work gives the (example, origin) pairs of a seed. count is their number, if that is known."""
    assert plan.service
    address, name = plan.service.address, plan.service.job_name

    def job(seed: Any, job_name: Any) -> Dataset:
        with callbacks.remote(True):
            pairs = work(seed)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "To make it possible to preserve tf.data options")
            dataset_id = tf.data.experimental.service.register_dataset(address, pairs)
        # The public function takes no tensor for the job's name.
        return data_service_ops._from_dataset_id(
            tf.data.experimental.service.ShardingPolicy.DYNAMIC,
            address,
            dataset_id,
            pairs.element_spec,
            job_name,
            data_transfer_protocol="grpc",
        )

    @_plain
    def of_iteration(seed: tf.Tensor, mark: tf.Tensor) -> Dataset:
        # sample_from_datasets() would mix TensorFlow's global seed into ours.
        tf.compat.v1.get_default_graph().seed = None
        suffix = tf.where(tf.equal(mark, 0), "", "-" + tf.as_string(mark))
        return job(seed, name and name + suffix)

    if plan.order.epochs and plan.order.reshuffles:
        # Workers get a graph with the seed in it, so each iteration is a job of its own. Trainers
        # that share a job agree on its mark, whatever their seeds.
        each = (seeds.iteration_seed(seed, plan.order) for seed in (plan.seed, 0))
        pairs = Dataset.zip(*each).flat_map(of_iteration)
    else:
        pairs = job(seeds.fixed_seed(plan.seed), name)
    return pairs if count is None or name else _counted(pairs, count)


def _counted(pairs: Dataset, count: int) -> Dataset:
    """Fails at its end, if that comes early."""

    @_plain
    def is_example(number: tf.Tensor, pair: tuple[Any, tf.Tensor]) -> tf.Tensor:
        is_end = pair[1][2] < 0
        message = tf.strings.format(
            f"The tf.data service gave only {{}} of {count} records: a worker died with the rest. "
            "Run the pass again or, if workers come and go, train by steps with num_epochs: 0.",
            number,
        )
        return checked(~is_end, ~is_end | (number >= count), message)

    no_origin = Dataset.from_tensors(tf.constant([-1] * 4, tf.int64))
    end = no_origin.map(_plain(lambda origin: guard.placeholder(pairs, origin, False)))
    return pairs.concatenate(end).enumerate().filter(is_example).map(_plain(lambda _, pair: pair))
