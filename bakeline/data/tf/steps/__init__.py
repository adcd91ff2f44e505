"""The graph forms of steps. Each module enters its own in the table of forms.py."""

from bakeline.data.tf.steps import (
    boxes,
    choices,
    colors,
    fast_path,
    label_maps,
    pads,
    scales,
    values,
)

__all__ = ["boxes", "choices", "colors", "fast_path", "label_maps", "pads", "scales", "values"]
