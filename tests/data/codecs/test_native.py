"""The native decoders against the graph forms, Pillow, and the values that a file was made of."""

import functools
import io
import logging
import struct
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import skimage
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from bakeline.data.codecs import images, refusals
from bakeline.data.codecs.images import DEFAULT_OPTIONS, ImageOptions
from bakeline.data.tf.codecs import exif, label_png, messages
from bakeline.data.tf.codecs import images as graph_images
from bakeline.errors import DataError
from bakeline.kernels.images import jpeg_headers
from bakeline.kernels.runtime import pinned, pools
from tests.data.codecs import png_files
from tests.data.codecs.pictures import as_shown, as_stored, claiming, tagged
from tests.data.codecs.png_files import CHANNELS, GRAY, KINDS, PALETTE, RGB, chunk, png
from tests.detection_records import pixels

DEEP, UPRIGHT = ImageOptions(keep_16_bits=True), ImageOptions(apply_exif_orientation=True)
FAST, SMALL = ImageOptions(dct_method="INTEGER_FAST"), ImageOptions(max_pixels=2000)
WEBP = ["WEBP"] if hasattr(tf.io, "decode_webp") else []

FORMS = {  # the native one, and the graph's
    "rgb": (images.decode_image, graph_images.decode_image),
    "gray": (
        functools.partial(images.decode_image, channels=1),
        functools.partial(graph_images.decode_image, channels=1),
    ),
    "labels": (images.decode_labels, graph_images.decode_labels),
    "mask": (images.decode_mask, lambda f, o: graph_images.decode_masks(f[None], 0, 0, o)[0]),
}


@functools.cache
def traced(function, *arguments):
    one_file = tf.function(lambda file: function(file, *arguments), autograph=False)
    return one_file.get_concrete_function(tf.TensorSpec([], tf.string))


def on_graph(form, file, options):
    """The pixels, or the message that a pipeline gives."""
    try:
        return traced(FORMS[form][1], options)(tf.constant(file)).numpy()
    except tf.errors.InvalidArgumentError as error:
        message = messages.with_jpeg_cause(messages.plain_message(error.message), [file])
        return message.replace(graph_images.NO_IMAGE, refusals.no_image())


def native(form, file, options):
    try:
        return FORMS[form][0](file, options)
    except DataError as error:
        return str(error)


def agreed(form, file, options=DEFAULT_OPTIONS):
    """What both forms give, whether the native one is given bytes or a view into an array."""
    expected = on_graph(form, file, options)
    for given in (file, np.frombuffer(bytearray(b"\xff" + file + b"\xff\xd9"), np.uint8)[1:-2]):
        result = native(form, given, options)
        if isinstance(expected, str) or isinstance(result, str):
            assert str(result) == str(expected)
        else:
            assert_array_equal(result, expected, strict=True)
            assert result.flags.c_contiguous and result.flags.writeable
    return result


def saved(file_format, mode="RGB", image=None, **options):
    file = io.BytesIO()
    image = Image.fromarray(pixels(19, 27) if image is None else image)
    image.convert(mode).save(file, file_format, **options)
    return file.getvalue()


