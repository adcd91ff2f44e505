from xml.etree import ElementTree

import pytest
import tensorflow as tf

from bakeline.builders.decoder_builder import TfExampleDecoder
from bakeline.data import dataset_util
from bakeline.data.standard_fields import TfExampleFields
from bakeline.errors import DataError, NoFilesError
from tests.detection_records import feature, pixels, png
from tests.support import run_python


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_gives_each_lines_first_word(tmp_path, encoding):
    (tmp_path / "list").write_bytes("a 1\r\n\r\n  é\t-1\nc".encode(encoding))
    assert dataset_util.read_examples_list(tmp_path / "list") == ["a", "é", "c"]


def test_a_missing_or_binary_list_is_refused(tmp_path):
    with pytest.raises(NoFilesError):
        dataset_util.read_examples_list(tmp_path / "list")
    (tmp_path / "list").write_bytes(png(pixels()))
    with pytest.raises(DataError, match="not a text file"):
        dataset_util.read_examples_list(tmp_path / "list")


def test_xml_becomes_dicts_and_objects_a_list(caplog):
    text = """<a><!-- note --><size><width>3</width><depth/></size>
        <object><name>cat</name></object><object><leg>1</leg><leg>2</leg></object></a>"""
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    assert dataset_util.recursive_parse_xml_to_dict(ElementTree.fromstring(text, parser)) == {
        "a": {"size": {"width": "3", "depth": None}, "object": [{"name": "cat"}, {"leg": "2"}]}
    }
    assert "<object> has several <leg>" in caplog.text


def test_a_record_written_by_the_standard_names_decodes():
    values = {
        TfExampleFields.image_encoded: png(pixels()),
        TfExampleFields.object_bbox_ymin: 0.0,
        TfExampleFields.object_bbox_xmin: 0.25,
        TfExampleFields.object_bbox_ymax: 0.5,
        TfExampleFields.object_bbox_xmax: 1.0,
        TfExampleFields.object_class_label: 4,
    }
    record = tf.train.Example(features={"feature": {k: feature(v) for k, v in values.items()}})
    example = TfExampleDecoder().decode(record.SerializeToString())
    assert example["groundtruth_boxes"].numpy().tolist() == [[0, 0.25, 0.5, 1]]
    assert example["groundtruth_classes"].numpy().tolist() == [4]


def test_dropping_a_function_with_a_tf1_iterator_does_not_hang():
    code = """
import gc, time
import tensorflow as tf
from bakeline.data import dataset_util
from bakeline.data.tf import callbacks
from bakeline.errors import ConfigError

def build():
    slow = lambda number: time.sleep(0.05) or number
    numbers = tf.data.Dataset.range(1000).map(lambda n: callbacks.numpy_call(slow, [n], tf.int64))
    return numbers.prefetch(1000)

v1 = tf.compat.v1.data
for make in (
    lambda: dataset_util.make_initializable_iterator(build()),
    lambda: v1.make_initializable_iterator(build()),
    lambda: v1.make_one_shot_iterator(build()),
):
    try:
        function = tf.function(lambda: [(it := make()).get_next(), it.get_next()], autograph=False)
        print(*map(int, function() + function()))
    except ConfigError as error:
        print(error)
    del function
    gc.collect()
"""
    result = run_python(code)
    assert result.stdout.startswith("0 1 0 1\n" * 2 + "A one-shot iterator"), result.stderr
