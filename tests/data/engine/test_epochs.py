"""Epochs, ranks and states in the loops that people write."""

import gc
import itertools
import json
import os
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

from bakeline.builders import dataset_builder
from bakeline.data.engine import frameworks, ranks
from bakeline.data.layouts import tensor
from bakeline.data.tf import tf_devices
from bakeline.errors import ConfigError
from bakeline.kernels.runtime import devices
from tests.support import reader, run_python, write_records

COUNT = 22
ALL = list(range(COUNT))
FILTER = "step { filter_by_entropy { minimum: 1 } } "


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Every fifth image is blank."""
    images = (np.full((2, 2, 3), 90 * (n % 5 > 0), np.uint8) for n in ALL)
    records = (tensor.encode({"id": np.int64(n), "image": x}) for n, x in enumerate(images))
    return write_records(tmp_path_factory.mktemp("epochs") / "a", records)


def loader(path, text="", size=4, **options):
    text = f"num_epochs: 1 seed: 1 kernel_device: CPU {text}"
    options = {"framework": "array", **options}
    return dataset_builder.build_on_device(reader(path, text=text), size, **options)


def dataset(path, text="engine: BATCH", **options):
    return dataset_builder.build(reader(path, text=f"num_epochs: 1 seed: 1 {text}"), 4, **options)


def ids(batches, count=None):
    return [int(n) for batch in itertools.islice(batches, count) for n in batch["id"]]


def joined(lists):
    return list(itertools.chain.from_iterable(lists))


def saved(holder, **options):
    return json.loads(json.dumps(holder.state_dict(**options)))


@pytest.mark.parametrize("mode", ["engine: BATCH", "shuffle_mode: BUFFER", "shuffle_mode: GLOBAL"])
def test_each_iteration_of_a_dataset_is_the_next_epoch(path, mode):
    text = mode + " step { random_adjust_brightness {} } "
    first = dataset(path, text)
    epochs = [list(first.unbatch().as_numpy_iterator()) for _ in range(3)]
    orders = [[example["id"] for example in epoch] for epoch in epochs]
    assert all(sorted(order) == ALL for order in orders) and len(set(map(tuple, orders))) == 3
    assert len({e["image"].sum() for epoch in epochs for e in epoch if e["id"] == 1}) == 3
    assert ids(dataset(path, text).repeat(3)) == joined(orders)
    fixed = dataset(path, text + "reshuffle_each_iteration: false")
    assert ids(fixed) == ids(fixed) == orders[0]

    workers = [dataset(path, mode, input_context=tf.distribute.InputContext(2, n)) for n in (0, 1)]
    next(iter(workers[0]))
    shares = [[ids(worker) for worker in workers] for _ in range(2)]
    assert all(sorted(a + b) == ALL for a, b in shares) and shares[0][0] != shares[1][0]


def test_without_a_seed_epochs_follow_the_frameworks(path, engine):
    def run(text=""):
        tf.random.set_seed(3)
        unseeded = dataset_builder.build(reader(path, text=f"num_epochs: 1 {engine} {text}"), 4)
        return ids(unseeded), ids(unseeded)

    (a, b), again = run(), run()
    tf.random.set_seed(None)
    assert a != b and (a, b) == again
    fixed = reader(path, text=f"num_epochs: 1 reshuffle_each_iteration: false {engine}")
    assert ids(fixed := dataset_builder.build(fixed, 4)) == ids(fixed)


def test_a_tf1_graph_repeats_into_further_epochs(path):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        batch = dataset(path, "engine: GRAPH").repeat(2).make_one_shot_iterator().get_next()
        found = ids(session.run(batch) for _ in range(12))
    assert found[:COUNT] == ids(dataset(path, "engine: GRAPH")) != found[COUNT:]


def test_a_peek_is_no_epoch_but_an_early_stop_is(path):
    reference = loader(path)
    epochs = [ids(reference) for _ in range(3)]
    batches = loader(path)
    assert ids(batches, 1) == ids(batches, 1) == epochs[0][:4]
    assert ids(batches, 2) == epochs[0][:8] and batches.state_dict()["epoch"] == 0
    assert ids(batches) == epochs[1] and len(batches) == 6
    iterator = iter(batches)
    batches.sampler.set_epoch(0)
    assert ids(iterator) == epochs[0] and ids(batches) == epochs[1]
    whole = loader(path, size=COUNT)
    assert [ids(whole, 1), ids(whole, 1)] == epochs[:2]
    endless = loader(path, "num_epochs: 0")
    assert ids(endless, 3) != ids(endless, 3)


@pytest.mark.parametrize("text", ["", FILTER])
@pytest.mark.parametrize("cut", [0, 2, 5, 6])
def test_a_resumed_epoch_gives_its_tail_and_the_next_are_whole(path, text, cut):
    reference, first = loader(path, text), loader(path, text)
    epochs = [ids(reference) for _ in range(3)]
    first.set_epoch(1)
    head, state = ids(first, cut), saved(first)
    for sets_epoch in (False, True):
        resumed = loader(path, text)
        resumed.load_state_dict(state)
        assert saved(resumed) == state
        if sets_epoch:
            resumed.set_epoch(1)
        tail = ids(resumed) if sets_epoch or not state["finished"] else []
        assert (head + tail, ids(resumed)) == (epochs[1], epochs[2])
    with pytest.raises(ConfigError, match="reshuffle_each_iteration"):
        loader(path, text + "reshuffle_each_iteration: false", state=state)


@pytest.mark.parametrize("text", ["", FILTER])
@pytest.mark.parametrize("count", [2, 3, 7, 30])
def test_ranks_get_equal_shares_with_few_repeats(path, text, count):
    kept = [n for n in ALL if n % 5 or not text]
    loaders = [loader(path, text, shard=(n, count)) for n in range(count)]
    epochs = [[ids(each) for each in loaders] for _ in range(2)]
    for shares in epochs:
        assert {len(share) for share in shares} == {size := -(-COUNT // count)}
        assert sorted({n for share in shares for n in share}) == kept
    assert epochs[0] != epochs[1] and len(loaders[0]) == -(-size // 4)


def test_an_unshuffled_reader_is_divided_only_on_request(path, monkeypatch):
    early, unshuffled = loader(path, "", 2), loader(path, "shuffle: false")
    group = {"is_available": lambda: True, "is_initialized": lambda: True}
    group |= {"get_rank": lambda: 1, "get_world_size": lambda: 4}
    monkeypatch.setitem(sys.modules, "torch.distributed", types.SimpleNamespace(**group))
    assert ids(early) == ids(loader(path, "", 2, shard=(1, 4))) and len(early) == 3
    assert ids(unshuffled) == ALL == sorted(ids(loader(path, shard=(0, 1))))
    assert ids(loader(path, "shuffle: false", shard=(3, 4))) == ALL[3::4]
    with pytest.raises(ConfigError, match="unequal numbers of batches"):
        loader(path, "engine: GRAPH")
    with pytest.raises(ConfigError, match="index from 0"):
        loader(path, shard=(2, 2))


@pytest.mark.parametrize("text", ["", FILTER])
def test_a_state_resumes_on_another_number_of_ranks(path, text):
    before = [loader(path, text, 2, shard=(n, 2)) for n in range(2)]
    head = [n for each in before for n in ids(each, 2)]
    state = [saved(each) for each in before] if text else saved(before[0])
    after = [loader(path, text, 2, shard=(n, 3), state=state) for n in range(3)]
    tails = [ids(each) for each in after]
    kept = [n for n in ALL if n % 5 or not text]
    assert len(set(map(len, tails))) == 1 and sorted({*head, *joined(tails)}) == kept
    assert len(head) + 3 * len(tails[0]) < COUNT + 3
    assert sorted({n for each in after for n in ids(each)}) == kept


def test_each_rank_takes_the_gpu_that_its_framework_has_made_current(path, monkeypatch):
    current, made_current = [0], []
    monkeypatch.setattr(devices, "gpu_count", lambda: 4)
    monkeypatch.setattr(devices, "make_current", made_current.append)
    monkeypatch.setattr(frameworks.Framework, "current_gpu", lambda _: current[0])
    batches = dataset_builder.build_on_device(reader(path), 4, framework="array")
    assert not made_current
    current[0] = 2
    assert batches.batches.plan.kernel_device.gpu_index == 2 and made_current == [2]
    chosen = reader(path, text="kernel_gpu_index: 0")
    plan = dataset_builder.build_plan.to_plan(chosen)
    assert ranks.for_this_process(plan, frameworks.Framework()).kernel_device.gpu_index == 0


def test_tensorflows_gpus_are_matched_by_their_bus_ids(monkeypatch):
    buses = {"0000:1b:00.0": 3, "0000:c4:00.0": 1}
    runtime = types.SimpleNamespace(deviceGetByPCIBusId=buses.get)
    cupy = types.SimpleNamespace(cuda=types.SimpleNamespace(runtime=runtime))
    texts = [f"device: 0, name: A, pci bus id: {bus}, compute capability: 9.0" for bus in buses]
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda _: texts)
    monkeypatch.setattr(tf_devices, "import_cupy", lambda: cupy)
    monkeypatch.setattr(tf_devices, "_descriptions", lambda: [texts[0], *texts])
    monkeypatch.setattr(tf_devices, "cuda_numbers", tf_devices.cuda_numbers.__wrapped__)
    assert list(map(tf_devices.index_of, range(4))) == [None, 2, None, 0]


@pytest.mark.parametrize("text", ["engine: BATCH", "engine: BATCH " + FILTER])
def test_a_datasets_state_is_exact_behind_buffers(path, text):
    reference, first = dataset(path, text), dataset(path, text)
    epochs = [ids(reference) for _ in range(3)]
    length = len(list(first))
    iterator = iter(first.prefetch(3))
    head = ids(iterator, 2)
    for count in (2, length + 2):
        resumed = dataset(path, text, state=saved(first, batches_taken=count))
        assert (head + ids(resumed), ids(resumed)) == (epochs[1], epochs[2])


def test_under_an_input_context_only_the_exact_state_is_given(path):
    options = {"input_context": tf.distribute.InputContext(2, 1)}
    reference, fresh = dataset(path, **options), dataset(path, **options)
    with pytest.raises(ConfigError, match="batches_taken"):
        fresh.state_dict()
    both = ids(reference) + ids(reference)
    assert ids(dataset(path, state=saved(fresh, batches_taken=4), **options)) == both[15:]


def test_a_restored_checkpoint_gives_its_state_and_the_epochs_after_it(path, tmp_path):
    first, second = dataset(path), dataset(path)
    ids(first)
    ids(iterator := iter(first), 2)
    state, stored = saved(first), tf.train.Checkpoint(iterator=iterator).save(str(tmp_path / "a"))
    tf.train.Checkpoint(iterator=(restored := iter(second))).restore(stored)
    assert saved(second) == state
    assert (ids(restored), ids(second)) == (ids(iterator), ids(first))


def test_ignore_errors_goes_on_after_a_bad_record(tmp_path):
    records = [b"junk" if n == 5 else tensor.encode({"id": np.int64([n])}) for n in range(8)]
    text = "engine: BATCH num_epochs: 1 shuffle: false"
    examples = dataset_builder.build(reader(write_records(tmp_path / "a", records), text=text))
    assert ids(examples.ignore_errors()) == [0, 1, 2, 3, 4, 6, 7]
    assert ids(examples.map(dict).ignore_errors()) == [0, 1, 2, 3, 4, 6, 7, 0]


def test_threads_that_share_an_iterator_get_each_record_once(path):
    iterator = iter(loader(path, "num_epochs: 20", 1))
    with ThreadPoolExecutor(3) as pool:
        assert sorted(joined(pool.map(ids, [iterator] * 3))) == sorted(ALL * 20)


def test_a_dropped_dataset_keeps_no_file_or_thread(path):
    def in_use():
        gc.collect()
        ours = [thread for thread in threading.enumerate() if thread.name == "bakeline-batch"]
        return len(os.listdir("/proc/self/fd")), len(ours)

    ids(dataset(path))
    before = in_use()
    for count in (1, None, 1, None):
        ids(dataset(path), count)
    assert in_use() <= before


def test_no_python_runs_when_a_loop_drops_a_batch(tmp_path):
    """A Ctrl-C that arrived in it would be lost."""
    path = write_records(tmp_path / "a", [tensor.encode({"x": np.zeros(1 << 18)})])
    for build in (dataset_builder.build, dataset_builder.build_on_device):
        iterator, calls = iter(build(reader(path, text="engine: BATCH"), 2)), []
        batch = next(iterator)
        sys.setprofile(lambda frame, event, _, calls=calls: event == "call" and calls.append(frame))
        del batch
        sys.setprofile(None)
        assert not calls


def test_pytorch_can_move_and_compare_every_value(tmp_path):
    torch = pytest.importorskip("torch")
    example = {f"u{n}": np.full(2, 2 ** (n - 2), f"uint{n}") for n in (16, 32, 64)}
    path = write_records(tmp_path / "a", [tensor.encode({**example, "name": np.array(b"a")})])
    (batch,) = loader(path, framework="torch")
    moved = {key: value.to("cpu") for key, value in batch.items()}
    assert moved["name"].tolist() == [b"a"]
    assert all((moved[key] > 0).all() and moved[key].max() == example[key][0] for key in example)

    class Wrapped(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(loader(path))

    with pytest.raises(ConfigError, match="in place of the DataLoader"):
        list(torch.utils.data.DataLoader(Wrapped(), num_workers=1, timeout=60))


KILLED = """
import json, os, sys
import numpy as np
from bakeline.builders import dataset_builder
from tests.support import reader
config = reader(sys.argv[1], text="num_epochs: 1 seed: 1 engine: BATCH")
folder, stop, seen = sys.argv[2], int(sys.argv[3]), []
def note(ids):
    if len(seen) == stop:
        print(json.dumps(seen), flush=True)
        os._exit(0)
    seen.append(np.ravel(ids).astype(int).tolist())
