"""Steps that measure how spread out an image's energy is, and select examples by it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline import kernels
from bakeline.data.core.kernel_step import KernelStep, Workspace
from bakeline.data.core.specs import STRING, Spec, Specs
from bakeline.data.core.step import FilterStep
from bakeline.data.steps import checks
from bakeline.data.steps.image_step import changed
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.runtime.arrays import Array, adopt, move

ENTROPY = "entropy"


@dataclass(frozen=True)
class ComputeEntropy(KernelStep):
    key: str = "image"

    on_graph = True

    def reads(self, specs: Specs) -> Sequence[str]:
        return (self.key,)

    def writes(self, specs: Specs) -> Specs:
        if specs[self.key].dtype == STRING:
            raise ConfigError(f'Entropy needs numbers, but "{self.key}" holds strings.')
        return {ENTROPY: Spec([], changed_by=self.name)}

    def run(self, work: Workspace) -> Mapping[str, Array]:
        # Entropy does not depend on where a value is, so one row stands for any shape.
        rows = work.on_device(self.key).reshape(*work.batch_shape, 1, -1)
        entropy = move(adopt(kernels.entropy(rows)), None)
        if np.isnan(entropy).any():
            raise DataError(f'"{self.key}" has NaN or infinite values. Replace them, as with 0.')
        return {ENTROPY: entropy}


@dataclass(frozen=True)
class FilterByEntropy(FilterStep):
    minimum: float = -math.inf
    maximum: float = math.inf

    reads = (ENTROPY,)
    on_graph = True

    def __post_init__(self) -> None:
        if (self.minimum, self.maximum) == (-math.inf, math.inf):
            raise ConfigError("give a minimum, a maximum or both.")
        checks.ordered(self, "minimum", "maximum")
        if self.maximum < 0:
            raise checks.wrong(self, "maximum", "no entropy is negative, so give 0 or more")

    def specs(self, specs: Specs) -> Specs:
        return changed(specs, ENTROPY, changed_by="")

    def keeps(self, example: Mapping[str, Any]) -> Any:
        return (example[ENTROPY] >= self.minimum) & (example[ENTROPY] <= self.maximum)

    def __str__(self) -> str:
        return f"filter_by_entropy (from {self.minimum:g} to {self.maximum:g})"
