"""Lengths, caches, users' steps, threads, and datasets on a GPU."""

import contextlib
import gc
import threading
import time

import numpy as np
import pytest
import tensorflow as tf

import bakeline
from bakeline.builders import dataset_builder
from bakeline.data.core import warning_log
from bakeline.data.core.kernel_step import Workspace
from bakeline.data.engine import handover, kernel_steps, prefetch, run
from bakeline.data.order import draws
from bakeline.data.storage.random_access import IndexedFiles
from bakeline.data.tf import batch_dataset, gpu_dataset
from bakeline.errors import ConfigError, DataError
from benchmarks import workloads
from tests.data.steps.volume.test_pipeline import CHAIN
from tests.support import (
    KERNEL_DEVICES,
    numbered_record,
    reader,
    run_python,
    volume_record,
    write_records,
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    def record(n):
        labels, skeletons = workloads.tubes((40, 34 + n, 8), 4, 10, 40, 5.0, n)
        image = np.random.default_rng(n).integers(0, 256, (*labels.shape, 1), np.uint8)
        return volume_record(labels, skeletons, image=image, name=str(n))

    return write_records(tmp_path_factory.mktemp("running") / "a", map(record, range(5)))


def build(path, text="", *arguments, **options):
    same = "engine: BATCH seed: 1 num_epochs: 2 reshuffle_each_iteration: false kernel_device: CPU"
    config = reader(path, text=f"{same} {text}")
    return dataset_builder.build(config, *arguments, **options)


def listed(dataset):
    return [tf.nest.map_structure(lambda tensor: tensor.numpy(), element) for element in dataset]


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_with_the_same_draws_both_engines_give_the_same_volumes(path, device, monkeypatch):
    def fixed(work, member=0):
        return draws.Draws(np.ones((*(work.batch_shape or [1]), 4), np.int64), member)

    for workspace in (Workspace, kernel_steps.BatchWorkspace):
        monkeypatch.setattr(workspace, "draws", fixed)
    text = f"{CHAIN} shuffle: false include_valid_mask: false kernel_device: {device} engine: "
    batch, graph = (listed(build(path, text + engine, 4)) for engine in ("BATCH", "GRAPH"))
    assert len(batch) == 3
    np.testing.assert_equal(batch, graph)


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_threads_batch_size_and_cache_change_no_value(path, device, monkeypatch):
    text = f"{CHAIN} kernel_device: {device} "
    wanted = listed(build(path, text + "num_threads: 1"))
    np.testing.assert_equal(listed(build(path, text + "cache_gib: 1.5e-4")), wanted)  # of some
    cached = build(path, text + "cache_gib: 1 num_threads: 3", 5)
    listed(cached)
    monkeypatch.delattr(IndexedFiles, "read")
    for key in ("image", "baked_skeleton", "skeleton_mask"):
        got = np.concatenate([batch[key] for batch in cached])
        np.testing.assert_array_equal(got, [example[key] for example in wanted])


@pytest.fixture
def calls(monkeypatch):
    """The number of examples in each call of kernel steps."""
    real, sizes = kernel_steps.KernelSteps.run, []

    def counted(self, chunk, stream):
        sizes.append(len(chunk))
        return real(self, chunk, stream)

    monkeypatch.setattr(kernel_steps.KernelSteps, "run", counted)
    return sizes


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize("size", [None, 2, 3])
def test_a_call_for_several_batches_gives_each_its_own_values_and_padding(
    path, device, size, calls, monkeypatch
):
    more = """step { random_gamma_volume { probability: 0.3 } } step { normalize_volume {} }
        step { random_blur_volume { probability: 0.3 } } step { affinities {} }"""
    text = f"{CHAIN} {more} kernel_device: {device} num_epochs: 5"
    got, whole = listed(build(path, text, size)), 4 * (size or 1)
    assert sorted(calls) == [1] + [whole] * (24 // whole)
    assert len({batch["skeleton_points"].shape for batch in got}) > 1
    monkeypatch.setattr(run, "_BATCHES_IN_A_CALL", 1)
    np.testing.assert_equal(got, listed(build(path, text, size)))


@pytest.mark.parametrize(
    ("steps", "chunk_bytes", "most"),
    [
        ("step { foreground_mask {} }", 1 << 20, 1),  # whose size is not known
        ("step { random_crop_volume { shape: [8, 8, 4] } }", 1 << 20, 4),
        ("step { random_crop_volume { shape: [8, 8, 4] } }", 1 << 15, 1),  # large records
        ("step { random_crop_volume { shape: [64, 64, 64] } }", 1 << 20, 1),  # large results
        (
            """step { random_crop_volume { shape: [64, 64, 64] } } step { normalize_volume {} }
            step { random_crop_volume { shape: [8, 8, 4] } }""",
            1 << 20,
            1,
        ),
    ],
)
def test_a_call_takes_only_what_is_known_to_fit(path, steps, chunk_bytes, most, calls, monkeypatch):
    monkeypatch.setattr(run, "_CHUNK_BYTES", chunk_bytes)
    assert len(listed(build(path, steps))) == 10
    assert max(calls) == most


@pytest.mark.parametrize(
    ("steps", "chunk_bytes"),
    [
        ("", run._CHUNK_BYTES),
        (CHAIN, run._CHUNK_BYTES),
        ("step { foreground_mask {} }", run._CHUNK_BYTES),
        ("step { random_crop_volume { shape: [8, 8, 4] } }", 1 << 16),  # one record in a call
    ],
)
def test_at_least_the_batches_asked_for_are_kept_ready(
    path, steps, chunk_bytes, calls, monkeypatch
):
    monkeypatch.setattr(run, "_CHUNK_BYTES", chunk_bytes)
    iterator = iter(build(path, f"{steps} num_epochs: 0 num_threads: 1 num_prefetch_batches: 50"))
    for _ in range(50):  # The number in work rises with each result.
        next(iterator)
    deadline = time.monotonic() + 20
    while sum(calls) < 100 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert sum(calls) >= 100


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize("place", [0, 3, 7, 8, 13])
@pytest.mark.parametrize("bad", [b"\xff", volume_record(np.full((2, 2, 1), 2), {1: [[0, 0, 0]]})])
def test_every_batch_before_a_fault_is_given(tmp_path, device, place, bad):
    good = [volume_record(np.ones((2, 2, 1), int), {1: [[0, 0, n]]}) for n in range(15)]
    path = write_records(tmp_path / "a", [*good[:place], bad, *good[place:]])
    text = f"""layout: VOLUME engine: BATCH shuffle: false kernel_device: {device}
        step {{ random_crop_volume {{ shape: [2, 2, 1] }} }} step {{ bake_skeleton {{}} }}"""
    seen = []
    with pytest.raises(DataError, match=f"a, record {place}"):
        for batch in dataset_builder.build_on_device(reader(path, text=text), 2, framework="array"):
            seen += batch["skeleton_points"][:, 0, 2].tolist()
    assert seen == list(range(place - place % 2))


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize("last", ["", "step { filter_by_entropy { minimum: -1 } }"])
def test_work_that_is_repeated_after_a_fault_is_counted_once(tmp_path, device, last, caplog):
    good, bad = (volume_record(np.full((2, 2, 1), n), {1: [[0, 0, 0]]}) for n in (1, 2))
    text = f"""shuffle: false num_epochs: 1 kernel_device: {device}
        step {{ random_crop_volume {{ shape: [4, 4, 1] }} }} step {{ bake_skeleton {{}} }} {last}"""
    config = reader(write_records(tmp_path / "a", [*[good] * 6, bad, good]), text=text)
    with warning_log.totals_afterwards(), pytest.raises(DataError, match="record 6"):
        list(dataset_builder.build_on_device(config, 2))
    assert "In all: 6 crop(s) larger" in caplog.text


@pytest.mark.gpu
def test_a_loop_ties_up_one_batch_when_the_next_is_started(path, monkeypatch):
    take, lent = run.Run.next, []

    def counting(self):
        lent.append(len(handover._loans._items))
        return take(self)

    monkeypatch.setattr(run.Run, "next", counting)
    config = reader(path, text=f"{CHAIN} kernel_device: GPU num_epochs: 2")
    gc.collect()
    for _batch in dataset_builder.build_on_device(config, 2, framework="array"):
        pass
    assert len(lent) == 6 and lent[0] < lent[1] == max(lent)


@pytest.mark.parametrize(
    ("text", "length"),
    [("", 4), ("drop_remainder: true", 3), ("num_epochs: 0", -1), ("on_bad_record: SKIP", -2)],
)
def test_a_finite_stream_knows_its_length(path, text, length):
    dataset = build(path, text, 3)
    assert dataset.cardinality() == length
    assert length < 0 or len(dataset) == len(listed(dataset)) == length


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_a_users_steps_stand_anywhere_and_get_seeds_and_batches(path, device):
    seen = {}

    @bakeline.kernel_step(batched=True, seeded=True)
    def erase(instance_labels, seed):
        seen[tuple(seed)] = instance_labels.shape
        return instance_labels * 0

    def mark(example, seed):
        return {**example, "mark": tf.random.stateless_uniform([], seed)}

    text = f"""kernel_device: {device} step {{ user_step {{ name: "mark" }} }}
        step {{ random_crop_volume {{ shape: [8, 8, 4] }} }}
        step {{ user_step {{ name: "erase" }} }} step {{ bake_skeleton {{}} }}"""
    dataset = build(path, text, 5, user_steps={"erase": erase, "mark": mark})
    first = listed(dataset)
    np.testing.assert_equal(listed(dataset), first)
    assert list(seen.values()) == [(5, 8, 8, 4)] * 2
    assert len({seed for seeds in seen for seed in seeds}) == 10
    assert len({mark for batch in first for mark in batch["mark"]}) == 10
    assert not first[0]["baked_skeleton"].any()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('step { user_step { name: "mine" } }', 'user_steps={"mine": function}'),
        ("engine: GRAPH cache_gib: 1", "cache_gib needs engine: BATCH"),
        ("cache_gib: -1", "cache_gib is -1"),
        ('data_service { address: "localhost:1" }', "set engine: GRAPH"),
    ],
)
def test_wrong_settings_fail_while_building(path, text, message):
    with pytest.raises(ConfigError, match=message):
        build(path, text)


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_a_fault_in_a_batch_names_its_record(tmp_path, device):
    good, bad = (volume_record(np.full((2, 2, 1), n), {1: [[0, 0, 0]]}) for n in (1, 2))
    path = write_records(tmp_path / "a", [good, good, bad, good])
    text = f"engine: BATCH shuffle: false kernel_device: {device} step {{ bake_skeleton {{}} }}"
    with pytest.raises(DataError, match=r"a, record 2.*skeleton"):
        next(iter(dataset_builder.build_on_device(reader(path, text=text), 4)))


