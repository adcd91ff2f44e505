"""Resampling volumes, changing their intensities, and their targets."""
