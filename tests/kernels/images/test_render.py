"""The fused image kernel against NumPy and colorsys, one op after another."""

import colorsys

import ml_dtypes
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
        shown = resized(resized(window, middles[i], nearest=True)[:, ::step], ends[i], nearest=True)
        np.testing.assert_array_equal(planes, shown.transpose(2, 0, 1)[[2, 0][: 2 - i]])


def test_float16_is_rounded_as_by_numpy(executor):
    values = np.random.default_rng(0).integers(0x32000000, 0x48000000, (30, 40, 3), np.uint32)
    values[:10] &= 0xFFFFF000  # ties
    values = values.view(np.float32) * np.array([1, -1, 1], np.float32)

    def job(stream):
        made = render.images([values], [], np.dtype(np.float16), stream, channels_first=True)
        return stream.download([made.stack])[0]

    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(executor.run(job)[0], np.moveaxis(values, 2, 0).astype("f2"))


def rendered(executor, sources, ops, dtype=np.float32, **options):
    def job(stream):
        return stream.download(
            render.images(sources, ops, np.dtype(dtype), stream, **options).each()
        )

    return executor.run(job)


def moved(executor, sources, ops, sizes, dtype=np.uint8):
    """The sources' channels, as planes."""
    planes = [np.moveaxis(source, 2, 0).copy() for source in sources]
    chosen, shapes = np.tile([0, 1, 2], (len(sizes), 1)), np.insert(sizes, 0, 3, axis=1)

    def job(stream):
        made = render.planes(planes, chosen, shapes, ops, np.dtype(dtype), stream)
        return stream.download(made.each())

    return [np.moveaxis(each, 0, 2) for each in executor.run(job)]


def random_images(rng, sizes):
    return [rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes]


@pytest.mark.parametrize("sampler", [None, "resize", "resample"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_sources_of_any_dtype_may_be_gray(executor, sampler, dtype):
    rng = np.random.default_rng(0)
    sizes, ends = rng.integers(1, 40, (2, 6, 2))
    sources = [
        rng.integers(0, 256 if dtype == np.uint8 else 65536, (*size, channels)).astype(dtype)
        for size, channels in zip(sizes, [1, 3] * 3, strict=True)
    ]
    ops = [render_ops.flip(sizes, 1, np.ones(6, bool))]
    if sampler == "resize":
        ops.append(render_ops.resize(sizes, ends, align_corners=False))
    elif sampler:
        ops.append(render_ops.resample(sizes, ends, antialias=True))
    wide = [np.broadcast_to(s, (*s.shape[:2], 3)).astype(np.float32) for s in sources]
    results = rendered(executor, sources, ops), rendered(executor, wide, ops)
    for got, same, image, end in zip(*results, wide, ends, strict=True):
        np.testing.assert_array_equal(got, same)
        if sampler != "resample":
            wanted = resized(image[:, ::-1], end) if sampler else image[:, ::-1]
            np.testing.assert_allclose(got, wanted, atol=0.3)


@pytest.mark.parametrize("source", [np.zeros((2, 2, 4), np.uint8), np.zeros((2, 2, 3), np.float16)])
def test_another_kind_of_source_is_refused(source):
    with pytest.raises(ValueError, match="Cannot render"):
        rendered(streams.Cpu(), [source], [])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float16, ml_dtypes.bfloat16, np.float32])
def test_each_dtype_and_layout_of_the_result(executor, dtype):
    rng, most = np.random.default_rng(0), 255 if dtype == np.uint8 else 65000
    sources = [rng.uniform(0, most, (*size, 3)).astype(np.float32) for size in [(7, 19), (33, 5)]]
    stored = np.uint16 if dtype == ml_dtypes.bfloat16 else dtype
    wanted = [source.astype(dtype).view(stored) for source in sources]
    for channels, is_first in [(3, False), (3, True), (1, False), (1, True)]:
        results = rendered(executor, sources, [], dtype, channels=channels, channels_first=is_first)
        for got, image in zip(results, wanted, strict=True):
            image = np.moveaxis(image[..., :channels], 2, 0 if is_first else 2)
            np.testing.assert_array_equal(got, image, strict=True)
    for planes in (sources, [source.astype(np.uint16) for source in sources]):
        results = moved(executor, planes, [], np.array([[7, 19], [33, 5]]), dtype)
        for got, each in zip(results, planes, strict=True):
            np.testing.assert_array_equal(got, each.astype(dtype).view(stored), strict=True)


@pytest.mark.parametrize(("gamma", "gain"), [(0.4, 1), (2.2, 1.5), (1, 0.5), (0, 0.5)])
def test_gamma(executor, gamma, gain):
    ramp = np.arange(258 * 3, dtype=np.float32).reshape(6, 43, 3) // 3
    op = render_ops.gamma(2, gamma, gain).only(np.array([True, False]))
    changed, left = rendered(executor, [ramp, ramp], [op])
    wanted = np.clip(255 * gain * (np.float64(ramp) / 255) ** gamma, 0, 255)
    np.testing.assert_allclose(changed, wanted, atol=1e-3)
    np.testing.assert_array_equal(left, ramp)


def test_to_gray_does_not_clip(executor):
    image = np.random.default_rng(0).uniform(-500, 900, (5, 37, 3)).astype(np.float32)
    op = render_ops.to_gray(2).only(np.array([False, True]))
    left, gray = rendered(executor, [image, image], [op])
    np.testing.assert_allclose(gray, image @ np.tile([[0.2989], [0.587], [0.114]], 3), atol=1e-3)
    np.testing.assert_array_equal(left, image)


def patched(image, regions, fill):
    image = image.astype(float)
    for top, left, bottom, right in np.maximum(regions, 0):
        image[top:bottom, left:right] = fill
    return image