def random_png(depth, color_type, size=(9, 13), *, interlaced=False, transparent=False, **chunks):
    """The file, its stored values, and the colours that those stand for."""
    rng = np.random.default_rng(depth)
    values = rng.integers(2**depth, size=(*size, CHANNELS[color_type]))
    values[0, :2], values[-1] = 0, values[-1, :, :1]
    colors = np.broadcast_to(values[..., : 1 if values.shape[2] < 3 else 3], (*size, 3))
    colors = colors * (65535 // (2**depth - 1))
    if color_type == PALETTE:
        palette = rng.integers(256, size=(2**depth, 3))
        chunks["PLTE"], colors = palette.astype(np.uint8).tobytes(), palette[values[..., 0]] * 257
    if transparent and color_type in (GRAY, RGB, PALETTE):
        chunks["tRNS"] = bytes(2 * CHANNELS[color_type])
    return png(values, depth, color_type, interlaced, **chunks), values, colors


@pytest.mark.parametrize(("interlaced", "transparent"), [(False, False), (True, True)])
@pytest.mark.parametrize(("depth", "color_type"), KINDS)
def test_every_kind_of_png(depth, color_type, interlaced, transparent):
    for size in [(1, 1), (9, 13), (130, 131)]:
        file, values, colors = random_png(
            depth, color_type, size, interlaced=interlaced, transparent=transparent
        )
        assert_array_equal(agreed("rgb", file, DEEP), colors)
        assert_array_equal(agreed("rgb", file), colors >> 8)
        if depth <= 8:
            pillows = Image.open(io.BytesIO(file)).convert("RGBA")
            assert_array_equal(colors >> 8, np.asarray(pillows)[..., :3])
        luma = colors @ [[0.299], [0.587], [0.114]]
        assert_allclose(agreed("gray", file, DEEP), luma, atol=260)
        assert_allclose(agreed("gray", file), luma / 257, atol=1.1)
        shown = values[..., : 1 if values.shape[2] < 3 else 3]
        assert_array_equal(agreed("mask", file), shown.any(axis=2))
        agreed("labels", file)
        assert images.has_palette(file) == (color_type == PALETTE)
        assert images.has_palette(file) == traced(label_png.has_palette)(tf.constant(file))


@pytest.mark.parametrize(("depth", "color_type"), KINDS)
def test_labels_are_the_stored_numbers(depth, color_type):
    ids = np.random.default_rng(0).integers(min(2**depth, 256), size=(5, 11, 1))
    chunks = {"PLTE": b"\xff" * 3} if color_type == PALETTE else {}
    file = png(ids.repeat(CHANNELS[color_type], axis=2), depth, color_type, **chunks)
    assert_array_equal(agreed("labels", file), ids)


@pytest.mark.parametrize(
    "chunks",
    [{"sRGB": b"\0"}, *({"gAMA": struct.pack(">I", n)} for n in (0, 45455, 97000, 220000))],
    ids=str,
)
def test_colours_are_mixed_to_gray_by_the_files_gamma(chunks):
    for color_type in (RGB, PALETTE):
        file = random_png(8, color_type, (40, 50), **chunks)[0]
        agreed("gray", file)
        agreed("rgb", file)


def test_the_standard_colour_profile_counts_as_a_gamma():
    photo = Path(skimage.data_dir, "astronaut.png").read_bytes()
    assert b"iCCP" in photo
    agreed("gray", photo)
    agreed("gray", random_png(8, RGB, iCCP=b"name\0\0damaged")[0])


def odd_pngs():
    start, rows = png_files.parts(np.arange(60).reshape(6, 10), 8, GRAY)
    packed, end = zlib.compress(rows), chunk("IEND")
    data, text = chunk("IDAT", packed), chunk("tEXt", b"a\0b")
    halves = chunk("IDAT", packed[:9]), chunk("IDAT", packed[9:])
    readable = {
        "trailing bytes": data + end + b"more",
        "bad ancillary checksums": text[:-1] + b"?" + data + text[:-1] + b"?" + end,
        "bad ancillary chunks": chunk("iCCP", b"x") + chunk("tRNS", b"x") + data + end,
        "unknown ancillary chunk": chunk("zzZz", b"x") + data + end,
        "split pixels": halves[0] + chunk("IDAT") + halves[1] + end,
        "too many rows": chunk("IDAT", zlib.compress(rows * 2)) + end,
        "bytes after the rows": chunk("IDAT", packed + b"more") + end,
        "pixels twice": data + text + data + end,
        "data in the end": data + chunk("IEND", b"x"),
    }
    refused = {
        "no end": data,
        "no pixels": end,
        "bad end": data + end[:-1] + b"?",
        "bad checksum": data[:-1] + b"?" + end,
        "too few rows": chunk("IDAT", zlib.compress(rows[:-1])) + end,
        "unknown filter": chunk("IDAT", zlib.compress(b"\x09" + rows[1:])) + end,
        "interrupted pixels": halves[0] + text + halves[1] + end,
        "unknown critical chunk": data + chunk("ZZZZ") + end,
        "bad name": chunk("z1zz") + data + end,
    }
    files = {**readable, **refused}
    return [pytest.param(start + files[name], name in readable, id=name) for name in files]


@pytest.mark.parametrize(("file", "is_readable"), odd_pngs())
def test_an_odd_png_is_read_or_refused_as_on_the_graph(file, is_readable):
    for form in FORMS:
        assert isinstance(agreed(form, file), np.ndarray) == is_readable


def test_an_index_beyond_the_palette_is_black():
    file = png(np.array([[0, 1, 200]]), 8, PALETTE, PLTE=b"\x09" * 6)
    assert_array_equal(agreed("rgb", file)[0, :, 0], [9, 9, 0])


def without(file, marker):
    at = file.index(marker)
    return file[:at] + file[at + 2 + int.from_bytes(file[at + 2 : at + 4], "big") :]


def with_sampling(file, factors):
    """The scan then gives other blocks than it was written for, which is no error."""
    at = file.index(b"\xff\xc0") + 11
    return file[:at] + bytes([factors]) + file[at + 1 :]


JPEG = saved("JPEG")
JPEGS = {
    **{kind: saved("JPEG", subsampling=kind) for kind in ("4:4:4", "4:2:2", "4:2:0")},
    "one pixel": saved("JPEG", image=pixels(1, 1)),
    "progressive": saved("JPEG", progressive=True),
    "gray": saved("JPEG", "L"),
    "restarts": saved("JPEG", restart_marker_blocks=1),
    "stored as RGB": bytes(imagecodecs.jpeg8_encode(pixels(19, 27), outcolorspace="RGB")),
    "CMYK": saved("JPEG", "CMYK"),
    "YCCK": bytes(
        imagecodecs.jpeg8_encode(pixels(19, 27, 4), colorspace="CMYK", outcolorspace="YCCK")
    ),
    "CMYK without Adobe's marker": without(saved("JPEG", "CMYK"), b"\xff\xee"),
    "no Huffman tables": functools.reduce(without, [b"\xff\xc4"] * 4, JPEG),
    "trailing bytes": JPEG + b"more\xff\xd8",
    "bytes before the end": JPEG[:-2] + bytes(40) + JPEG[-2:],
    "bytes between segments": JPEG.replace(b"\xff\xc0", b"more\xff\xff\xc0"),
    "a short scan": JPEG[:-90] + JPEG[-2:],
}


@pytest.mark.parametrize("name", JPEGS)
def test_every_kind_of_jpeg(name):
    file = JPEGS[name]
    for options in (DEFAULT_OPTIONS, FAST, DEEP):
        assert isinstance(agreed("rgb", file, options), np.ndarray)
    if "Adobe" not in name:  # Pillow takes all CMYK to be Adobe's.
        assert_allclose(np.int32(agreed("rgb", file)), as_stored(file), atol=1)
    for form in ("gray", "mask", "labels"):
        agreed(form, file)


def test_a_rare_subsampling_is_read():
    file = with_sampling(saved("JPEG", image=np.full((40, 40, 3), 128, np.uint8)), 0x32)
    assert agreed("rgb", file).shape == (40, 40, 3)


@pytest.mark.parametrize("kind", ["lossless", "12-bit"])
def test_a_rare_jpeg_is_refused_by_its_kind(kind):
    options = {"lossless": True} if kind == "lossless" else {"bitspersample": 12}
    gray = pixels(16, 16)[..., 0].astype(np.uint8 if kind == "lossless" else np.uint16)
    file = bytes(imagecodecs.jpeg8_encode(gray, **options))
    for form in ("rgb", "gray", "mask"):
        assert agreed(form, file).startswith(f"The JPEG is {kind},")


def animation(file_format, **options):
    later = [Image.fromarray(pixels(19, 27, seed=1))]
    return saved(file_format, save_all=True, append_images=later, **options)


def patched(file, offset, layout, *values):
    data = bytearray(file)
    struct.pack_into(layout, data, offset, *values)
    return bytes(data)


GIF = saved("GIF")
OTHERS = {
    **{f"BMP {mode}": saved("BMP", mode) for mode in ("L", "P", "RGB", "RGBA")},
    "BMP top down": patched(saved("BMP"), 22, "<i", -19),
    **{f"GIF {mode}": saved("GIF", mode) for mode in ("1", "L", "P")},
    "GIF animated": animation("GIF"),
    "GIF on a larger screen": patched(GIF, 6, "<HH", 40, 30),
    "GIF on a smaller screen": patched(GIF, 6, "<HH", 4, 3),
    "GIF transparent": saved("GIF", "L", transparency=3),
    "GIF off centre": patched(GIF, GIF.index(b",\0\0\0\0") + 1, "<HH", 5, 2),
}
if WEBP:
    OTHERS |= {
        "WEBP lossy": saved("WEBP"),
        "WEBP lossless": saved("WEBP", lossless=True),
        "WEBP alpha": saved("WEBP", "RGBA", pixels(19, 27, 4)),
        "WEBP animated": animation("WEBP"),
    }


@pytest.mark.parametrize("name", OTHERS)
def test_the_rare_formats(name):
    file = OTHERS[name]
    for form, options in [("gray", DEFAULT_OPTIONS), ("rgb", DEEP), ("mask", DEFAULT_OPTIONS)]:
        agreed(form, file, options)
    image = agreed("rgb", file)
    if not name.endswith(("screen", "transparent", "centre")):
        assert_array_equal(image, as_stored(file))
        assert images.header(file) == ((19, 27), 1)


@pytest.mark.parametrize(
    "file",
    [
        *(b"", b"/9j/4AAQ", b"GIF?" + bytes(40), b"\x89PNG\n\x1a\n" + bytes(40)),
        *(saved("BMP", "1"), patched(saved("BMP", "L"), 30, "<H", 1), saved("BMP") + b"\0"),
        saved("TIFF"),
    ],
    ids=lambda file: f"{file[:4]} {len(file)}",
)
def test_what_is_no_usable_image_is_refused_in_the_same_words(file):
    for form in FORMS:
        assert isinstance(agreed(form, file), str)
    assert not images.has_palette(file)


WHOLE = {
    **{name: JPEGS[name] for name in ("4:2:0", "progressive", "restarts", "CMYK")},
    "PNG": random_png(8, RGB, tEXt=b"a\0b")[0],
    "PNG palette": random_png(4, PALETTE, interlaced=True, transparent=True)[0],
    **{name: OTHERS[name] for name in OTHERS if name in ("BMP P", "GIF P", "WEBP lossy")},
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_file_that_is_cut_off_fails_as_on_the_graph(name):
    file = WHOLE[name]
    anywhere = np.random.default_rng(0).integers(len(file), size=20).tolist()
    for length in [*range(0, 40, 3), *anywhere, *range(-14, 0)]:
        for form in FORMS:
            agreed(form, file[:length], SMALL)
        agreed("rgb", file[:length])
        images.header(file[:length])


def damaged(file, count, first=0):
    rng = np.random.default_rng(0)
    for at in rng.integers(first, len(file), count).tolist():
        yield file[:at] + bytes([file[at] ^ 1 << int(rng.integers(8))]) + file[at + 1 :]


@pytest.mark.parametrize("name", ["PNG", "PNG palette"])
def test_a_png_with_a_flipped_bit_is_read_or_refused_as_on_the_graph(name):
    for file in damaged(WHOLE[name], 100):
        for form in FORMS:
            agreed(form, file, SMALL)


@pytest.mark.parametrize("name", ["4:2:0", "progressive", "restarts", "CMYK"])
def test_a_jpeg_with_a_flipped_bit_is_read_or_refused_as_on_the_graph(name):
    """Releases of libjpeg-turbo differ in what they make of damaged coefficients."""
    for file in damaged(WHOLE[name], 150):
        result, expected = native("rgb", file, SMALL), on_graph("rgb", file, SMALL)
        assert np.shape(result) == np.shape(expected)


@pytest.mark.parametrize("name", OTHERS)
def test_damage_to_a_rare_format_gives_pixels_or_a_data_error(name):
    for file in damaged(OTHERS[name][:60], 40):
        native("rgb", file + OTHERS[name][60:], SMALL)


@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", *WEBP])
def test_each_orientation(file_format, endian):
    for tag in range(10):
        file = tagged(file_format, tag, endian=endian)
        assert_array_equal(agreed("rgb", file, UPRIGHT), as_shown(file))
        assert_array_equal(agreed("rgb", file), as_stored(file))
        assert images.header(file) == ((6, 8), tag if 1 <= tag <= 8 else 1)
        gray = tagged(file_format, tag, pixels()[..., 0], endian)
        for form in ("gray", "labels", "mask"):
            agreed(form, gray, UPRIGHT)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
def test_a_damaged_tag_is_read_as_on_the_graph(file_format):
    whole = tagged(file_format, 6)
    end = whole.index(b"a camera")
    files = [file + whole[end:] for file in damaged(whole[:end], 150, 3)]
    files += [whole[:length] for length in range(end)]
    stops = np.cumsum([len(file) for file in files])
    data = np.frombuffer(bytearray(b"".join(files)), np.uint8)
    found = jpeg_headers.describe(data, np.column_stack([[0, *stops[:-1]], stops]))[:, 3]
    assert_array_equal(found, [traced(exif.orientation)(tf.constant(file)) for file in files])
    assert {1, 6} <= set(found)


def test_an_exif_block_leaves_a_jpeg_to_the_quick_decoders():
    for size, sort in [((48, 64), jpeg_headers.HARDWARE_OK), ((6, 8), jpeg_headers.CPU_OK)]:
        data = np.frombuffer(bytearray(tagged("JPEG", 6, pixels(*size))), np.uint8)
        found = jpeg_headers.describe(data, np.array([[0, len(data)]]))
        assert_array_equal(found, np.array([[sort, *size, 6]], np.int64), strict=True)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "GIF", "BMP", *WEBP])
