"""The DLPack bridge: runs CuPy or NumPy code on a pipeline's tensors."""
