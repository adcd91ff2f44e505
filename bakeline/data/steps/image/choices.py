"""`one_of` for image steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bakeline.data.core.choice import Choice, common_shape
from bakeline.data.core.column import Column
from bakeline.data.core.specs import Spec, Specs
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import batch_pixels
from bakeline.data.steps.image.mixes import SECOND, WEIGHT
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.steps.image_step import ImageStep, MixingStep, image_of
from bakeline.errors import ConfigError
from bakeline.kernels.runtime.streams import StreamContext


class OneOf(Choice, ImageStep):
    """Each step is noted for the whole batch, and kept for the images that drew it."""

    on_graph = True

    @property
    def changes_size(self) -> bool:  # type: ignore[override]
        return any(each.changes_size for each in self.step)

    def batch_only_parts(self) -> list[str]:
        return [part for each in self.step for part in each.batch_only_parts()]

    def has_batch_form(self, specs: Specs) -> bool:
        return all(each.has_batch_form(specs) for each in self.step)

    def specs(self, specs: Specs) -> Specs:
        image_of(specs)
        return _common(self.outcomes(specs))

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        picks = self.picks(draws.random())
        for number, step in enumerate(self.step):
            trial = batch.fork()
            step.apply(trial, draws.branch(number))
            batch.adopt(trial, picks == number)


class OneOfMixes(Choice, MixingStep):
    """Has a step that mixes examples. The engine runs each of `ways` on those that drew it."""

    changes_size = True

    @property
    def copies(self) -> int:  # type: ignore[override]
        return max(way.copies for way in self.ways)

    @property
    def ways(self) -> list[MixingStep]:
        return [s if isinstance(s, MixingStep) else _Alone(s) for s in (*self.step, None)]

    def specs(self, specs: Specs) -> Specs:
        for step in (step for step in self.step if not step.has_batch_form(specs)):
            raise ConfigError(
                f"{step.name} cannot share a one_of with a step that mixes examples. Give it a "
                "one_of of its own."
            )
        outcomes = self.outcomes(specs)
        added = {k: s for each in outcomes for k, s in each.items() if k.startswith(SECOND)}
        return _common([{**added, **each} for each in outcomes])

    @staticmethod
    def completed(columns: dict[str, Column], specs: Specs) -> dict[str, Column]:
        """An example whose labels were not mixed is its own second image."""
        own = {k: columns[k.removeprefix(SECOND)] for k in specs.keys() - {WEIGHT, *columns}}
        ones = Column(None, np.ones(columns[F.image].shape[0], np.float32))
        return {WEIGHT: ones, **own, **columns}


@dataclass(frozen=True)
class _Alone(MixingStep):
    """A step that needs no other example, or none."""

    step: ImageStep | None
    probability: float = 1.0

    copies: ClassVar[int] = 1

    def mix(
        self,
        parts: ImageBatch,
        chosen: np.ndarray,
        draws: BatchDraws,
        specs: Specs,
        stream: StreamContext,
    ) -> dict[str, Column]:
        if self.step:
            self.step.apply(parts, draws)
            batch_pixels.drop_emptied(parts, stream)
        columns = parts.finish()
        return columns | batch_pixels.rendered(parts, columns, specs, stream)


def _common(outcomes: Sequence[Specs]) -> Specs:
    """The specs that all outcomes fit. A key is float32 if any has it so."""
    images = [each[F.image] for each in outcomes]
    if len({image.shape[2:] for image in images}) > 1:
        raise ConfigError(
            "one_of would give only some images fewer channels. Put that step outside of it; "
            "random_rgb_to_gray keeps all three."
        )
    for image in (image for image in images if image.range != images[0].range):
        raise ConfigError(
            f"one_of would give images in different units: {images[0].range or 'some are unknown'}"
            f", but {image.range or 'others are unknown'}. Put the step that changes them outside."
        )
    return {key: _common_spec([each[key] for each in outcomes]) for key in outcomes[0]}


def _common_spec(specs: Sequence[Spec]) -> Spec:
    return specs[0].but(
        shape=None if specs[0].rank is None else common_shape(spec.shape for spec in specs),
        dtype=specs[0].dtype if len({spec.dtype for spec in specs}) == 1 else np.float32,
        changed_by=max(spec.changed_by for spec in specs),
    )
