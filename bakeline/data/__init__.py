"""The TensorFlow parts: files, record layouts, steps, batching and the DLPack bridge."""
