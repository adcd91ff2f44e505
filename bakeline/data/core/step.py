"""What every step says about itself. `steps/image_step.py` and `kernel_step.py` say how it runs."""

import abc
import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

from bakeline.data.core.specs import Specs
from bakeline.errors import ConfigError, did_you_mean


class Step:
    """A frozen dataclass of its message's fields, which `__post_init__` checks."""

    is_random = False
    moves_pixels = False  # what was at some fraction of the image or volume is then at another
    only_reframes = False  # it only flips and crops
    needs_boxes = False  # it does nothing to an example without boxes
    drops_boxes = False  # whatever their place
    keeps_boxes = False  # all of them, though it moves pixels
    adds_boxes = False
    covers_pixels = False  # it paints over a part of the image

    # The graph engine gains no steps. A config with any other, or with one of these fields set,
    # runs on the batch engine.
    on_graph: ClassVar[bool] = False
    batch_only_fields: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def config_name(cls) -> str:
        """Its field in a step message: RandomCropImage is random_crop_image."""
        return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__).lower()

    @property
    def name(self) -> str:
        return self.config_name()

    @property
    def may_drop_boxes(self) -> bool:
        return self.drops_boxes or (self.moves_pixels and not self.keeps_boxes)

    def specs(self, specs: Specs) -> Specs:
        """Those of its results. Raises ConfigError if it cannot take such examples."""
        return specs

    def problems(self, specs: Specs) -> Iterable[str]:
        """What it would ruin in such examples, though it could run. Each names the cure."""
        return ()

    def batch_only_parts(self) -> list[str]:
        """What the graph engine lacks, of this step and its settings."""
        if not self.on_graph:
            return [f"step {self.name}"]
        return [f"{name} of {self.name}" for name in self.batch_only_fields if getattr(self, name)]

    def but(self, **changes: Any) -> Any:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


class Numbered(NamedTuple):
    """A step's draws depend on its id and on an example's origin, and on nothing else.

    Neighbours that share an id take their draws in turn from one sequence.
    """

    draw_id: int
    step: Step


class SplitStep(Step, abc.ABC):
    """A step that makes any number of examples of one."""

    @property
    @abc.abstractmethod
    def counted_key(self) -> str:
        """The key that has one value for each part."""

    @abc.abstractmethod
    def part(self, example: Mapping[str, Any], index: Any) -> dict[str, Any]:
        """Of an example of arrays or of tensors."""


class FilterStep(Step, abc.ABC):
    """A step that drops some examples."""

    reads: ClassVar[tuple[str, ...]]  # the keys that `keeps` needs

    def specs(self, specs: Specs) -> Specs:
        require_keys(self, self.reads, specs)
        return specs

    @abc.abstractmethod
    def keeps(self, example: Mapping[str, Any]) -> Any:
        """Returns a bool scalar for one example's tensors, or bool [B] for stacked arrays."""


def require_keys(step: Step, keys: Iterable[str], specs: Specs) -> None:
    for key in keys:
        if key not in specs:
            raise ConfigError(
                f'Step {step.name} needs the key "{key}", but the example has only '
                f"{sorted(specs)}.{did_you_mean(key, specs)}"
            )


def specs_after(steps: Iterable[Step], specs: Specs) -> Specs:
    for step in steps:
        specs = step.specs(specs)
    return specs
