import codecs
import pickle

import pytest
import tensorflow as tf

from bakeline.builders import dataset_builder, label_map_util
from bakeline.errors import BakelineError, ConfigError
from bakeline.protos.string_int_label_map_pb2 import StringIntLabelMap
from tests.detection_records import detection_record
from tests.support import reader, write_records

PETS = """
item { name: "/m/cat" id: 1 display_name: "Cat" frequency: RARE instance_count: 7 }
item { name: "dog" id: 4 keypoints { id: 0 label: "nose" } keypoints { id: 1 label: "tail" } }
item { name: "hound" id: 4 }
"""


@pytest.fixture
def saved(tmp_path):
    def save(text):
        path = tmp_path / "label_map.pbtxt"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


def test_names_map_to_ids(saved):
    path = saved(PETS)
    names = {"/m/cat": 1, "dog": 4, "hound": 4}
    assert label_map_util.get_label_map_dict(path) == names
    assert label_map_util.get_label_map_dict(label_map_util.load_labelmap(path)) == names
    assert label_map_util.get_label_map_dict(str(path), use_display_name=True)["Cat"] == 1
    filled = label_map_util.get_label_map_dict(path, fill_in_gaps_and_background=True)
    assert filled == {**names, "background": 0, "2": 2, "3": 3}


def test_the_last_item_wins_a_name(saved):
    path = saved('item { name: "a" id: 2 } item { name: "a" id: 1 }')
    assert label_map_util.get_label_map_dict(path) == {"a": 1}


def test_categories_take_the_first_item_of_an_id(saved):
    cat = {"id": 1, "name": "Cat", "frequency": "r", "instance_count": 7}
    dog = {"id": 4, "name": "dog", "keypoints": {"nose": 0, "tail": 1}}
    path = saved(PETS)
    label_map = label_map_util.load_labelmap(path)
    assert label_map_util.get_max_label_map_index(label_map) == 4
    assert label_map_util.create_category_index_from_labelmap(path) == {1: cat, 4: dog}
    assert label_map_util.convert_label_map_to_categories(label_map, 3, False) == [
        {**cat, "name": "/m/cat"}
    ]


def test_categories_without_a_label_map():
    categories = label_map_util.convert_label_map_to_categories(None, 1)
    assert categories == [{"id": 1, "name": "category_1"}]
    assert label_map_util.create_class_agnostic_category_index() == {1: {"id": 1, "name": "object"}}


@pytest.mark.parametrize(
    "text",
    [
        codecs.BOM_UTF8 + 'item {\r\n\tname: "café"\r\n\tid: 1\r\n}\r\n'.encode(),
        'item {\r\n name: "café"\r\n id: 1\r\n}'.encode("utf-16"),
        "item: { name: 'café', id: 1, };  # a comment",
        "item: [{ name: 'café'; id: 1 },]",
    ],
)
def test_editors_make_no_difference(saved, text):
    assert label_map_util.get_label_map_dict(saved(text)) == {"café": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'item {\n id: 1\n name: "a"\n id: 2\n name: "b"\n}',
            'line 4: This item has a second "id"',
        ),
        ('item {\n name: "cat"\n id: 0\n}', 'line 3: Class "cat" has id 0.*from 1'),
        ('item { name: "cat" }', "has no id"),
        ('item { name: "cat" id: -1 }', "has id -1"),
        ("item { name: \u201ccat\u201d id: 1 }", 'Curly quotes(.|\n)*name: "cat"'),
        ('item { name: "cat" id: 1 displayname: "Cat" }', 'Did you mean "display_name"'),
        ("cat\ndog\n", "line 2"),
    ],
)
def test_mistakes_are_explained(saved, text, message):
    with pytest.raises(ConfigError, match=message):
        label_map_util.load_labelmap(saved(text))


@pytest.mark.parametrize("field", ["name", "display_name"])
def test_the_background_may_have_id_0(saved, field):
    assert label_map_util.load_labelmap(saved(f'item {{ {field}: "background" id: 0 }}')).item


def test_a_proto_is_checked_like_a_file():
    with pytest.raises(ValueError, match="id 0"):
        label_map_util.get_label_map_dict(StringIntLabelMap(item=[{"name": "cat", "id": 0}]))


def test_build_reports_a_missing_label_map(tmp_path, saved):
    saved(PETS)
    config = reader(write_records(tmp_path / "data", [detection_record()]))
    config.label_map_path = str(tmp_path / "labelmap.pbtxt")
    with pytest.raises(tf.errors.NotFoundError, match=r"Did you mean .*label_map\.pbtxt") as error:
        dataset_builder.build(config)
    assert isinstance(error.value, BakelineError)
    assert pickle.loads(pickle.dumps(error.value)).message == error.value.message


def test_the_hierarchy_as_tables(saved):
    path = saved("""
        item { name: "background" id: 0 }
        item { name: "animal" id: 1 descendant_ids: 3 }
        item { name: "cat" id: 3 ancestor_ids: 1 }""")
    ancestors, descendants = label_map_util.get_label_map_hierarchy_lut(path)
    assert ancestors.tolist() == [[0, 0, 0], [0, 0, 0], [1, 0, 0]]
    assert descendants.tolist() == [[0, 0, 1], [0, 0, 0], [0, 0, 0]]
    ancestors, _ = label_map_util.get_label_map_hierarchy_lut(
        label_map_util.load_labelmap(path), True
    )
    assert ancestors.tolist() == [[1, 0, 0], [0, 1, 0], [1, 0, 1]]


@pytest.mark.parametrize("relative", [0, 2])
def test_a_relative_outside_the_table_is_refused(relative):
    label_map = StringIntLabelMap(item=[{"name": "cat", "id": 1, "ancestor_ids": [relative]}])
    with pytest.raises(ConfigError, match=f'"cat".* has {relative} in its ancestor_ids'):
        label_map_util.get_label_map_hierarchy_lut(label_map)


def test_keypoint_labels_map_to_ids(saved):
    assert label_map_util.get_keypoint_label_map_dict(saved(PETS)) == {"nose": 0, "tail": 1}
