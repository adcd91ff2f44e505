"""The graph engine: tf.data operations, an example at a time."""
