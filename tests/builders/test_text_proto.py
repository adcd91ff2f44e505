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
        ("step { bake_skeleton {} skeleton_to_mask {} }", 'mask" would replace "bake_skeleton"'),
        ("step { bake_skeleton {} bake_skeleton {} }", "a block of its own"),
    ],
)
def test_mistakes_name_the_line_and_the_cure(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, text)


def test_a_windows_path_loads_so_that_it_can_be_replaced(tmp_path):
    config = load(tmp_path, r'tf_record_input_reader { input_path: "C:\Users\x.record" }')
    assert config.tf_record_input_reader.input_path == [r"C:\Users\x.record"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train_config { data_augmentation_option {} }", 'mean "data_augmentation_options"'),
        (
            "train_config { augment { random_horizontal_flip {} } }",
            '"random_horizontal_flip" would',
        ),
        ("eval_config { data_augmentation_options { resize_image {} } }", "belongs in a reader's"),
        ("train_config { num_epochs: 1 }", "belongs in train_input_reader"),
        ("model {} batch_size: 2", "belongs in train_config"),
        ("model {} val_reader { tf_record_input_reader {} }", '"tf_record_input_reader" would'),
        ("model { ssd { resize { fixed_shape_resizer {} } } }", "the model's image_resizer"),
        ("model { ssd { num_class: 2 } }", 'mean "num_classes"'),
        ("train_config { batch_size: 010 }", "octal, which is 8"),
    ],
)
def test_input_that_a_pipeline_would_skip_is_refused(tmp_path, text, message):
    (tmp_path / "p").write_text(text)
    with pytest.raises(ConfigError, match=f"line 1: .*{message}"):
        config_util.get_configs_from_pipeline_file(tmp_path / "p")


def test_a_models_and_an_optimizers_fields_are_skipped(tmp_path, caplog):
    (tmp_path / "p").write_text("""train_config {
        batch_size: 4 prefetch_queue_capacity: 5 fine_tune_checkpoint_version: V2
        optimizer { schedule { step: 0100 } } batch_size: 2 }""")
    configs = config_util.get_configs_from_pipeline_file(tmp_path / "p")
    assert (configs["train_config"].batch_size, caplog.messages) == (2, [])


def test_an_override_without_files_changes_the_reader_that_is_there(tmp_path):
    def readers(names, override):
        blocks = (f'name: "{name}" tf_record_input_reader {{}}' for name in names)
        (tmp_path / "p").write_text(" ".join(f"eval_input_reader {{ {b} }}" for b in blocks))
        text = f"eval_input_reader {{ seed: 5 {override} }}"
        configs = config_util.get_configs_from_pipeline_file(tmp_path / "p", text)
        return [reader.seed for reader in configs["eval_input_configs"]]

    assert readers("a", "") == [5]
    assert readers("ab", 'name: "b"') == [0, 5]
    assert readers("a", "tf_record_input_reader {}") == [0, 5]
    with pytest.raises(ConfigError, match="the same name"):
        readers("ab", "")


def test_an_override_of_readers_that_are_not_there_is_refused():
    with pytest.raises(ConfigError, match="no reader in eval_input_configs"):
        config_util.merge_external_params_with_configs({}, eval_num_epochs=1)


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
