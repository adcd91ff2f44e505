"""Generated images, which stand for inputs that lie outside the training distribution."""

import functools
import math

import tensorflow as tf

from bakeline.data.layouts.segmentation import NOISE_KINDS
from bakeline.data.tf.example import Context

_PERLIN_SHRINK = 5
_PERLIN_CELL = 8  # pixels between gradients, before enlarging


def _normal(size: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return 255 * tf.random.stateless_normal([size[0], size[1], 3], seed, mean=0.5)


def _uniform(size: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return tf.random.stateless_uniform([size[0], size[1], 3], seed, maxval=256)


def _perlin(size: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Gradient noise with the quintic fade (Perlin, 2002), made small and then enlarged."""
    small = tf.maximum(size // _PERLIN_SHRINK, 1)
    nodes = small // _PERLIN_CELL + 2
    angles = tf.random.stateless_uniform([nodes[0], nodes[1], 3], seed, maxval=2 * math.pi)
    rows, columns = tf.range(small[0]), tf.range(small[1])

    def offsets(pixels: tf.Tensor) -> tf.Tensor:
        return (tf.cast(pixels % _PERLIN_CELL, tf.float32) + 0.5) / _PERLIN_CELL

    def weight(offset: tf.Tensor) -> tf.Tensor:
        t = 1 - tf.abs(offset)
        return t**3 * (t * (6 * t - 15) + 10)

    def corner(down: int, right: int) -> tf.Tensor:
        angle = tf.gather(angles, rows // _PERLIN_CELL + down)
        angle = tf.gather(angle, columns // _PERLIN_CELL + right, axis=1)
        y, x = offsets(rows)[:, None, None] - down, offsets(columns)[None, :, None] - right
        return weight(y) * weight(x) * (y * tf.sin(angle) + x * tf.cos(angle))

    noise = corner(0, 0) + corner(0, 1) + corner(1, 0) + corner(1, 1)  # within sqrt(1/2) of 0
    return tf.image.resize(255 * (0.5 + noise * math.sqrt(0.5)), size)


KINDS = dict(zip(NOISE_KINDS, (_normal, _uniform, _perlin), strict=True))


def generate(kind: tf.Tensor, size: tf.Tensor, context: Context) -> tf.Tensor:
    """Returns uint8 [H, W, 3] for a scalar string of KINDS and an int32 [2] size."""
    seed = context.seed()
    index = tf.argmax(tf.equal(kind, list(KINDS)), output_type=tf.int32)
    image = tf.switch_case(index, [functools.partial(make, size, seed) for make in KINDS.values()])
    image.set_shape([None, None, 3])
    return tf.saturate_cast(image, tf.uint8)
