"""From a config to a tf.data.Dataset."""

import numbers
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from bakeline.builders import reader_plan
from bakeline.data import pipeline
from bakeline.errors import ConfigError
from bakeline.protos.input_reader_pb2 import InputReader


def build(
    input_reader_config: InputReader,
    batch_size: Any = None,
    transform_input_data_fn: Callable[..., Any] | None = None,
) -> tf.data.Dataset:
    """Builds the dataset that a reader describes."""
    if not isinstance(input_reader_config, InputReader):
        raise ConfigError(f"Expected an InputReader, not {type(input_reader_config).__name__}.")
    if callable(batch_size):
        batch_size, transform_input_data_fn = transform_input_data_fn, batch_size
    if batch_size is not None and (not isinstance(batch_size, numbers.Integral) or batch_size < 0):
        raise ConfigError(f"batch_size is {batch_size!r}; give a positive integer, or None.")
    plan = reader_plan.lower(
        input_reader_config, batch_size=int(batch_size or 0), transform=transform_input_data_fn
    )
    return pipeline.run(plan)
