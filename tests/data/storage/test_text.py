"""Configs, label maps and SWC files, as other editors and countries save them."""

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from bakeline.builders import label_map_util
from bakeline.data.layouts.vocabulary import Vocabulary
from bakeline.data.storage import record_files
from bakeline.data.tf.layouts.vocabulary import lookup
from bakeline.data.volumes import swc
from bakeline.errors import ConfigError, DataError
from bakeline.tools import config_file
from tests.support import ROOT

CLEAN = '# Classes\nitem {\n  id: 1\n  name: "cat"\n}\nitem { id: 2 name: "dog" }\n'
JAPANESE = "# 学習データ、設定\n".encode("shift-jis")  # has bytes that Windows-1252 lacks


def load(folder, data):
    path = folder / "labels.pbtxt"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return label_map_util.get_label_map_dict(path)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("}\n", "}\n\ufeff"),
        CLEAN.replace("{", "{\u200b"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace("\n", "\u2028"),
        CLEAN.replace("\n", "\x85"),
        CLEAN.replace("id: ", "id: 00"),
        JAPANESE + CLEAN.encode(),
    ],
)
def test_unseen_characters_and_foreign_comments_change_nothing(tmp_path, caplog, data):
    assert load(tmp_path, data) == {"cat": 1, "dog": 2}
    assert not caplog.text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN.replace("#", "//"), 'line 1: A comment starts with "#"'),
        (CLEAN.replace('cat"', "cat\u201d"), 'line 4: Curly quotes.*\n    name: "cat"'),
        ('item { name: "men\u2019s" ide: 1 }', 'Did you mean "id"'),
        ('item { name: "a"\nid: 010 }', "line 2: The leading 0 makes 010 octal"),
        ('item { id: 1 name: "猫、犬" }'.encode("shift-jis"), "unknown encoding"),
        ('item { id: 1 name: "café" }'.encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_the_error_gives_the_true_cause(tmp_path, data, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, data)


def test_an_empty_file_does_not_pass_in_silence(tmp_path, caplog):
    assert load(tmp_path, "# to do") == {}
    assert "labels.pbtxt holds no class" in caplog.text
    with pytest.raises(ConfigError, match=r"labels\.pbtxt is empty"):
        config_file.load(tmp_path / "labels.pbtxt")


def test_class_text_matches_however_its_accents_are_stored():
    joined, apart = "caf\xe9", "cafe\u0301"
    for ids, expected in [
        ({joined: 1}, [1, 1, -1]),
        ({apart: 1}, [1, 1, -1]),
        ({joined: 1, apart: 2}, [1, 2, -1]),
    ]:
        found = lookup(Vocabulary.of(ids), tf.constant([joined, apart, "cafe"]))
        assert found.numpy().tolist() == expected


def test_a_path_that_only_looks_right_is_explained(tmp_path):
    (tmp_path / "cafe\u0301").mkdir()
    if (tmp_path / "caf\xe9").exists():
        pytest.skip("this file system takes both forms")
    assert "its accents are stored another way" in record_files.why_missing(f"{tmp_path}/caf\xe9/a")


def test_an_swc_comment_may_be_in_any_code_page():
    assert swc.parse(JAPANESE + b"1 0 1 2 3 1 -1", name="a").tolist() == [[1, 2, 3]]
    with pytest.raises(DataError, match="not a text file"):
        swc.parse(b"II*\0\x08\0\0\0", name="a")


PIECES = [*"{}[]<>:,;\"'#\\\n -.\ufeff", "item", "id: 1", "1e999", "9" * 30, "08", "[a.b]", "\\777"]
PIPELINES = [
    ROOT / "tests/builders/detection/golden/train_ssd_model/input.config",
    ROOT / "tests/builders/segmentation/configs/older_pipeline.config",
]


@st.composite
def edited(draw, original):
    """The bytes of original, with a few short runs replaced."""
    data = bytearray(original)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        new = draw(st.binary(max_size=3) | st.sampled_from(PIECES).map(str.encode))
        data[start : start + draw(st.integers(0, 8))] = new
    return bytes(data)


@settings(max_examples=200)
@given(st.binary(max_size=30) | edited(CLEAN.encode()))
def test_any_bytes_give_a_label_map_or_our_error(tmp_path_factory, data):
    try:
        ids = load(tmp_path_factory.getbasetemp(), data)
    except ConfigError as error:
        assert "labels.pbtxt" in str(error)
    else:
        assert all(number > 0 for number in ids.values())


@settings(max_examples=200)
@given(st.one_of([edited(path.read_bytes()) for path in PIPELINES]))
def test_any_edit_of_a_pipeline_gives_readers_or_our_error(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "pipeline.config"
    path.write_bytes(data)
    try:
        assert config_file.load(path)
    except ConfigError as error:
        assert str(error)