def own_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("bakeline-")}


def test_a_dropped_iterator_leaves_no_thread(path):
    gc.collect()
    before = own_threads()
    config = reader(path, text="engine: BATCH kernel_device: CPU step { bake_skeleton {} }")
    for batches in (dataset_builder.build(config, 2), dataset_builder.build_on_device(config, 2)):
        iterator = iter(batches)
        next(iterator)
        assert own_threads() - before
        del iterator
        gc.collect()
        deadline = time.monotonic() + 30
        while own_threads() - before and time.monotonic() < deadline:
            time.sleep(0.01)
        assert not own_threads() - before


def test_ctrl_c_ends_the_threads_and_exit_does_not_wait(path):
    code = """
import os, signal, sys, threading
from bakeline.builders import dataset_builder
from tests.support import reader
config = reader(sys.argv[1], text="engine: BATCH")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
batches = dataset_builder.build_on_device(config, 2)
try:
    for number, _ in enumerate(batches):
        if not number:
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
except KeyboardInterrupt:
    pass
print(sum(thread.name.startswith("bakeline-") for thread in threading.enumerate()))
next(left_running := iter(dataset_builder.build(config, 2)))
"""
    result = run_python(code, path)
    assert (result.returncode, result.stdout) == (0, "0\n"), result.stderr


