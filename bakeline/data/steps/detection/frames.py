"""Cuts a decoded sequence into frames, each an example whose image is still encoded."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bakeline.data.core import keys
from bakeline.data.core.specs import Specs
from bakeline.data.core.step import SplitStep
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.image_step import (
    ImageStep,
)
from bakeline.errors import ConfigError

_PER_FRAME = (F.image, F.source_id, F.is_annotated, F.num_groundtruth_boxes)


def frame(sequence: Mapping[str, Any], index: Any) -> dict[str, Any]:
    """One frame, with a copy of the context and without padding rows. Of arrays or tensors."""
    example = {
        **sequence,
        **{key: sequence[key][index, ...] for key in _PER_FRAME if key in sequence},
    }
    for key in keys.of_kind(sequence, *keys.PER_BOX_KINDS):
        example[key] = sequence[key][index, : example[F.num_groundtruth_boxes]]
    return example


@dataclass(frozen=True)
class OneFrame(ImageStep):
    index: int = -1  # -1 draws one

    on_graph = is_random = True

    def __post_init__(self) -> None:
        if self.index < -1:
            raise ConfigError(f"frame_index is {self.index}; give 0 or more, or -1 to draw one.")

    def specs(self, specs: Specs) -> Specs:
        return _frame_specs(specs)

    def has_batch_form(self, specs: Specs) -> bool:
        return False


@dataclass(frozen=True)
class EveryFrame(SplitStep):
    on_graph = True

    def specs(self, specs: Specs) -> Specs:
        return _frame_specs(specs)

    @property
    def counted_key(self) -> str:
        return F.image

    def part(self, example: Mapping[str, Any], index: Any) -> dict[str, Any]:
        return frame(example, index)


def _frame_specs(specs: Specs) -> Specs:
    cut = [*specs.keys() & _PER_FRAME, *keys.of_kind(specs, *keys.PER_BOX_KINDS)]
    return {**specs, **{key: specs[key].but(shape=specs[key].shape[1:]) for key in cut}}
