"""`build_on_device` takes the batch engine wherever that can run the reader. `build` does not."""

import pytest

from bakeline.builders import dataset_builder
from bakeline.builders.planning import build_plan
from bakeline.data.core.plan import Engine
from bakeline.data.engine.loader import Loader
from tests.builders.segmentation import scenes
from tests.support import numbered_record, reader, write_records

RECORDS = list(map(numbered_record, range(12)))
SEEDED = "seed: 1 num_epochs: 1 kernel_device: CPU "


def order(batches):
    return [int(name) for batch in batches for name in batch["name"]]


@pytest.mark.parametrize(
    ("text", "compression", "expected"),
    [("", "", "BATCH"), ("engine: GRAPH", "", "GRAPH"), ("", "GZIP", "GRAPH")],
)
def test_batches_on_the_device_are_that_engines(tmp_path, text, compression, expected):
    path = write_records(tmp_path / "a", RECORDS, compression)
    batches = dataset_builder.build_on_device(
        reader(path, text=SEEDED + text), 4, framework="array"
    )
    dataset = dataset_builder.build(reader(path, text=f"{SEEDED} engine: {expected}"), 4)
    assert isinstance(batches, Loader) == (expected == "BATCH")
    assert order(batches) == order(dataset.as_numpy_iterator())


def test_a_data_service_and_build_keep_the_graph_engine(config):
    served = config(RECORDS, 'data_service { address: "localhost:5050" }')
    assert build_plan.to_plan(served, 4, prefers_batch_engine=True).engine is Engine.GRAPH
    assert build_plan.to_plan(config(RECORDS), 4).engine is Engine.GRAPH


def test_a_segmentation_reader_takes_the_batch_engine_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = scenes.reader(scenes.block(scenes.write_block("a", 2)))
    assert isinstance(dataset_builder.build_on_device(config, 2, framework="array"), Loader)
    with pytest.raises(ValueError, match=r"start_step needs engine: BATCH.*tf\.train\.Checkpoint"):
        dataset_builder.build(config, start_step=1)
