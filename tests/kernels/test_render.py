"""The fused image kernel against NumPy and colorsys, one op after another."""

import colorsys

import numpy as np
import pytest

from bakeline.kernels.images import render, render_ops
from bakeline.kernels.runtime import streams


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def executor(request):
    return streams.Cpu() if request.param == "cpu" else streams.gpu(0)


def windowed(image, corner, size, fill):
    canvas = np.full((300, 300, image.shape[2]), fill, float)
    canvas[100 : 100 + len(image), 100 : 100 + image.shape[1]] = image
    return canvas[100 + corner[0] :, 100 + corner[1] :][: size[0], : size[1]]


def resized(image, size, *, nearest=False):
    for axis in range(2):
        old = image.shape[axis]
        at = np.arange(size[axis], dtype=np.float32) * (np.float32(old) / np.float32(size[axis]))
        low, high = (
            image.take(np.minimum(f(at), old - 1).astype(int), axis) for f in (np.floor, np.ceil)
        )
        image = low if nearest else low + (high - low) * (at % 1).reshape(-1, *[1] * (2 - axis))
    return image


def in_hsv(image, turn=0, factor=1):
    def change(pixel):
        hue, saturation, value = colorsys.rgb_to_hsv(*pixel)
        return colorsys.hsv_to_rgb((hue + turn) % 1, min(saturation * factor, 1), value)

    return np.apply_along_axis(change, 2, image)


@pytest.mark.parametrize("seed", range(4))
def test_one_pass_equals_the_ops_in_turn(executor, seed):
    rng = np.random.default_rng(seed)
    sizes, windows, middles, ends = rng.integers(1, 30, (4, 3, 2))
    corners, flips, factors = rng.integers(-6, 6, (3, 2)), rng.random(3) < 0.5, rng.uniform(0, 2, 3)
    sources = [rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes]
    masks = [source.transpose(2, 0, 1).copy() for source in sources]
    ops = [
        render_ops.window(sizes, corners, windows, 7),
        render_ops.hue(factors),
        render_ops.resize(windows, middles, align_corners=False),
        render_ops.flip(middles, 1, flips),
        render_ops.contrast(factors),
        render_ops.resize(middles, ends, align_corners=False),
        render_ops.saturation(factors),
    ]

    def job(stream):
        images = render.images(sources, ops, np.dtype(np.float32), stream)
        chosen, shapes = np.tile([2, 0], (3, 1)), np.column_stack([[2, 1, 0], ends])
        planes = render.planes(masks, chosen, shapes, ops, np.dtype(np.uint8), stream, 7)
        return stream.download(images.rows), stream.download(planes.rows)

    for i, (got, planes) in enumerate(zip(*executor.run(job), strict=True)):
        window, step = windowed(sources[i], corners[i], windows[i], 7), -1 if flips[i] else 1
        image = resized(in_hsv(window, turn=factors[i]), middles[i])[:, ::step]
        mean = image.mean(axis=(0, 1))
        image = resized(np.clip((image - mean) * factors[i] + mean, 0, 255), ends[i])
        np.testing.assert_allclose(got, in_hsv(image, factor=factors[i]), atol=0.01)
        moved = resized(resized(window, middles[i], nearest=True)[:, ::step], ends[i], nearest=True)
        np.testing.assert_array_equal(planes, moved.transpose(2, 0, 1)[[2, 0][: 2 - i]])


def test_float16_is_rounded_as_by_numpy(executor):
    values = np.random.default_rng(0).integers(0x32000000, 0x48000000, (30, 40, 3), np.uint32)
    values[:10] &= 0xFFFFF000  # ties
    values = values.view(np.float32) * np.array([1, -1, 1], np.float32)

    def job(stream):
        made = render.images([values], [], np.dtype(np.float16), stream, channels_first=True)
        return stream.download([made.stack])[0]

    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(executor.run(job)[0], np.moveaxis(values, 2, 0).astype("f2"))


def everything(stream, seed):
    """Each op on some of the images, in a random order, and then drawn onto canvases."""
    rng = np.random.default_rng(seed)
    sizes, middles = rng.integers(3, 70, (2, 4, 2))
    sources = [rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes]
    factors, regions = rng.uniform(0.2, 2, 4), np.hstack([middles // 3, middles])
    matrices = np.eye(2, 3) + rng.uniform(-1, 1, (4, 2, 3)) * [0.4, 0.4, 5]
    later = [
        render_ops.warp(middles, matrices, middles, [1, 2, 3]),
        render_ops.warp(middles, matrices, middles, 9, regions),
        render_ops.blur(middles, factors),
        render_ops.sharpen(middles, factors),
        render_ops.from_gray(factors),
        render_ops.flip(middles, 0, factors > 1),
    ]
    ranks = render_ops.look_up(
        sizes, np.hstack([sizes // 3, sizes]), lambda _, n: n.cumsum(axis=1) % 256, factors > 0.5
    )
    ops = [ranks, render_ops.resample(sizes, middles, antialias=seed % 2)]
    ops += [later[k].only(rng.random(4) < 0.7) for k in rng.permutation(len(later))]
    canvases = [stream.upload(np.ones((80, 90, 3), np.float32)) for _ in range(3)]
    stencils = [stream.upload(rng.random((80, 90)) < 0.5), None, None, None]
    corners = np.array([[0, 0], [3, 9], [7, 1], [0, 0]])
    render.draw(sources, ops, [*canvases, None], corners, stream, [1, 0.3, 1, 1], stencils)
    maps = [stream.upload(np.zeros((80, 90, 1), np.uint8)) for _ in range(4)]
    render.draw_maps(
        [None, *(s[..., :1] for s in sources[1:])], ops, middles, maps, corners, stream, 7
    )
    return np.array(stream.download(canvases)), np.array(stream.download(maps))


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(6))
def test_the_devices_agree(seed):
    (images, maps), (wanted, wanted_maps) = (
        executor.run(lambda stream: everything(stream, seed))
        for executor in (streams.gpu(0), streams.Cpu())
    )
    np.testing.assert_allclose(images, wanted, atol=0.02)
    np.testing.assert_array_equal(maps, wanted_maps)
