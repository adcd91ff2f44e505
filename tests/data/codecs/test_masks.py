"""A mask is read by the values that its PNG stores, whatever the file's kind."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from bakeline.data.layouts import declared
from bakeline.data.tf.codecs import images
from bakeline.data.tf.layouts import records
from tests.data.codecs.png_files import GRAY, GRAY_ALPHA, PALETTE, RGB, RGBA, png
from tests.detection_records import feature, jpeg

MASK = np.pad(np.ones((2, 3), int), [(1, 0), (1, 1)])


def indexed(values, depth, **chunks):
    """Index 0 is white, and all others are black."""
    return png(values, depth, PALETTE, PLTE=b"\xff" * 3 + bytes(3 * values.max()), **chunks)


FILES = {
    **{f"gray {depth}": png(MASK, depth, GRAY) for depth in (1, 2, 4, 8, 16)},
    **{f"palette {depth}": indexed(MASK, depth) for depth in (1, 2, 4, 8)},
    "only the upper byte": png(MASK * 256, 16, GRAY),
    "transparent index": indexed(MASK * 3, 8, tRNS=b"\0"),
    "transparent gray": png(MASK, 16, GRAY, tRNS=b"\0\0"),
    **{f"alpha {d}": png(np.dstack([MASK, 1 - MASK]), d, GRAY_ALPHA) for d in (8, 16)},
    **{
        f"rgb {d} {c}": png(MASK[..., None] * np.eye(3, dtype=int)[c], d, RGB)
        for d, c in [(8, 0), (8, 1), (8, 2), (16, 2)]
    },
    "rgba": png(np.dstack([0 * MASK, 0 * MASK, MASK, 255 + 0 * MASK]), 8, RGBA),
}


@pytest.fixture(scope="module")
def decode():
    traced = tf.function(lambda files: images.decode_masks(files, 1, 1), autograph=False)
    return traced.get_concrete_function(tf.TensorSpec([None], tf.string))


@pytest.mark.parametrize("kind", FILES)
def test_a_mask_is_1_where_its_stored_value_is_above_0(decode, kind):
    assert_array_equal(decode(tf.constant([FILES[kind]])), [MASK])


def test_one_record_may_mix_kinds(decode):
    files = [*FILES.values(), jpeg(np.full((*MASK.shape, 3), 255))]
    assert_array_equal(decode(tf.constant(files)), [MASK] * len(FILES) + [np.ones_like(MASK)])


@pytest.mark.parametrize(("name", "expected"), [("mask", MASK * 2), ("photo", 255 - 255 * MASK)])
def test_a_declared_mask_gives_its_palette_indices(name, expected):
    layout = declared.DeclaredLayout((declared.Feature("a", "IMAGE", name, channels=1),))
    record = tf.train.Example(features={"feature": {"a": feature(indexed(MASK * 2, 2))}})
    assert_array_equal(records.decode(layout, record.SerializeToString())[name][..., 0], expected)