def test_the_limit_is_exact(file_format):
    options = ImageOptions(max_pixels=48)
    assert agreed("rgb", tagged(file_format, 1), options).shape == (6, 8, 3)
    larger = tagged(file_format, 1, pixels(7, 8))
    assert "of 7 8 pixels" in agreed("rgb", larger, options)
    assert isinstance(agreed("mask", larger, options), str)  # a refusal


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "GIF", "BMP"])
def test_a_header_that_claims_gigabytes_is_refused_before_they_are_allocated(file_format):
    file = claiming(file_format, 60_000)
    for form in FORMS:
        assert isinstance(agreed(form, file), str)
        tracemalloc.start()
        native(form, file, DEFAULT_OPTIONS)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 1 << 20
    assert images.header(file) == ((60_000, 60_000), 1)


@pytest.mark.parametrize("options", [DEFAULT_OPTIONS, DEEP])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_raw_pixels(channels, options):
    file = pixels(channels=channels).tobytes()
    wrapped = graph_images.wrap_raw_pixels(*map(tf.constant, (file, "raw", 6, 8)))
    expected = on_graph("rgb", wrapped.numpy(), options)
    assert_array_equal(images.raw_pixels(file, 6, 8, options), expected, strict=True)
    for height, width in [(6, 7), (0, 8), (-6, -8)]:
        assert images.raw_pixels(file, height, width, options) is None
    with pytest.raises(DataError, match="of 6 8 pixels"):
        images.raw_pixels(file, 6, 8, ImageOptions(max_pixels=47))


