"""Semantic segmentation: label PNGs, noise sources, and the steps of its config dialect."""
