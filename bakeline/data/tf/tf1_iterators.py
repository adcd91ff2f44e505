"""Keeps a TF1 iterator that is made inside a tf.function from hanging when that is dropped."""

import functools

import tensorflow as tf

from bakeline.errors import ConfigError


def end_with_calls() -> None:
    """Has the TF1 iterators of the functions that are being traced end with each call.

    They would end with the function, which TensorFlow drops while it holds the GIL. It then waits
    for their threads, and those wait for the GIL if they call back into Python.
    """
    graph = tf.compat.v1.get_default_graph()
    while getattr(graph, "_scope_exit_callbacks", None) is not None:
        if not any(getattr(f, "func", None) is _own_iterators for f in graph._scope_exit_callbacks):
            graph._add_scope_exit_callback(functools.partial(_own_iterators, graph))
        graph = graph.outer_graph


def _own_iterators(graph: tf.Graph) -> None:
    for op in graph.get_operations():
        if op.type not in ("IteratorV2", "OneShotIterator") or op.get_attr("shared_name"):
            continue
        if op.type == "OneShotIterator":
            raise ConfigError(
                "A one-shot iterator inside a tf.function would hang when that is dropped. Call "
                "iter(dataset) outside the function, and next(iterator) inside."
            )
        users = op.outputs[0].consumers()
        if any(user.type == "MakeIterator" for user in users):
            with tf.compat.v1.colocate_with(op):  # Each call starts it anew, so no state is lost.
                handle = tf.raw_ops.AnonymousIteratorV3(
                    **{name: op.get_attr(name) for name in ("output_types", "output_shapes")}
                )
            for user in users:
                for place in [i for i, each in enumerate(user.inputs) if each.op is op]:
                    user._update_input(place, handle)