def test_what_waits_is_bounded_in_bytes():
    taken, third = [], threading.Event()

    def make(number):
        taken.append(number)
        if number == 3:
            third.set()
        return np.zeros(100, np.uint8)

    options = {
        "threads": 8,
        "waiting": 8,
        "most_bytes": lambda: 350,
        "context": contextlib.nullcontext,
    }
    prefetcher = prefetch.Prefetcher(make, iter(range(99)), **options)
    next(prefetcher)
    assert third.wait(30)
    prefetcher.stop()
    prefetcher.join()
    assert sorted(taken) == [0, 1, 2, 3]


def test_a_small_first_result_does_not_lift_the_bound():
    taken, go_on = [], threading.Event()

    def make(number):
        taken.append(number)
        assert not number or go_on.wait(30)
        return np.zeros(100 if number else 1, np.uint8)

    options = {
        "threads": 8,
        "waiting": 8,
        "most_bytes": lambda: 350,
        "context": contextlib.nullcontext,
    }
    prefetcher = prefetch.Prefetcher(make, iter(range(20)), **options)
    next(prefetcher)
    time.sleep(0.1)  # for threads that would start too many
    started = len(taken)
    go_on.set()
    assert len(list(prefetcher)) == 19
    assert started <= 1 + 350 // 100


@pytest.mark.parametrize("limit", ["_CHUNK_STORED_BYTES", "_BYTES_FOR_A_CORE"])
def test_a_run_of_small_records_makes_no_longer_chunk(tmp_path, monkeypatch, limit):
    """Half have 100 kB and half next to nothing, so 230 kB are four records."""
    shapes = [(100, 100, 2), (2, 2, 1)] * 20 + [(2, 2, 1)] * 8
    path = write_records(tmp_path / "a", map(numbered_record, range(48), shapes))
    prepare, lengths = run.Run._prepare, []

    def noting(self, chunk):
        lengths.append((chunk.progress[0, 0], len(chunk)))
        return prepare(self, chunk)

    monkeypatch.setattr(run.Run, "_prepare", noting)
    monkeypatch.setattr(run, limit, 230_000)
    text = "shuffle: false num_epochs: 1 num_threads: 1 include_valid_mask: false"
    assert len(listed(build(path, text, 2))) == 24
    assert max(length for first, length in lengths if first > 30) == 4


