"""A plan as a tf.data.Dataset, on either engine."""

import dataclasses
from collections.abc import Iterator

import tensorflow as tf

from bakeline.data.core.plan import Engine, Plan
from bakeline.data.core.records import Origin
from bakeline.data.engine import ranks
from bakeline.data.tf import batch_dataset
from bakeline.data.tf.example import Example
from bakeline.data.tf.graph import pipeline
from bakeline.data.tf.graph.stages import Stages
from bakeline.data.tf.handover import TENSORFLOW


def dataset(plan: Plan) -> tf.data.Dataset:
    run = batch_dataset.dataset if plan.engine is Engine.BATCH else pipeline.run
    return with_tf1_methods(run(ranks.on_current_gpu(plan, TENSORFLOW)))


def with_tf1_methods(inner: tf.data.Dataset) -> tf.data.Dataset:
    """In a graph, adds `make_initializable_iterator` and its like, also after further stages.

    The wrapper is no stage of its own, so checkpoints do not see it.
    """
    if tf.executing_eagerly() or isinstance(inner, tf.compat.v1.data.Dataset):
        return inner
    # Only TF1's own constructors give this class in public.
    from tensorflow.python.data.ops.dataset_ops import DatasetV1Adapter

    wrapped = DatasetV1Adapter(inner)
    of_batch_engine = {"state_dict", "set_epoch", "cardinality"}
    for name in vars(inner).keys() & of_batch_engine:
        setattr(wrapped, name, getattr(inner, name))
    return wrapped


def examples(plan: Plan) -> Iterator[tuple[Example, Origin]]:
    """As they are after the plan's steps."""
    plan = dataclasses.replace(plan, batching=None, form=None, transform=None, regroup=None)
    if plan.engine is Engine.BATCH:
        return batch_dataset.examples(plan)
    pairs = pipeline.examples(plan, Stages(plan))
    return ((example, Origin(*origin.numpy().tolist())) for example, origin in pairs)
