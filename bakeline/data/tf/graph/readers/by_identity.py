"""Batches of P identities with K records each, read by their offsets."""

from typing import TypeAlias

import numpy as np
import tensorflow as tf

from bakeline.data.core.plan import Plan, Shard
from bakeline.data.layouts.identity import read_labels
from bakeline.data.order import identities
from bakeline.data.tf import callbacks
from bakeline.data.tf.graph.readers import indexed, schedule
from bakeline.data.tf.graph.readers.reading import Reader

Dataset: TypeAlias = tf.data.Dataset


def read(plan: Plan, reader: Reader, seed: tf.Tensor) -> Dataset:
    groups, shard = plan.order.identities, plan.shard or Shard()
    assert groups is not None
    labels = read_labels(plan.records.files, groups, shard.count)
    distinct = np.unique(labels)
    batches = len(distinct) // (groups.p * shard.count)

    def records_of_epoch(seed: int, epoch: int) -> np.ndarray:
        rng, common = (
            np.random.default_rng([int(n) % 2**64, int(epoch)]) for n in (seed, plan.seed or 0)
        )
        common = rng if seed == plan.seed else common
        # Workers can divide one draw only if they share a seed. Else each has fixed identities.
        dealt = distinct if plan.seed is None else common.permutation(distinct)
        mine = np.flatnonzero(np.isin(labels, dealt[shard.index :: shard.count]))
        drawn = identities.pk_epoch(labels[mine], groups.p, groups.k, rng)[:batches]
        records = mine[np.concatenate(drawn)]
        return np.array([records, identities.repeat_numbers(records, groups.k)], np.int64)

    first_epoch, passed = divmod(plan.order.start, batches * groups.p * groups.k)
    reader = reader.loaded()

    @tf.autograph.experimental.do_not_convert
    def places(epoch: tf.Tensor) -> Dataset:
        both = callbacks.numpy_call(records_of_epoch, [seed, epoch], tf.int64, shape=[2, None])
        records, seeds = both[0], identities.seeds_of_repeats(seed, both[1])
        epochs = tf.zeros_like(records) + epoch
        return Dataset.from_tensor_slices(reader.locate(seeds, epochs, records))

    epochs = Dataset.range(first_epoch, plan.order.epochs or schedule.ENDLESS)
    return indexed.read_places(plan, reader, epochs.flat_map(places).skip(passed))