@pytest.fixture
def pool():
    token = pinned.host_pool.set(pool := pinned.ordinary_pool())
    yield pool
    pinned.host_pool.reset(token)


def test_large_results_come_from_the_pool(pool):
    image = pixels(512, 600)
    for file_format, mode in [("JPEG", "RGB"), ("PNG", "RGB"), ("PNG", "RGBA"), ("PNG", "L")]:
        file = saved(file_format, mode, image)
        assert pool.holds(images.decode_image(file, DEFAULT_OPTIONS))
        assert pool.holds(images.decode_mask(file, DEFAULT_OPTIONS))
    assert pool.holds(images.decode_labels(file, DEFAULT_OPTIONS))


def test_a_corrupt_png_returns_its_buffer(pool):
    whole = saved("PNG", "L", pixels(512, 600))
    for _ in range(5):
        assert "corrupt" in native("labels", patched(whole, 9000, "<I", 0), DEFAULT_OPTIONS)
    assert pool.held_bytes == pools.capacity_for(512 * 600)


def test_nothing_is_printed_or_logged(capfd, caplog, recwarn):
    files = [*JPEGS.values(), *OTHERS.values(), *(case.values[0] for case in odd_pngs())]
    files += [file for whole in WHOLE.values() for file in damaged(whole, 30)]
    with caplog.at_level(logging.INFO):
        for file in files:
            native("rgb", file, SMALL)
            images.header(file)
    assert (capfd.readouterr().err, caplog.text, recwarn.list) == ("", "", [])


def test_it_needs_no_tensorflow():
    code = "import sys; sys.modules['tensorflow'] = None; import bakeline.data.codecs.images"
    subprocess.run([sys.executable, "-c", code], check=True)
