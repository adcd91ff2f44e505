"""The steps of a `transform`. Each makes its draws, and leaves the geometry to `Scene`."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bakeline.data.people.items import Field
from bakeline.data.people.scene import Scene
from bakeline.errors import DataError

Range = tuple[float, float]  # drawn uniformly
Step = Callable[[Scene, np.random.Generator], Scene]


@dataclass(frozen=True)
class Flip:
    p: float = 0.5

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        return scene.mirrored() if rng.random() < self.p else scene


@dataclass(frozen=True)
class Resize:
    height: int
    width: int
    interpolation: str = "cubic"

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        return scene.resized(self.height, self.width, self.interpolation)


@dataclass(frozen=True)
class CropFromBox:
    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        return scene.window(*scene.box())


@dataclass(frozen=True)
class AffineWithCrop:
    """Cuts out the person's box. `scale` enlarges the box, so above 1 it zooms out."""

    scale: Range = (1, 1)
    rotate: Range = (0, 0)
    translate_percent: Range = (0, 0)

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        zoom, degrees = 1 / rng.uniform(*self.scale), rng.uniform(*self.rotate)
        return scene.warped(scene.box(), zoom, degrees, rng.uniform(*self.translate_percent, 2))


@dataclass(frozen=True)
class Affine:
    """Keeps the image's size. `scale` enlarges the content, so above 1 it zooms in."""

    scale: Range = (1, 1)
    rotate: Range = (0, 0)
    translate_percent: Range = (0, 0)

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        zoom, degrees = rng.uniform(*self.scale), rng.uniform(*self.rotate)
        shift = rng.uniform(*self.translate_percent, 2)
        return scene.warped((0, 0, *scene.size), zoom, degrees, shift)


@dataclass(frozen=True)
class Zoom:
    scale: Range

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        return Affine(self.scale)(scene, rng)


@dataclass(frozen=True)
class RandomCrop:
    """With `scale`, the image is first resized to that multiple of the crop."""

    height: int
    width: int
    scale: Range | None = None

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        if self.scale:
            factor = rng.uniform(*self.scale)
            scene = scene.resized(round(self.height * factor), round(self.width * factor))
        if scene.size[0] < self.height or scene.size[1] < self.width:
            raise DataError(
                f"randomcrop cannot cut {self.height} x {self.width} from {scene.size[0]} x "
                f"{scene.size[1]}. Put resize or pad_to_fixed_size first, or give a scale."
            )
        return _random_window(scene, self.height, self.width, rng)


@dataclass(frozen=True)
class PadToSize:
    """Pads each side that is shorter, at a random position."""

    height: int
    width: int

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        height, width = scene.size
        return _random_window(scene, max(height, self.height), max(width, self.width), rng)


@dataclass(frozen=True)
class CropToSize:
    """Crops each side that is longer, at a random position."""

    height: int
    width: int

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        height, width = scene.size
        return _random_window(scene, min(height, self.height), min(width, self.width), rng)


@dataclass(frozen=True)
class Segmentation:
    """Enlarges an image that is smaller than the crop, in proportion. Then crops and flips."""

    height: int
    width: int
    p: float = 0.5

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        height, width = scene.size
        factor = max(self.height / height, self.width / width)
        if factor > 1:
            scene = scene.resized(math.ceil(height * factor), math.ceil(width * factor))
        return Flip(self.p)(_random_window(scene, self.height, self.width, rng), rng)


@dataclass(frozen=True)
class Transform:
    """Steps to run in order, and the normalisation that follows them."""

    steps: tuple[Step, ...] = ()
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)

    def __call__(self, scene: Scene, rng: np.random.Generator, path: str) -> Scene:
        """Transforms the scene that was read from path."""
        if scene.mask is not None and scene.mask.shape != scene.size:
            raise DataError(f"{path} has size {scene.size}, but its labels {scene.mask.shape}.")
        try:
            for step in self.steps:
                scene = step(scene, rng)
        except DataError as error:
            raise DataError(f"{path}: {error}") from None
        return scene

    def pixels(self, scene: Scene) -> np.ndarray:
        """float32 [3, H, W]: the image divided by 255, less mean, divided by std."""
        pixels = scene.image.transpose(2, 0, 1).astype(np.float32, order="C")
        pixels /= 255
        pixels -= np.array(self.mean, np.float32)[:, None, None]
        pixels /= np.array(self.std, np.float32)[:, None, None]
        return pixels

    @property
    def size(self) -> tuple[int | None, int | None]:
        """The result's height and width, if the steps fix them."""
        for step in reversed(self.steps):
            if isinstance(step, Resize | RandomCrop | Segmentation):
                return step.height, step.width
            if not isinstance(step, Flip | Affine | Zoom):
                break
        return None, None

    @property
    def image_field(self) -> Field:
        return Field((3, *self.size), 0.0, np.float32)

    @property
    def info(self) -> dict[str, list[float]]:
        return {"mean": list(self.mean), "std": list(self.std)}


def _random_window(scene: Scene, height: int, width: int, rng: np.random.Generator) -> Scene:
    slack = np.subtract(scene.size, (height, width))  # negative where the window pads
    top, left = rng.integers(np.minimum(slack, 0), np.maximum(slack, 0), endpoint=True).tolist()
    return scene.window(top, left, height, width)
