"""Batches reach each framework whole, on the right device, and without disturbing the trainer."""

import logging
import types

import numpy as np
import pytest

from bakeline.builders import dataset_builder
from bakeline.data.core import kernel_step
from bakeline.data.core.kernel_step import KernelDevice
from bakeline.data.engine import frameworks
from bakeline.data.tf import handover
from bakeline.errors import DataError, DeviceError
from bakeline.kernels.runtime import devices
from benchmarks import breadth
from benchmarks.records import encoded
from tests.support import numbered_record, reader, run_python, write_records

BAKE = "shuffle: false step { bake_skeleton {} }"


def test_an_array_on_a_gpu_that_tensorflow_lacks_comes_through_the_host(caplog):
    values = np.arange(4.0)
    place = types.SimpleNamespace(device_id=99)
    array = types.SimpleNamespace(size=4, data=place, get=values.copy)
    assert handover.to_tensorflow(array).numpy().tolist() == values.tolist()
    assert "TensorFlow does not see GPU 99" in caplog.text


def test_auto_takes_the_cpu_and_says_why_if_nothing_compiles(monkeypatch, caplog):
    monkeypatch.setattr(devices, "gpu_count", lambda: 1)
    monkeypatch.setattr(devices, "why_no_compiler", lambda _: "NVRTC is missing.")
    with caplog.at_level(logging.WARNING):
        assert kernel_step._chosen_gpu.__wrapped__(KernelDevice("AUTO")) is None
    assert "run on the CPU. NVRTC is missing." in caplog.text
    with pytest.raises(DeviceError, match=r"cannot be used\. NVRTC is missing"):
        kernel_step._chosen_gpu.__wrapped__(KernelDevice("GPU"))


def test_jax_never_narrows_a_value_in_silence(caplog):
    pytest.importorskip("jax")
    assert frameworks.Jax().convert(np.array([5, 2**31 - 1]), "ids").tolist() == [5, 2**31 - 1]
    for ids in (np.array([2**32], np.uint64), np.array([-(2**31) - 1])):
        with pytest.raises(DataError, match=r'"ids" runs from .*jax_enable_x64'):
            frameworks.Jax().convert(ids, "ids")
    frameworks.Jax().convert(np.array([0.1]), "depth")
    assert 'JAX rounds "depth" from float64 to float32' in caplog.text


@pytest.mark.gpu
def test_batches_arrive_though_the_gpu_is_hidden_from_tensorflow(tmp_path):
    code = f"""import sys, tensorflow as tf
tf.config.set_visible_devices([], "GPU")
from bakeline.builders import dataset_builder
from tests.support import reader
batch = next(iter(dataset_builder.build_on_device(reader(sys.argv[1], text="{BAKE}"), 2)))
print(batch["baked_skeleton"].numpy().sum())"""
    result = run_python(code, write_records(tmp_path / "a", [numbered_record(0)]))
    assert (result.returncode, result.stdout) == (0, "8.0\n"), result.stderr
    assert "TensorFlow does not see GPU 0" in result.stderr


# In a process of its own, since what other tests left behind may call CUDA too.
CAPTURES = """
import sys, time, torch
from google.protobuf import text_format
from bakeline.builders import dataset_builder
from bakeline.protos.input_reader_pb2 import InputReader

ones = torch.ones(8, device="cuda") * 1
for mode in ("thread_local", "global"):
    for text in sys.argv[1:]:
        config = text_format.Parse(text, InputReader())
        batches = iter(dataset_builder.build_on_device(config, 2, framework="torch"))
        for _ in range(5):
            next(batches)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode=mode):
                doubled = ones * 2
                time.sleep(0.1)
            graph.replay()
            assert doubled.sum() == 16
"""


@pytest.mark.gpu
def test_a_trainer_can_capture_a_cuda_graph_meanwhile(tmp_path):
    pytest.importorskip("torch")
    volumes = write_records(tmp_path / "a", [numbered_record(0, (200, 200, 20))])
    # Helper threads decode progressive JPEGs, into new page-locked memory.
    files = (encoded(breadth.photo(n, (90 * n, 400)), progressive=True) for n in range(4, 12))
    images = write_records(tmp_path / "b", (breadth.labelled(0, file) for file in files))
    result = run_python(CAPTURES, reader(volumes, text=BAKE), reader(images, text=breadth.LABELLED))
    assert result.returncode == 0, result.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("only_takes", [False, True])
def test_memory_is_not_reused_while_a_slow_consumer_still_reads_it(tmp_path, only_takes):
    torch = pytest.importorskip("torch")
    records = [numbered_record(n, (8, 8, 2)) for n in range(40)]
    text = "engine: BATCH seed: 1 num_epochs: 1 step { random_brightness_volume {} }"
    config = reader(write_records(tmp_path / "a", records), text=text)
    sums = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch in dataset_builder.build_on_device(config, 1, framework="torch"):
            with torch.cuda.stream(torch.cuda.default_stream() if only_takes else None):
                torch.cuda._sleep(20_000_000)
                sums.append(batch["image"].max())
    torch.cuda.synchronize()
    found = torch.stack(sums).tolist()
    assert found == [batch["image"].numpy().max() for batch in dataset_builder.build(config, 1)]