"""
LIGHTNING = """
import lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
    def training_step(self, batch):
        note(batch["id"].numpy())
        return self.weight.sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())
saver = lightning.pytorch.callbacks.ModelCheckpoint(
    folder, "a", every_n_train_steps=1, enable_version_counter=False)
trainer = lightning.Trainer(accelerator="cpu", max_epochs=3, callbacks=saver, logger=False,
    enable_progress_bar=False, enable_model_summary=False)
loader = dataset_builder.build_on_device(config, 4, framework="torch")
trainer.fit(Model(), loader, ckpt_path=f"{folder}/a.ckpt" if os.listdir(folder) else None)
"""
KERAS = """
import keras
class Model(keras.Sequential):
    def train_step(self, data):
        note(data[0])
        return super().train_step(data)
model = Model([keras.Input([]), keras.layers.Reshape([1]), keras.layers.Dense(1)])
model.compile("sgd", "mse", run_eagerly=True)
config.output.x.append("id"), config.output.y.append("id")
dataset = dataset_builder.build(config, 4)
epochs = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: dataset.set_epoch(epoch))
backup = keras.callbacks.BackupAndRestore(folder)
model.fit(dataset, epochs=3, verbose=0, callbacks=[backup, epochs])
"""


@pytest.mark.parametrize(
    ("library", "code", "stops"), [("lightning", LIGHTNING, (3, 9, -1)), ("keras", KERAS, (6, -1))]
)
def test_a_killed_job_continues_where_it_was(path, tmp_path, library, code, stops):
    pytest.importorskip(library)
    seen = []
    for stop in stops:
        result = run_python(KILLED + code + "print(json.dumps(seen))", path, tmp_path, stop)
        assert result.returncode == 0, result.stderr
        seen += joined(json.loads(result.stdout.splitlines()[-1]))
    reference = loader(path)
    assert seen == ids(reference) + ids(reference) + ids(reference)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cut", [1, 4, 5, 6])  # An epoch has five batches.
def test_lightning_resumes_at_the_batch_that_it_had_fetched_ahead(path, tmp_path, cut):
    lightning, torch, seen = pytest.importorskip("lightning"), pytest.importorskip("torch"), []

    class Model(lightning.LightningModule):
        def training_step(self, batch):
            if self.global_step == cut and not self.trainer.ckpt_path:
                raise InterruptedError
            seen.extend(ids([batch]))

        def configure_optimizers(self):
            return torch.optim.SGD([torch.ones(1, requires_grad=True)])

    def fit(**options):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(
            tmp_path, "a", every_n_train_steps=1, enable_version_counter=False
        )
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, callbacks=saver, logger=False)
        trainer.fit(Model(), loader(path, FILTER, framework="torch"), **options)

    with pytest.raises(InterruptedError):
        fit()
    fit(ckpt_path=tmp_path / "a.ckpt")
    reference = loader(path, FILTER)
    assert seen == ids(reference) + ids(reference)


@pytest.mark.parametrize("step", [6, 7, 12, 15])
def test_a_loader_starts_at_a_step_of_any_epoch(path, step):
    whole, resumed, told = loader(path), *(loader(path, start_step=step) for _ in range(2))
    batches = [ids([batch]) for _ in range(4) for batch in whole]  # six in each epoch
    epoch = (step - 1) // 6
    told.set_epoch(epoch)
    for each in (resumed, told):
        assert ids(each) + ids(each) == joined(batches[step : 6 * epoch + 12])
