"""The compiled PNG decoder against Pillow, and against the values that were stored."""

import io
import os
import zlib

import numpy as np
import pytest
from PIL import Image

from bakeline.data.codecs import png_batches
from bakeline.data.codecs.images import DEFAULT_OPTIONS
from bakeline.data.core.record_issues import RecordIssues
from bakeline.data.storage import random_access
from tests.data.codecs import png_files
from tests.support import run_python


def decoded(files, kind):
    data, spans, _ = random_access.joined(files)
    sizes = png_batches.plain_sizes(data, spans, kind, DEFAULT_OPTIONS)
    return png_batches.decode(data, spans, sizes, kind) if sizes.all() else None


def noise_with_every_filter(color_type, height, width):
    """Any bytes are valid rows. They are split over two chunks."""
    rng, channels = np.random.default_rng(width), png_files.CHANNELS[color_type]
    start, _ = png_files.parts(np.zeros((height, width, channels), int), 8, color_type)
    rows = rng.integers(256, size=(height, 1 + width * channels), dtype=np.uint8)
    rows[:, 0] = (np.arange(height) + width) % 5
    stream = zlib.compress(rows.tobytes())
    chunks = ("IDAT", stream[:7]), ("IDAT", stream[7:]), ("IEND", b"")
    return start + b"".join(png_files.chunk(*each) for each in chunks)


@pytest.mark.parametrize(
    "color_type", [png_files.GRAY, png_files.RGB, png_files.GRAY_ALPHA, png_files.RGBA]
)
def test_every_filter_is_undone(color_type):
    files = [noise_with_every_filter(color_type, 11, width) for width in (1, 2, 3, 14, 35)]
    for file, got in zip(files, decoded(files, png_batches.RGB), strict=True):
        np.testing.assert_array_equal(got, Image.open(io.BytesIO(file)).convert("RGB"))


def test_a_large_file_is_decoded_in_a_new_process():
    """There malloc unmaps a large block once it is freed. glibc is told to spoil small ones too."""
    code = """
from tests.data.codecs.test_png_batches import *
for side in (30, 1000):
    file = noise_with_every_filter(png_files.RGB, side, side)
    (got,) = decoded([file], png_batches.RGB)
    np.testing.assert_array_equal(got, Image.open(io.BytesIO(file)))
"""
    settings = {"MALLOC_PERTURB_": "165", "MALLOC_MMAP_THRESHOLD_": "131072"}
    result = run_python(code, env=os.environ | settings)
    assert result.returncode == 0, result.stderr


def test_a_palette_gives_its_indices_as_labels_and_is_left_to_others_as_colours():
    values = np.arange(12).reshape(3, 4)
    file = png_files.png(values, 8, png_files.PALETTE, PLTE=bytes(range(36)))
    np.testing.assert_array_equal(decoded([file], png_batches.VALUES)[0][..., 0], values)
    np.testing.assert_array_equal(decoded([file], png_batches.MASK)[0][..., 0], values > 0)
    assert decoded([file], png_batches.RGB) is None


def test_no_changed_or_cut_file_is_decoded():
    file = noise_with_every_filter(png_files.RGB, 3, 4)
    for at in range(len(file)):
        changed = file[:at] + bytes([file[at] ^ 1]) + file[at + 1 :]
        assert decoded([changed], png_batches.RGB) is None, at
        assert decoded([file[:at], file], png_batches.RGB) is None, at


def test_only_a_mask_that_is_asked_for_can_be_damaged():
    planes = np.random.default_rng(0).integers(2, size=(3, 5, 6))
    files = [png_files.png(plane * 255, 8, png_files.GRAY) for plane in planes]
    files[1] = files[1][:45] + b"junk" + files[1][49:]
    data, spans, _ = random_access.joined(files)
    masks = png_batches.LazyMasks.of(data, spans, np.array([[3, 1, 1]]), DEFAULT_OPTIONS)
    masks.decode(np.array([[2, 0]]), np.array([2]), issues := RecordIssues())
    np.testing.assert_array_equal(masks[0][::2], planes[::2])
    assert not issues.errors
    masks.decode_all(issues)
    assert list(issues.errors) == [0]
