"""Bytes to pixels, in a graph."""
