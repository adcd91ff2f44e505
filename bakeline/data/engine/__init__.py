"""The batch engine: runs a plan on its own threads, many examples at a time, without TensorFlow."""
