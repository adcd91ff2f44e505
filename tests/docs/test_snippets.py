"""Follows each page from top to bottom, in an empty folder that `given` fills with its inputs."""

import ast
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from bakeline.builders import config_util, label_map_util
from bakeline.data.tf import datasets
from bakeline.scripts import console
from bakeline.scripts.main import main
from bakeline.tools import config_file
from tests.docs import given
from tests.docs.pages import PAGES, prose, snippets
from tests.support import ROOT

# These are only parsed: serve never ends, and the others measure for many seconds.
SLOW_VERBS = ("serve", "demo", "bench")
ILLUSTRATIONS = ("", "text", "proto", "json", "csv")


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda p: p.name)
def test_the_snippets_work(page, subtests, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prepare = given.BY_PAGE.get(page.name, dict)
    names = prepare() or {}
    for snippet in snippets(page):
        with subtests.test(f"{page.name}:{snippet.line}"):
            if snippet.language == "python":
                run_python(snippet, names)
            elif snippet.language == "textproto":
                run_config(snippet.text)
            elif snippet.language == "sh":
                for words in commands(snippet.text):
                    run_command(words)
            else:
                assert snippet.language in ILLUSTRATIONS, "Nothing runs blocks of this language."


def test_the_commands_within_sentences_have_real_flags():
    lines = [
        line for page in PAGES for line in re.findall(r"`bakeline ([a-z]+ --[^`]+)`", prose(page))
    ]
    assert lines
    assert [line for line in lines if not parses(shlex.split(line))] == []


def test_a_wrong_flag_or_verb_is_noticed():
    assert parses(["serve", "--role=worker"])
    assert not parses(["serve", "--roles=worker"])
    assert not parses(["convert", "--format=tensor", "--voxel_size=1,1,1"])
    assert not parses(["bake"])


def run_python(snippet, names):
    """Also reads from the datasets that it makes, and checks lines like `value  # [1, 2]`."""
    for framework in re.findall(r'(?:import |framework=")(torch|jax|cupy)', snippet.text):
        pytest.importorskip(framework, reason=f"the snippet needs {framework}")
    names.pop("dataset", None)
    source = "\n" * snippet.line + snippet.text  # Tracebacks then give the page's line numbers.
    for statement in ast.parse(source).body:
        claim = re.search(r"  # (\[[-\d., \[\]]+\])", source.splitlines()[statement.lineno - 1])
        if claim and isinstance(statement, ast.Expr):
            value = eval(compile(ast.Expression(statement.value), snippet.page, "eval"), names)
            np.testing.assert_allclose(value, ast.literal_eval(claim[1]), atol=1e-6)
        else:
            exec(compile(ast.Module([statement], []), snippet.page, "exec"), names)
    if isinstance(names.get("dataset"), tf.data.Dataset | tf.distribute.DistributedDataset):
        assert tf.nest.flatten(next(iter(names["dataset"])))


def run_config(text):
    """Loads it, and reads an element from each reader. A first line `# name` names its file."""
    named = re.match(r"# (\S+\.\w+)\n", text)
    path = Path(named[1] if named else "snippet.config")
    if text.startswith("step {"):
        text += f'tf_record_input_reader {{ input_path: "{given.FRAGMENT_RECORDS}" }}'
    path.write_text(text, "utf-8")
    if re.search(r"^item \{", text, re.MULTILINE):
        assert label_map_util.load_labelmap(str(path)).item
    elif "input_path" in text and "data_service" not in text:
        for item in config_file.load(path):
            assert tf.nest.flatten(next(iter(datasets.dataset(item.plan(item.batch_size)))))
    elif re.search(r"^(model|train_config|eval_config) \{", text, re.MULTILINE):
        configs = config_util.get_configs_from_pipeline_file(path)
        assert config_util.create_pipeline_proto_from_configs(configs).ByteSize()
    else:
        assert config_util.read_input_reader(path).ListFields()


def commands(text):
    for line in text.replace("\\\n", " ").splitlines():
        for command in line.split(" && "):
            if words := shlex.split(command, comments=True):
                yield words


def run_command(words):
    program, *arguments = words
    if program == "bakeline":
        assert parses(arguments), words
        if arguments[0] not in SLOW_VERBS:
            assert main(arguments) == 0, words
    elif program == "make":
        targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
        assert {word for word in arguments if "=" not in word} <= set(targets)
    elif program == "python":
        script = arguments[1].replace(".", "/") + ".py" if arguments[0] == "-m" else arguments[0]
        source = (ROOT / script).read_text("utf-8")
        defined = re.findall(r'DEFINE_\w+\(\s*"(\w+)"', source)
        defined += ["config", "set", "batch_size"] * ("bakeline.define_flags(" in source)
        assert set(re.findall(r" --(\w+)", " ".join(words))) <= set(defined)
    else:
        assert program in ("pip", "git", "cd"), f"Nothing checks the command {program}."


class _Parsed(BaseException):
    """Stops a command as soon as it has accepted its flags."""


def parses(arguments):
    parse_flags = console.parse_flags

    def parse_and_stop(values, argv, *, known_only=False):
        parse_flags(values, argv, known_only=known_only)
        if not known_only:
            raise _Parsed

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(console, "parse_flags", parse_and_stop)
        try:
            return main(arguments) == 0  # As --help does.
        except _Parsed:
            return True