@pytest.mark.gpu
def test_a_model_trains_on_a_dataset_of_gpu_tensors(path):
    def pair(example):
        return example["image"], example["skeleton_mask"]

    text = f"{CHAIN} kernel_device: GPU num_epochs: 8"
    dataset = build(path, text + " output_device: GPU", 4, pair)
    assert len(dataset) == 10
    assert "GPU" in next(iter(dataset))[0].backing_device
    np.testing.assert_equal(listed(dataset), listed(build(path, text, 4, pair)))
    model = tf.keras.Sequential([tf.keras.layers.Dense(1, "sigmoid")])
    model.compile(tf.keras.optimizers.SGD(1.0), "binary_crossentropy", jit_compile=False)
    first, last = model.fit(dataset, epochs=2, verbose=0).history["loss"]
    assert last < first


@pytest.fixture(params=KERNEL_DEVICES)
def on_device(request, monkeypatch):
    """A reader's text for a dataset on a device. The CPU can stand in for a GPU."""
    real = gpu_dataset.dataset

    def stand_in(loader, _, options):
        options.experimental_optimization.map_parallelization = False  # as on any GPU
        return real(loader, "/CPU:0", options)

    if request.param == "CPU":
        monkeypatch.setattr(tf.raw_ops, "ExperimentalMapDataset", tf.raw_ops.MapDataset)
        monkeypatch.setattr(batch_dataset, "_tensorflow_gpu", lambda _: 0)
        monkeypatch.setattr(gpu_dataset, "dataset", stand_in)
    return f" kernel_device: {request.param} output_device: GPU"


def test_a_dataset_on_a_device_has_every_key_and_resumes(path, on_device):
    wanted = listed(build(path, CHAIN + on_device.removesuffix("output_device: GPU"), 2))
    assert {"O", "f", "i"} <= {array.dtype.kind for array in wanted[0].values()}
    dataset = build(path, CHAIN + on_device, 2)
    gc.collect()
    one, other = iter(dataset), iter(dataset)
    read = tf.function(lambda iterator: next(iterator), autograph=False)
    got = listed([next(one), read(other), next(one), read(other)])
    np.testing.assert_equal(got, [wanted[0], wanted[0], wanted[1], wanted[1]])
    rest = build(path, CHAIN + on_device, 2, state=dataset.state_dict())
    assert len(rest) == 3
    np.testing.assert_equal(listed(rest), wanted[2:])
    del one, other, read
    gc.collect()
    assert not [each for each in threading.enumerate() if each.name == "bakeline-batch"]


def test_a_dataset_on_a_device_without_strings_has_its_dtypes(path, on_device):
    text = CHAIN + 'output { x: "image" y: "instance_labels" }' + on_device
    wanted = listed(build(path, text.removesuffix("output_device: GPU"), 3))
    got = listed(build(path, text, 3))
    assert [labels.dtype for _, labels in got] == [np.int32] * 4
    np.testing.assert_equal(got, wanted)


def test_a_dataset_on_a_device_names_a_bad_record(tmp_path, on_device):
    good = volume_record(*workloads.tubes((9, 9, 4), 1, 3, 5, 2.0))
    dataset = build(write_records(tmp_path / "bad", [good, b"\xff"]), "shuffle: false" + on_device)
    with pytest.raises(tf.errors.InvalidArgumentError, match="bad, record 1"):
        listed(dataset)


def test_without_a_gpu_output_device_says_so(path, caplog):
    assert len(listed(build(path, "output_device: GPU"))) == 10
    assert "batches stay there" in caplog.text


def test_records_of_several_voxel_sizes_keep_their_own_skeletons(tmp_path):
    """They are cropped together, with their points padded, and then baked apart."""

    def record(n):
        labels, skeletons = workloads.tubes((24, 24, 6), 2 + n, 10, 40, 4.0, n)
        return volume_record(labels, skeletons, voxel_size=(1, 1, 1 + n % 2))

    path = write_records(tmp_path / "a", map(record, range(4)))
    text = """step { random_crop_volume { shape: [16, 16, 4] instance_probability: 1 } }
              step { bake_skeleton {} }"""
    singly = [example["baked_skeleton"] for example in listed(build(path, text))]
    together = np.concatenate([batch["baked_skeleton"] for batch in listed(build(path, text, 4))])
    np.testing.assert_array_equal(together, singly)
