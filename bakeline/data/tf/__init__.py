"""All that needs TensorFlow. Nothing in the other folders of data/ imports it."""
