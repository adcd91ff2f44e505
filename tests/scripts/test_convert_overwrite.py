"""`convert --overwrite` replaces all of its own earlier outputs, and nothing else."""

import os
from pathlib import Path

import pytest

from bakeline.data.storage import catalogs
from bakeline.scripts.main import main
from tests.scripts.datasets import box_list


@pytest.fixture(autouse=True)
def _inputs(in_a_folder):
    box_list()


def convert(output, *flags):
    return main(
        ["convert", "--format=csv", "--annotations=boxes.csv", f"--output={output}", *flags]
    )


def written():
    """Apart from the folder's one catalog of shards."""
    return sorted(n for n in os.listdir() if n.startswith(("a", ".")) and n != catalogs.NAME)


def test_sets_shards_and_the_label_map_of_an_earlier_run_go():
    assert convert("a.record", "--split=.6,.2,.2", "--num_shards=2") == 0
    before = written()
    assert (convert("a.record"), written()) == (1, before)
    assert convert("a.record", "--split=.2", "--overwrite") == 0
    sets = [f"a_{name}.{end}" for name in ("train", "val") for end in ("config", "record")]
    assert written() == ["a_label_map.pbtxt", *sets]
    Path("map").write_text(Path("a_label_map.pbtxt").read_text())
    assert convert("a.record", "--label_map=map", "--overwrite") == 0
    assert written() == ["a.config", "a.record"]


def test_another_runs_files_and_a_label_map_in_use_stay(capsys):
    assert convert("a.record") == 0
    assert convert("a_val.record", "--label_map=a_label_map.pbtxt") == 0
    before = written()
    assert convert("a.record", "--label_map=a_label_map.pbtxt", "--overwrite") == 0
    assert convert("a.record", "--split=.2", "--overwrite") == 1
    assert 'a_val.config was written for --output="a_val.record"' in capsys.readouterr().err
    assert convert("a.tfrecord", "--overwrite") == 1
    assert written() == before


def test_a_set_that_is_named_outright_is_replaced():
    assert convert("a.record", "--split=.2") == 0
    assert convert("a_val.record", "--label_map=a_label_map.pbtxt", "--overwrite") == 0
    assert Path("a_train.record").exists()


def test_inputs_are_never_destroyed(capsys):
    assert convert("boxes.csv", "--overwrite") == 1
    assert convert("a.record", "--num_shards=2") == 0
    flags = ["--input_path=a.record-00000-*", "--output=a.record", "--overwrite"]
    assert main(["convert", "--format=records", *flags]) == 1
    assert capsys.readouterr().err.count("is an input") == 2
