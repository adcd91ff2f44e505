import pytest
from google.protobuf import text_format
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bakeline.builders import config_util
from bakeline.errors import ConfigError
from bakeline.protos import input_reader_pb2

CLEAN = """# é
tf_record_input_reader { input_path: "données/a" input_path: 'b' }
seed: -3
step { bake_skeleton: { anisotropy: [1, 1, 2.5e0] smoothing: NONE } }
"""


def load(folder, data):
    path = folder / "a.config"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return config_util.read_input_reader(path)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("}", "};").replace("-3", "-3,;").replace("]", ",]"),
    ],
)
def test_editors_variants_load_as_the_clean_file(tmp_path, data):
    assert load(tmp_path, data) == text_format.Parse(CLEAN, input_reader_pb2.InputReader())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nshufle: true", r'a\.config, line 2: .*"shufle"\. Did you mean "shuffle"'),
        ("step { bake_skeleton { anisotrophy: 1 } }", 'Did you mean "anisotropy"'),
        ("name: \u201cx\u201d", 'Curly quotes.*\n    name: "x"'),
        ("seed: 1\nstep {\nbake_skeleton {}", 'line 2: This "{" is never closed'),
        ("\n\nseed: many", "line 3: .*integer"),
        ("kernel_device: TPU", "TPU"),
        ('name: "x', "not closed"),
    ],
)
def test_mistakes_name_the_line_and_the_cure(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, text)


def test_a_windows_path_loads_so_that_it_can_be_replaced(tmp_path):
    config = load(tmp_path, r'tf_record_input_reader { input_path: "C:\Users\x.record" }')
    assert config.tf_record_input_reader.input_path == [r"C:\Users\x.record"]


def test_two_steps_in_one_block_are_not_merged_in_silence(tmp_path, caplog):
    load(tmp_path, "step { bake_skeleton {} skeleton_to_mask {} }")
    assert '"skeleton_to_mask" replaces "bake_skeleton"' in caplog.text


PIECES = [*"{}[]<>:,;\"'#\\\n -", "step", "seed", "name", "bake_skeleton", "1", '"a"', "\\x"]


@settings(max_examples=300)
@given(st.binary(max_size=30) | st.lists(st.sampled_from(PIECES), max_size=14).map(" ".join))
@example("step {" * 5000)
def test_any_bytes_give_a_reader_or_our_error(tmp_path_factory, data):
    try:
        result = load(tmp_path_factory.getbasetemp(), data)
    except ConfigError as error:
        assert "a.config" in str(error)
    else:
        assert isinstance(result, input_reader_pb2.InputReader)
