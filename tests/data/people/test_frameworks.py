import multiprocessing
import operator
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bakeline.builders import dataloader_builder, sampler_builder
from bakeline.builders.people import people_builder
from tests.data.people import samples


@pytest.fixture
def jittered(market):
    return {**market, "transform": samples.JITTER, "seed": 5}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_does_not_leave_its_draws_to_be_repeated(jittered, method):
    dataset, twin = people_builder.build(jittered), people_builder.build(jittered)
    worker = multiprocessing.get_context(method).Process(target=operator.getitem, args=(dataset, 0))
    worker.start()
    worker.join()
    assert worker.exitcode == 0
    first, second = twin[0]["img"], twin[0]["img"]
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(dataset))[0]["img"], second)
    np.testing.assert_array_equal(dataset[0]["img"], second)


def test_reading_imports_no_framework(market):
    program = (
        "import sys; from bakeline.builders import dataloader_builder as b;"
        "list(b.build(dict(dataset=dict(name='market1501', data_dir=sys.argv[1])))[0]);"
        "assert not {'tensorflow', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, market["data_dir"]], check=True, timeout=60)


def test_as_tf_dataset(market, duke, mpii):
    config = {**mpii, "transform": {"resize": {"height": 6, "width": 5}}}
    dataset = people_builder.build(config).as_tf_dataset()
    assert (len(dataset), dataset.element_spec["img"].shape) == (2, (3, 6, 5))
    (batch,) = dataset.batch(2)
    np.testing.assert_array_equal(batch["coords"][0], people_builder.build(config)[0]["coords"])
    *_, (item, name) = people_builder.build([market, duke]).as_tf_dataset()
    assert (item["pid"].numpy(), name.numpy()) == (4, b"duke_mtmc")


def test_pytorch_data_loader(jittered, duke):
    torch = pytest.importorskip("torch")

    def two_epochs(**options):
        loader = torch.utils.data.DataLoader(people_builder.build(jittered), 3, **options)
        return torch.cat([batch["img"] for _ in range(2) for batch in loader])

    forked = two_epochs(num_workers=2, multiprocessing_context="fork")
    assert (forked.dtype, len(forked.unique(dim=0))) == (torch.float32, 12)
    assert torch.equal(forked, two_epochs())

    config = {"type": "pk", "P": 2, "K": 2, "dataset": [jittered, duke], "drop_last": True}
    sampler, dataset = sampler_builder.build(config)
    options = {"batch_sampler": sampler, "num_workers": 2}
    (batch, names), _ = torch.utils.data.DataLoader(dataset, **options)
    assert (batch["pid"].dtype, len(names), sampler.epoch) == (torch.int64, 4, 1)
    collate = dataloader_builder.build_collate_fn(dataset.header)
    batch, _ = torch.utils.data.DataLoader(dataset, collate_fn=collate, **options)
    assert torch.as_tensor(batch["img"]).shape == (4, 3, 8, 4)


def test_example(capsys):
    runpy.run_path(str(Path(__file__).parents[3] / "examples/people.py"), run_name="__main__")
    assert capsys.readouterr().out.count("(8, 3, 256, 128)") == 3
