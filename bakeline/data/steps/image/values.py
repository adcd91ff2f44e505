"""Steps that change the values in all of the image's channels. Results are float32."""

from dataclasses import dataclass

import tensorflow as tf

from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import checks
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps import geometry
from bakeline.kernels.images import render_ops


def _float_image(example: Example) -> tf.Tensor:
    return tf.cast(geometry.image_of(example), tf.float32)


def _squares(size: tf.Tensor, corners: tf.Tensor, side: tf.Tensor) -> tf.Tensor:
    """Bool [H, W, 1]: the pixels in any of the squares at int32 corners [count, 2]."""

    def spans(axis: int) -> tf.Tensor:
        offsets = tf.range(size[axis]) - corners[:, axis, None]
        return tf.cast((offsets >= 0) & (offsets < side), tf.float32)

    return tf.matmul(spans(0), spans(1), transpose_a=True)[..., None] > 0


def _where(inside: tf.Tensor, value: tf.Tensor, image: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tf.where(inside, value, image), image.shape)


@dataclass(frozen=True)
class NormalizeImage:
    original_minval: float = 0.0
    original_maxval: float = 0.0
    target_minval: float = 0.0
    target_maxval: float = 1.0

    def __post_init__(self) -> None:
        if self.original_minval == self.original_maxval:
            cure = "give a value other than original_minval, such as 255"
            raise checks.wrong(self, "original_maxval", cure)

    @property
    def _factor(self) -> float:
        old_range = self.original_maxval - self.original_minval
        return (self.target_maxval - self.target_minval) / old_range

    def __call__(self, example: Example, context: Context) -> Example:
        image = (_float_image(example) - self.original_minval) * self._factor + self.target_minval
        return {**example, F.image: image}

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        offset = self.target_minval - self.original_minval * self._factor
        batch.recolor(render_ops.affine(len(batch), self._factor, offset))


@dataclass(frozen=True)
class SubtractChannelMean:
    means: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if not self.means:
            raise checks.wrong(self, "means", "give one for each channel")

    def __call__(self, example: Example, context: Context) -> Example:
        image = _float_image(example)
        if image.shape[2] not in (None, len(self.means)):
            raise checks.wrong(self, "means", f"give one for each of the {image.shape[2]} channels")
        image = tf.ensure_shape(image, [None, None, len(self.means)])
        return {**example, F.image: image - self.means}

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        batch.recolor(render_ops.affine(len(batch), 1, [-mean for mean in self.means]))


@dataclass(frozen=True)
class RandomPixelValueScale:
    minval: float = 0.9
    maxval: float = 1.1

    def __post_init__(self) -> None:
        checks.not_negative_range(self, "minval", "maxval")

    def __call__(self, example: Example, context: Context) -> Example:
        image = _float_image(example)
        factors = context.uniform(self.minval, self.maxval, tf.shape(image))
        return {**example, F.image: tf.clip_by_value(image * factors, 0.0, 255.0)}


@dataclass(frozen=True)
class RandomBlackPatches:
    max_black_patches: int = 10
    probability: float = 0.5
    size_to_image_ratio: float = 0.1

    def __post_init__(self) -> None:
        checks.not_negative(self, "max_black_patches")
        checks.fraction(self, "probability", "size_to_image_ratio")

    def __call__(self, example: Example, context: Context) -> Example:
        size = geometry.image_size(example)
        sides = tf.cast(size, tf.float32)
        side = tf.cast(tf.reduce_min(sides) * self.size_to_image_ratio, tf.int32)
        places = context.uniform(0, 1 - self.size_to_image_ratio, [self.max_black_patches, 2])
        chosen = context.uniform(shape=[self.max_black_patches]) < self.probability
        corners = tf.boolean_mask(tf.cast(places * sides, tf.int32), chosen)
        image = _where(_squares(size, corners, side), 0.0, _float_image(example))
        return {**example, F.image: image}


@dataclass(frozen=True)
class RandomPatchGaussian:
    """The augmentation of Lopes et al. 2019, "Patch Gaussian"."""

    random_coef: float = 0.0
    min_patch_size: int = 1
    max_patch_size: int = 250
    min_gaussian_stddev: float = 0.0
    max_gaussian_stddev: float = 1.0

    def __post_init__(self) -> None:
        checks.fraction(self, "random_coef")
        checks.not_negative_range(self, "min_patch_size", "max_patch_size")
        checks.not_negative_range(self, "min_gaussian_stddev", "max_gaussian_stddev")

    def __call__(self, example: Example, context: Context) -> Example:
        image, size = _float_image(example), geometry.image_size(example)
        side = context.uniform(self.min_patch_size, self.max_patch_size, dtype=tf.int32)
        corner = geometry.draw_pair(context, 0, size) - side // 2
        stddev = 255 * context.uniform(self.min_gaussian_stddev, self.max_gaussian_stddev)
        skip, seed = context.chance(self.random_coef), context.seed()

        def patched() -> tf.Tensor:
            noisy = image + tf.random.stateless_normal(tf.shape(image), seed, stddev=stddev)
            inside = _squares(size, corner[None], side)
            return _where(inside, tf.clip_by_value(noisy, 0.0, 255.0), image)

        return {**example, F.image: tf.cond(skip, lambda: image, patched)}
