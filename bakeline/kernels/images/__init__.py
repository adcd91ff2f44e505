"""Decoding JPEGs, and rendering batches of images."""
