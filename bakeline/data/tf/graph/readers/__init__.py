"""Which record comes when: the stream of undecoded records, each with its origin."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from bakeline.data.core.plan import Plan
from bakeline.data.tf.graph.readers import by_identity, indexed, quotas, seeds, streaming
from bakeline.data.tf.graph.readers.reading import Reader


def read_records(plan: Plan) -> tf.data.Dataset:
    """Returns (record, origin) pairs."""
    mode = indexed if plan.order.is_global else streaming
    reader = Reader(plan)

    @tf.autograph.experimental.do_not_convert
    def records(seed: tf.Tensor) -> tf.data.Dataset:
        # sample_from_datasets() would mix TensorFlow's global seed into ours.
        tf.compat.v1.get_default_graph().seed = None
        if plan.records.sets[0].quota:
            return quotas.read(plan, reader, seed)
        return (by_identity if plan.order.identities else mode).read(plan, reader, seed)

    return seeds.iteration_seed(plan.seed, plan.order).flat_map(records)


def in_splits(plan: Plan) -> tuple[Callable[[Any], tf.data.Dataset], int | None]:
    """For a tf.data service, whose dispatcher deals out the outermost dataset's elements.

    Returns the pairs as a function of the seed, and their number if that is known.
    """
    mode, reader = indexed if plan.order.is_global else streaming, Reader(plan)
    in_epoch = mode.count(plan, reader) if plan.order.epochs else None
    count = in_epoch and -(-in_epoch * (plan.order.epochs or 0) // plan.order.keep_one_in)
    return lambda seed: mode.read_in_splits(plan, reader, seed), count
