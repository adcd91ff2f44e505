"""Steps that mirror or turn an example."""

from dataclasses import dataclass
from typing import Any, ClassVar

from bakeline.data.core import keys
from bakeline.data.core.keys import Kind
from bakeline.data.core.specs import Specs
from bakeline.data.order.draws import BatchDraws
from bakeline.data.steps import checks
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.steps.image_step import ImageStep, Size
from bakeline.errors import ConfigError


def _check_permutation(step: Any, field: str) -> None:
    order = getattr(step, field)
    if sorted(order) != list(range(len(order))):
        raise checks.wrong(step, field, f"give each number from 0 to {len(order) - 1} once")


def _check_covers_keypoints(step: Any, field: str, specs: Specs) -> None:
    order = getattr(step, field)
    for key in keys.of_kind(specs, Kind.KEYPOINTS):
        count = specs[key].shape[1] if specs[key].rank == 3 else None
        if not order or count not in (None, len(order)):
            raise checks.wrong(
                step,
                field,
                f"give one entry for each of the {count or 'loaded'} keypoints, to say which of "
                f"them trade places in {step.name}",
            )


@dataclass(frozen=True)
class RandomFlip(ImageStep):
    keypoint_flip_permutation: tuple[int, ...] = ()
    probability: float = 0.5

    axes: ClassVar[tuple[bool, bool]]

    on_graph = is_random = moves_pixels = only_reframes = True
    gives_floats = False

    keeps_boxes = True

    def __post_init__(self) -> None:
        checks.fraction(self, "probability")
        _check_permutation(self, "keypoint_flip_permutation")

    def specs(self, specs: Specs) -> Specs:
        _check_covers_keypoints(self, "keypoint_flip_permutation", specs)
        if keys.of_kind(specs, Kind.SURFACE_POINTS):
            raise ConfigError(
                f"{self.name} cannot flip DensePose labels, which would need the body "
                "model's symmetry table. Remove the flip, or unset load_dense_pose."
            )
        return super().specs(specs)

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        chosen = draws.random() < self.probability
        batch.flip(self.axes.index(True), chosen, self.keypoint_flip_permutation)


class RandomHorizontalFlip(RandomFlip):
    axes = (False, True)


class RandomVerticalFlip(RandomFlip):
    axes = (True, False)


@dataclass(frozen=True)
class RandomRotation90(ImageStep):
    keypoint_rot_permutation: tuple[int, ...] = ()
    probability: float = 0.5

    on_graph = is_random = moves_pixels = changes_size = True
    gives_floats = False

    keeps_boxes = True

    def __post_init__(self) -> None:
        checks.fraction(self, "probability")
        _check_permutation(self, "keypoint_rot_permutation")

    def new_size(self, size: Size) -> Size:
        return size if size[0] == size[1] else (None, None)

    def specs(self, specs: Specs) -> Specs:
        if self.keypoint_rot_permutation:
            _check_covers_keypoints(self, "keypoint_rot_permutation", specs)
        return super().specs(specs)

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        batch.quarter_turn(draws.random() < self.probability, self.keypoint_rot_permutation)
