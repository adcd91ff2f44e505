"""Real strategies and a real tf.data service, on loopback."""

import contextlib
import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from bakeline.builders import dataset_builder
from bakeline.scripts import serve
from tests.builders.detection.test_dataset_builder import record
from tests.data.tf import trainer
from tests.support import ROOT, numbered_record, numbers, reader, write_numbered, write_records

BAKE = "kernel_device: CPU step { bake_skeleton {} }"


@contextlib.contextmanager
def running(module, *arguments, **environment):
    process = subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=ROOT,
        env={**os.environ, "CUDA_VISIBLE_DEVICES": "", **environment},
        stdout=subprocess.PIPE,
        text=True,
    )
    with process:
        try:
            yield process
        finally:
            process.kill()


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def replica_batches(process):
    output, _ = process.communicate(timeout=180)
    assert process.returncode == 0
    return list(map(json.loads, output.splitlines()))


def one_file_configs(folder):
    """One for each engine."""
    records, paths = write_numbered(folder, [16]), [folder / "GRAPH", folder / "BATCH"]
    for path in paths:
        path.write_text(str(reader(records, text=f"engine: {path.name} num_epochs: 1 {BAKE}")))
    return paths


def test_mirrored_replicas_divide_an_epoch(tmp_path):
    with running(trainer.__name__, "mirrored", *one_file_configs(tmp_path)) as process:
        batches = replica_batches(process)
    assert np.shape(batches) == (2, 8, 2)
    for of_engine in batches:
        assert sorted(np.ravel(of_engine)) == [*range(16)]


def test_two_workers_divide_one_file(tmp_path):
    cluster = {"worker": [f"localhost:{port}" for port in free_ports(2)]}
    configs = one_file_configs(tmp_path)

    def worker(index):
        task = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        return running(trainer.__name__, "multi", *configs, TF_CONFIG=task)

    with worker(0) as first, worker(1) as second:
        batches = [replica_batches(first), replica_batches(second)]
    assert np.shape(batches) == (2, 2, 4, 2)
    for of_engine in zip(*batches, strict=True):
        assert sorted(np.ravel(of_engine)) == [*range(16)]


@pytest.fixture(scope="module")
def service():
    """A dispatcher and two workers. Returns the config block, and the workers."""
    port, first_port = free_ports(2)
    worker = ("--role=worker", f"--dispatcher=localhost:{port}")
    with (
        running("bakeline", "serve", "--role=dispatcher", f"--port={port}") as d,
        running("bakeline", "serve", *worker, f"--port={first_port}") as first,
        running("bakeline", "serve", *worker) as second,
    ):
        for process in (d, first, second):
            assert "is serving at localhost:" in process.stdout.readline()
        yield f'data_service {{ address: "localhost:{port}" }}', (first, second)


@pytest.mark.parametrize("mode", ["BUFFER", "GLOBAL"])
def test_the_service_gives_each_record_once_and_kernels_run_here(service, tmp_path, mode):
    write_numbered(tmp_path, [20, 7, 13])
    text = f"{service[0]} num_epochs: 2 shuffle_mode: {mode} sample_from_datasets_weights: [1, 2]"
    config = reader(tmp_path / "part-0", tmp_path / "part-[12]", text=f"{text} {BAKE}")
    examples = list(dataset_builder.build(config))
    assert sorted(numbers(examples)) == sorted([*range(40)] * 2)
    assert examples[0]["baked_skeleton"].numpy()[1, 1, 0].tolist() == [0, 1, 0]


def test_graph_steps_run_on_workers_and_their_findings_reach_the_trainer(service, tmp_path, caplog):
    example = tf.train.Example.FromString(record(1))
    example.features.feature["image/object/bbox/ymax"].float_list.value[0] = 300
    path = write_records(tmp_path / "a.record", [example.SerializeToString()])
    text = f"{service[0]} num_epochs: 1 step {{ random_horizontal_flip {{ probability: 1 }} }}"
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"record 0: 1 box.* in pixels"):
        list(dataset_builder.build(reader(path, text=text)))
    (example,) = dataset_builder.build(reader(path, text=text + " on_bad_annotation: KEEP"))
    assert example["groundtruth_boxes"].numpy().tolist() == [[0, 0.5, 300, 1]]
    assert not any("evidence" in key for key in example)
    assert "a.record, record 0: 1 box" in caplog.text


def test_a_workers_error_names_the_record(service, tmp_path):
    path = write_records(tmp_path / "a.record", [numbered_record(0), b"junk"])
    with pytest.raises(tf.errors.OpError, match=r"a\.record, record 1"):
        list(dataset_builder.build(reader(path, text=f"{service[0]} num_epochs: 1")))


def test_each_iteration_through_the_service_has_its_own_seed(service, tmp_path):
    path = write_records(tmp_path / "a.record", map(record, range(6)))
    common = "num_epochs: 1 seed: 3 step { random_adjust_brightness {} }"

    def passes(text):
        dataset = dataset_builder.build(reader(path, text=f"{common} {text}"))
        return [sorted(float(np.sum(each["image"])) for each in dataset) for _ in range(2)]

    first, second = passes("")
    assert first != second
    assert passes(service[0].replace("}", 'job_name: "a" } shuffle_mode: GLOBAL')) == [
        first,
        second,
    ]
    assert passes(f"{service[0]} reshuffle_each_iteration: false") == [first, first]


def test_trainers_divide_each_iteration_of_a_shared_job(service, tmp_path):
    text = "num_epochs: 1 " + service[0].replace("}", 'job_name: "shared" }')
    config = reader(write_numbered(tmp_path, [5] * 4), text=text)
    one, other = (dataset_builder.build(config) for _ in range(2))
    for _ in range(2):
        assert sorted(numbers(one) + numbers(other)) == [*range(20)]


def test_the_service_is_expected_to_give_only_this_pipelines_records(service, tmp_path):
    path, context = write_numbered(tmp_path, [4, 3]), tf.distribute.InputContext(3, 2, 3)
    for text, count in (("", 2), ("shuffle_mode: GLOBAL sample_1_of_n_examples: 3", 1)):
        config = reader(path, text=f"{service[0]} num_epochs: 1 {text}")
        assert len(list(dataset_builder.build(config, 3, input_context=context))) == count


def test_a_pass_that_loses_a_workers_records_says_so_and_repeats_none(service, tmp_path):
    """It comes last, since it takes a worker away."""
    text = f"{service[0]} num_epochs: 1 shuffle: false"
    iterator = iter(dataset_builder.build(reader(write_numbered(tmp_path, [25] * 40), text=text)))
    seen = numbers(next(iterator) for _ in range(100))
    victim = service[1][0]
    victim.kill()
    seen += numbers(next(iterator) for _ in range(300))  # the other worker carries on
    lost = pytest.raises(tf.errors.OpError, match=r"gave only \d+ of 1000 records: a worker died")
    with running(*victim.args[2:]), lost:  # a finite stream ends only once the worker is back
        for example in iterator:
            seen += numbers([example])
    assert len(seen) == len(set(seen))
    assert set(seen) < set(range(1000))  # how much it had read ahead is up to tf.data


def test_a_server_is_tied_to_the_loopback_interface():
    with serve._confined_to_loopback():
        server = socket.create_server(("127.0.0.1", 0))
    with server:
        assert server.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16) == b"lo\0"
