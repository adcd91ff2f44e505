"""Baking skeletons, and their masks."""
