"""Steps that change the colours: the image's first three channels. Results are float32, 0-255."""

from dataclasses import dataclass
from typing import Any

from bakeline.data.core.specs import Specs
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import checks
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.steps.image_step import ColorStep, ImageStep, changed, image_of
from bakeline.errors import ConfigError
from bakeline.kernels.images import render_ops


class RgbStep(ColorStep):
    """Needs all three colours."""

    def specs(self, specs: Specs) -> Specs:
        if (channels := image_of(specs).shape[2] or 3) < 3:
            raise ConfigError(
                f"{self.name} needs red, green and blue, but the image has {channels} "
                "channel(s). Put it before rgb_to_gray."
            )
        return super().specs(specs)


@dataclass(frozen=True)
class RandomAdjustBrightness(ColorStep):
    max_delta: float = 0.2

    on_graph = is_random = True

    def __post_init__(self) -> None:
        checks.not_negative(self, "max_delta")

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        offsets = 255 * draws.uniform(-self.max_delta, self.max_delta)[:, None]
        batch.recolor(render_ops.affine(len(batch), 1, offsets, clip=True))


@dataclass(frozen=True)
class RandomAdjustContrast(ColorStep):
    min_delta: float = 0.8
    max_delta: float = 1.25

    on_graph = is_random = True

    def __post_init__(self) -> None:
        checks.not_negative_range(self, "min_delta", "max_delta")

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        batch.recolor(render_ops.contrast(draws.uniform(self.min_delta, self.max_delta)))


@dataclass(frozen=True)
class RandomAdjustHue(RgbStep):
    max_delta: float = 0.02

    on_graph = is_random = True

    def __post_init__(self) -> None:
        checks.fraction(self, "max_delta")

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        batch.recolor(render_ops.hue(draws.uniform(-self.max_delta, self.max_delta)))


@dataclass(frozen=True)
class RandomAdjustSaturation(RgbStep):
    min_delta: float = 0.8
    max_delta: float = 1.25

    on_graph = is_random = True

    def __post_init__(self) -> None:
        checks.not_negative_range(self, "min_delta", "max_delta")

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        batch.recolor(render_ops.saturation(draws.uniform(self.min_delta, self.max_delta)))


@dataclass(frozen=True)
class RandomDistortColor(RgbStep):
    color_ordering: int = 0

    on_graph = is_random = True

    def __post_init__(self) -> None:
        checks.one_of(self, "color_ordering", (0, 1))

    def parts(self) -> list[Any]:
        steps: list[Any] = [
            RandomAdjustBrightness(32 / 255),
            RandomAdjustSaturation(0.5, 1.5),
            RandomAdjustHue(0.2),
        ]
        steps.insert(1 if self.color_ordering else 3, RandomAdjustContrast(0.5, 1.5))
        return steps

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        for step in self.parts():
            step.apply(batch, draws)


@dataclass(frozen=True)
class AdjustGamma(ColorStep):
    gamma: float = 1.0
    gain: float = 1.0

    on_graph = True

    def __post_init__(self) -> None:
        checks.not_negative(self, "gamma", "gain")

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        batch.recolor(render_ops.gamma(len(batch), self.gamma, self.gain))


@dataclass(frozen=True)
class RgbToGray(ImageStep):
    on_graph = True

    def specs(self, specs: Specs) -> Specs:
        *size, channels = image_of(specs).shape
        return changed(
            super().specs(specs), F.image, shape=[*size, channels and max(channels - 2, 1)]
        )

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        batch.recolor(render_ops.to_gray(len(batch)))
        batch.channels = 1


@dataclass(frozen=True)
class RandomRgbToGray(ColorStep):
    probability: float = 0.1

    on_graph = is_random = True
    clips = False

    def __post_init__(self) -> None:
        checks.fraction(self, "probability")

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        batch.recolor(render_ops.to_gray(len(batch)).only(draws.random() < self.probability))


@dataclass(frozen=True)
class RandomJpegQuality(ColorStep):
    random_coef: float = 0.0
    min_jpeg_quality: int = 0
    max_jpeg_quality: int = 100
    dct_method: str = "INTEGER_ACCURATE"  # the reader's

    on_graph = is_random = True

    def __post_init__(self) -> None:
        checks.fraction(self, "random_coef")
        checks.within(self, 0, 100, "min_jpeg_quality")
        # The maximum is never drawn, so it must lie above the minimum.
        checks.within(self, self.min_jpeg_quality + 1, 101, "max_jpeg_quality")

    def has_batch_form(self, specs: Specs) -> bool:
        return False
