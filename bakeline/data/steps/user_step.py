"""A user's own function of arrays, as a step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.core.kernel_step import KernelDevice, KernelStep, Workspace
from bakeline.data.core.specs import Spec, Specs
from bakeline.errors import ConfigError, DataError, did_you_mean
from bakeline.kernels.runtime.arrays import Array

Output = Spec | np.dtype | str  # with the first input's shape; or like the key of that name


@dataclass(frozen=True)
class UserStep(KernelStep):
    function: Callable[..., Any]
    inputs: tuple[str, ...]
    outputs: tuple[tuple[str, Output], ...]
    device: KernelDevice | None  # None follows the config, or is AUTO outside one
    batched: bool = False
    takes_seed: bool = False

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return self.takes_seed

    @property
    def sees_batches(self) -> bool:
        return self.batched

    @property
    def takes_batches(self) -> bool:
        return self.batched

    def same_shape_keys(self, specs: Specs) -> Sequence[str]:
        return ()

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def reads(self, specs: Specs) -> Sequence[str]:
        return self.inputs

    def writes(self, specs: Specs) -> Specs:
        unknown = {"range": None, "sampled": None, "is_target": False}
        return {key: self._spec(output, specs).but(**unknown) for key, output in self.outputs}

    def specs(self, specs: Specs) -> Specs:
        """It may use what any earlier step has changed."""
        return {key: spec.but(changed_by="") for key, spec in super().specs(specs).items()}

    def _spec(self, output: Output, specs: Specs) -> Spec:
        if isinstance(output, Spec):
            return output
        if isinstance(output, np.dtype):
            return specs[self.inputs[0]].but(dtype=output)
        if output not in specs:
            raise ConfigError(
                f'An output of {self.name} is to be like "{output}", but the example has only '
                f"{sorted(specs)}.{did_you_mean(output, specs)}"
            )
        return specs[output]

    def run(self, work: Workspace) -> Mapping[str, Array]:
        arrays, options = [work.on_device(key) for key in self.inputs], dict[str, Any]()
        if self.takes_seed:
            seeds = work.draws().seeds().tolist()
            options["seed"] = seeds if self.batched else seeds[0]
        if self.batched and not work.batch_shape:
            stacks = self._named(self.function(*(array[None] for array in arrays), **options))
            return {key: stack[0, ...] for key, stack in stacks.items()}
        return self._named(self.function(*arrays, **options))

    def _named(self, results: Any) -> Mapping[str, Array]:
        if isinstance(results, Mapping):
            return results
        results = results if isinstance(results, tuple | list) else [results]
        keys = [key for key, _ in self.outputs]
        if len(results) != len(keys) or not all(hasattr(result, "dtype") for result in results):
            kinds = [type(result).__name__ for result in results]
            raise DataError(f"it must return one array for each of {keys}, but returned {kinds}.")
        return dict(zip(keys, results, strict=True))
