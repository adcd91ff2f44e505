"""Which record comes when: the stream of undecoded records, each with its origin."""

import tensorflow as tf

from bakeline.data.core.plan import Plan
from bakeline.data.tf.graph.readers import by_identity, indexed, quotas, seeds, streaming
from bakeline.data.tf.graph.readers.reading import Reader


def read_records(plan: Plan) -> tf.data.Dataset:
    """Returns (record, origin) pairs."""
    mode = indexed if plan.order.is_global else streaming
    reader = Reader(plan)
    if plan.service:  # the dispatcher deals out the outermost dataset's elements
        return mode.read_in_splits(plan, reader, seeds.fixed_seed(plan.seed))

    @tf.autograph.experimental.do_not_convert
    def records(seed: tf.Tensor) -> tf.data.Dataset:
        # sample_from_datasets() would mix TensorFlow's global seed into ours.
        tf.compat.v1.get_default_graph().seed = None
        if plan.records.sets[0].quota:
            return quotas.read(plan, reader, seed)
        return (by_identity if plan.order.identities else mode).read(plan, reader, seed)

    return seeds.iteration_seed(plan.seed, plan.order).flat_map(records)