@pytest.mark.parametrize("count", [0, 1, 10, 70])
@pytest.mark.parametrize("sampler", [None, "resize", "warp"])
def test_patches_before_and_after_other_ops(executor, sampler, count):
    rng = np.random.default_rng(count)
    sizes, windows, middles = rng.integers(9, 40, (3, 4, 2))
    middles = {None: windows, "resize": middles, "warp": windows[:, ::-1]}[sampler]
    sources, corners = random_images(rng, sizes), rng.integers(-6, 6, (4, 2))
    starts = rng.integers(-3, 30, (2, 4, count, 2))
    early, late = np.concatenate([starts, starts + rng.integers(-1, 12, starts.shape)], axis=3)
    fills, chosen, every = rng.integers(0, 256, (4, 3)), np.arange(4) != 1, np.ones(4, bool)
    samplers = {
        "resize": render_ops.resize(windows, middles, align_corners=False),
        "warp": render_ops.quarter_turn(windows, every),
    }
    ops = [
        render_ops.patches(sizes, early, fills).only(chosen),
        render_ops.flip(sizes, 1, every),
        render_ops.window(sizes, corners, windows, 7),
        render_ops.affine(4, 0.5, 3),
        *([samplers[sampler]] if sampler else []),
        render_ops.patches(middles, late, [1, 2, 3]),
        render_ops.flip(middles, 0, every),
        render_ops.window(middles, corners, middles, 9),
    ]
    for i, got in enumerate(rendered(executor, sources, ops)):
        image = patched(sources[i], early[i] * chosen[i], fills[i])[:, ::-1]
        image = windowed(image, corners[i], windows[i], 7) * 0.5 + 3
        image = np.rot90(image) if sampler == "warp" else resized(image, middles[i])
        image = windowed(patched(image, late[i], [1, 2, 3])[::-1], corners[i], middles[i], 9)
        np.testing.assert_allclose(got, image, atol=0.01)
    planes = moved(executor, sources, ops[:1], sizes)
    assert all(map(np.array_equal, planes, sources))


def test_quarter_turns_are_exact(executor):
    sizes = np.array([[1, 1], [1, 9], [13, 6], [301, 517], [5, 8], [4, 7]])
    sources = random_images(np.random.default_rng(0), sizes)
    first = render_ops.quarter_turn(sizes, np.arange(6) != 4)
    second = render_ops.quarter_turn(first.sizes, np.arange(6) > 1).only(np.arange(6) > 3)
    wanted = [np.rot90(image, n) for image, n in zip(sources, [1, 1, 1, 1, 1, 2], strict=True)]
    images = rendered(executor, sources, [first, second], np.uint8)
    planes = moved(executor, sources, [first, second], second.sizes)
    for image, plane, turned in zip(images, planes, wanted, strict=True):
        np.testing.assert_array_equal(image, turned, strict=True)
        np.testing.assert_array_equal(plane, turned, strict=True)


@pytest.mark.parametrize("like_image", [False, True])
def test_a_layer_follows_only_the_moves(executor, like_image):
    sizes, corners, two = np.array([[9, 13]]), np.array([[-2, -3]]), np.array([2.0])
    layer = np.random.default_rng(0).random((9, 13, 1), np.float32)
    ops = [
        render_ops.affine(1, 2, 5),
        render_ops.window(sizes, corners, sizes, None),
        render_ops.blur(sizes, two),
        render_ops.sharpen(sizes, two),
        render_ops.patches(sizes, np.array([[[0, 0, 7, 7]]]), 4),
        render_ops.contrast(two),
        render_ops.look_up(sizes, np.array([[0, 0, 9, 13]]), lambda *_: 1, np.array([False])),
        render_ops.window(sizes, -corners // 2, sizes, 7),
        render_ops.warp(sizes, np.array([[[1.0, 0, 0], [0, 1, -1]]]), sizes, 8),
        render_ops.resize(sizes, sizes + 4, align_corners=False),
    ]
    before = [op.words.copy() for op in ops]
    layer_ops = render_ops.for_layer(ops, like_image=like_image)
    (got,) = rendered(executor, [layer], layer_ops, channels=1)
    for corner, fill in [((-2, -3), layer.mean()), ((1, 1), 7), ((0, -1), 8)]:
        layer = windowed(layer, corner, sizes[0], fill * like_image)
    np.testing.assert_allclose(got, resized(layer, sizes[0] + 4), atol=1e-5)
    np.testing.assert_array_equal([op.words for op in ops], before)


def everything(stream, seed):
    """Each op on some of the images, in a random order, and then drawn onto canvases."""
    rng = np.random.default_rng(seed)
    sizes, middles = rng.integers(3, 70, (2, 4, 2))
    sources = [rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes]
    sources[1] = sources[1][..., :1]
    factors, regions = rng.uniform(0.2, 2, 4), np.hstack([middles // 3, middles])
    matrices = np.eye(2, 3) + rng.uniform(-1, 1, (4, 2, 3)) * [0.4, 0.4, 5]
    later = [
        render_ops.warp(middles, matrices, middles, [1, 2, 3]),
        render_ops.warp(middles, matrices, middles, 9, regions),
        render_ops.blur(middles, factors),
        render_ops.sharpen(middles, factors),
        render_ops.from_gray(factors),
        render_ops.gamma(4, 1 + factors, 1.1),
        render_ops.to_gray(4),
        render_ops.patches(middles, np.stack([regions // 2, regions + 9], axis=1), 5),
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
    typed = [source.astype([np.uint8, np.uint16, np.float32][seed % 3]) for source in sources]
    render.draw(typed, ops, [*canvases, None], corners, stream, [1, 0.3, 1, 1], stencils)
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
