"""Protobuf InputReader configs to fast tf.data pipelines, with CuPy kernel steps."""

__version__ = "0.1.0"
