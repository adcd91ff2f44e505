"""The form that an output block's x, y and sample_weight give."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bakeline.data.core.plan import Form
from bakeline.errors import ConfigError, did_you_mean


@dataclass(frozen=True)
class KerasInputs(Form):
    x: tuple[str, ...] = ("image",)
    y: tuple[str, ...] = ()
    sample_weight: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.sample_weight) not in (0, bool(self.y), len(self.y)):
            raise ConfigError(
                f"output has {len(self.sample_weight)} sample_weight and {len(self.y)} y. "
                "Give one for each y, or one for all."
            )

    @property
    def keys(self) -> tuple[str, ...]:
        return (*self.x, *self.y, *self.sample_weight)

    def arrange(self, batch: Mapping[str, Any]) -> Any:
        for key in self.keys:
            if key not in batch:
                raise ConfigError(
                    f'In output: the example has no key "{key}", only {sorted(batch)}.'
                    f"{did_you_mean(key, batch)}"
                )

        def part(names: tuple[str, ...], keys: tuple[str, ...]) -> Any:
            values = [batch[key] for key in keys]
            return dict(zip(names, values, strict=True)) if names[1:] else values[0]

        if not self.y:
            return part(self.x, self.x)
        both = part(self.x, self.x), part(self.y, self.y)
        if not (weights := self.sample_weight):
            return both
        return *both, part(self.y, weights * (len(self.y) // len(weights)))
