import gc
import mmap

import numpy as np
import pytest
import tensorflow as tf

import bakeline
from bakeline.builders import dataset_builder
from bakeline.data.tf import dlpack
from bakeline.errors import ConfigError, DeviceError
from bakeline.kernels.runtime import devices, streams
from bakeline.kernels.runtime.pinned import PinnedPool
from benchmarks import workloads
from tests import oracle
from tests.support import KERNEL_DEVICES, reader, run_python, volume_record, write_records

VOLUMES = [workloads.tubes((30, 24 + seed, 6), 4, 5, 40, 4.0, seed) for seed in range(6)]
STEPS = """
    step { bake_skeleton { anisotropy: [1, 1, 3] smoothing: NONE return_distance: true } }
    step { skeleton_to_mask { radius: 2 flank_radius: 1 keep_apart: false } }
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    records = [volume_record(*volume) for volume in VOLUMES]
    return write_records(tmp_path_factory.mktemp("bridge") / "a.tfrecord", records)


@pytest.fixture(params=KERNEL_DEVICES)
def device(request):
    return request.param


def build(path, device, text=STEPS, **options):
    config = reader(path, text=f"shuffle: false num_epochs: 1 kernel_device: {device} {text}")
    return dataset_builder.build(config, **options)


def test_steps_match_the_oracle_and_results_are_not_overwritten(path, device):
    examples = list(build(path, device, STEPS + "num_epochs: 5"))  # all are held at once
    for example, (labels, skeletons) in zip(examples, VOLUMES * 5, strict=True):
        baked = np.moveaxis(example["baked_skeleton"], -1, 0)
        assert oracle.count_wrong_voxels(baked, labels, skeletons, (1, 1, 3)) == 0
        _, distance = oracle.bake(labels, skeletons, (1, 1, 3))
        np.testing.assert_allclose(example["skeleton_distance"][..., 0], distance, atol=1e-4)
        mask = oracle.skeleton_to_mask(skeletons, labels.shape, 2, 1)
        np.testing.assert_array_equal(example["skeleton_mask"][..., 0], mask)


def test_instance_smoothing_is_the_default_and_channels_may_come_first(path, device):
    example = next(iter(build(path, device, "step { bake_skeleton { channels_first: true } }")))
    labels, skeletons = VOLUMES[0]
    expected = oracle.average_instance(oracle.bake(labels, skeletons)[0], labels)
    np.testing.assert_allclose(example["baked_skeleton"], expected, atol=1e-4)


def test_a_volume_without_instances_bakes_to_zeros(tmp_path, device):
    path = write_records(tmp_path / "a", [volume_record(np.zeros((3, 2, 1), np.uint64), {})])
    (example,) = build(path, device)
    np.testing.assert_array_equal(example["baked_skeleton"], np.zeros((3, 2, 1, 3)))
    np.testing.assert_array_equal(example["skeleton_mask"], np.zeros((3, 2, 1, 1)))


def test_neighbouring_steps_share_one_trip_and_keep_static_shapes(path, device):
    @bakeline.kernel_step(outputs={"near": "skeleton_mask"})
    def near(skeleton_mask, skeleton_distance):
        return skeleton_mask * (skeleton_distance < 2)

    with tf.Graph().as_default() as graph:
        specs = build(path, device, transform_input_data_fn=near, batch_size=2).element_spec
    nodes = [node for f in graph.as_graph_def().library.function for node in f.node_def]
    assert sum(node.op == "EagerPyFunc" for node in nodes) == 1
    assert specs["baked_skeleton"].shape.as_list() == [None, None, None, None, 3]
    assert specs["near"].shape.as_list() == [None, None, None, None, 1]


def test_a_label_without_a_skeleton_is_named_with_its_record(tmp_path, device):
    labels = np.full((2, 2, 1), 2**40 + 1)
    path = write_records(tmp_path / "a.tfrecord", [volume_record(labels, {3: [[0, 0, 0]]})])
    with pytest.raises(
        tf.errors.InvalidArgumentError, match=r"a\.tfrecord, record 0.*1099511627777"
    ):
        list(build(path, device))
    (example,) = build(path, device, "step { bake_skeleton { missing_as_background: true } }")
    assert not example["baked_skeleton"].numpy().any()


def test_a_users_function_gets_the_devices_arrays(device):
    @bakeline.kernel_step(outputs={"y": tf.float32, "odd": tf.bool}, device=device)
    def halve(x, factor=0.5):
        assert type(x).__module__.startswith("cupy" if device == "GPU" else "numpy")
        return (x.T * factor).astype("float32").T, x % 2 == 1

    values = np.arange(60, dtype=np.int32).reshape(10, 2, 3)
    dataset = tf.data.Dataset.from_tensor_slices({"x": values, "tag": ["a"] * 10})
    dataset = dataset.map(halve, num_parallel_calls=8)
    assert dataset.element_spec["y"] == tf.TensorSpec([2, 3], tf.float32)
    batch = next(iter(dataset.batch(10)))
    np.testing.assert_array_equal(batch["y"], values / 2)
    np.testing.assert_array_equal(batch["odd"], values % 2 == 1)
    assert batch["tag"].numpy().tolist() == [b"a"] * 10
    assert halve({"x": tf.constant([3])})["y"].numpy().tolist() == [1.5]


def explode(x):
    raise KeyError("my own words")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (explode, "step explode: KeyError: 'my own words'"),
        (lambda x: x[:1], r'returned "x" as float32 \[1\] but declared float32 \(2,\)'),
        (lambda x: x.astype("float64"), "as float64"),
        (lambda x: None, "must return one array"),
    ],
)
def test_a_kernels_error_keeps_its_message(device, function, message):
    dataset = tf.data.Dataset.from_tensors({"x": [1.0, 2.0]})
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        list(dataset.map(bakeline.kernel_step(function, device=device)))


def test_mistakes_in_a_step_come_from_build(path):
    with pytest.raises(ConfigError, match=r"bake_skeleton: anisotropy is \[1.0, 2.0\]"):
        build(path, "CPU", "step { bake_skeleton { anisotropy: [1, 2] } }")
    with pytest.raises(ConfigError, match='Did you mean "image"'):
        build(path, "CPU", transform_input_data_fn=bakeline.kernel_step(lambda imag: imag))
    wanted = "kernel_gpu_index is 99" if devices.gpu_count() else "kernel_device is GPU"
    with pytest.raises(DeviceError, match=wanted):
        build(path, "GPU", STEPS + "kernel_gpu_index: 99")


def test_dlpack_shares_memory_both_ways():
    array = dlpack.aligned_empty((100,), np.dtype(np.float32))
    back = dlpack.to_numpy(dlpack.to_tensor(array))
    assert np.shares_memory(array, back)
    assert not back.flags.writeable


def test_a_pinned_buffer_is_reused_only_once_its_tensor_is_gone():
    pool = PinnedPool(lambda size: mmap.mmap(-1, size), limit=2 << 16)

    def lend():
        array = pool.empty((10,), np.dtype(np.float32))
        return array.ctypes.data, dlpack.to_tensor(array)

    (first, held), (second, _second), (third, _third) = lend(), lend(), lend()
    assert len({first, second, third}) == 3
    assert pool.held_bytes == 2 << 16  # the third is past the limit, so it is ordinary memory
    del held
    gc.collect()
    assert lend()[0] == first


EXIT_WHILE_PREFETCHING = """
import sys, time
import tensorflow as tf
import bakeline
from bakeline.builders import dataset_builder
from tests.support import reader

def slow(image):
    time.sleep(0.05)
    return image

def build():
    text = f"kernel_device: {sys.argv[2]} num_prefetch_batches: 1000 step {{ bake_skeleton {{}} }}"
    return dataset_builder.build(reader(sys.argv[1], text=text), bakeline.kernel_step(slow))

plain, captured = iter(build()), iter(build())
take = tf.function(lambda: next(captured), autograph=False)
with tf.Graph().as_default():
    example = tf.compat.v1.data.make_one_shot_iterator(build()).get_next()
    session = tf.compat.v1.Session()
held = next(plain), take(), session.run(example)
print("finished")
"""


def test_the_process_exits_while_iterators_prefetch(path, device):
    result = run_python(EXIT_WHILE_PREFETCHING, path, device)
    assert (result.returncode, result.stdout) == (0, "finished\n"), result.stderr
    assert "Traceback" not in result.stderr


BESIDE_TENSORFLOW = """
import os, sys
os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "false"
import numpy as np, tensorflow as tf
import bakeline
from bakeline.builders import dataset_builder
from tests import oracle
from tests.data.tf.test_bridge import STEPS, VOLUMES, build

weight = tf.Variable(2.0)  # TensorFlow now holds nearly all of the GPU's memory
for example, volume in zip(build(sys.argv[1], "GPU", STEPS + "num_epochs: 10"), VOLUMES * 10):
    scaled = example["baked_skeleton"] * weight
    assert "GPU" in scaled.device
    assert oracle.count_wrong_voxels(np.moveaxis(scaled / 2, -1, 0), *volume, (1, 1, 3)) == 0
try:
    step = bakeline.kernel_step(lambda x: x.repeat(1 << 32), device="GPU")
    tf.function(step)({"x": tf.ones([1])})
except tf.errors.OpError as error:
    print(error.message)
"""


@pytest.mark.gpu
def test_steps_hold_beside_a_tensorflow_that_took_the_gpu(path):
    result = run_python(BESIDE_TENSORFLOW, path)
    assert result.returncode == 0, result.stderr
    assert "set_memory_growth" in result.stdout


@pytest.mark.gpu
def test_a_status_of_no_memory_in_a_step_is_retried_and_then_explained():
    cuda, failures = devices.import_cupy().cuda, []

    def double(x):
        if failures:
            raise failures.pop()
        return 2 * x

    step, example = tf.function(bakeline.kernel_step(double, device="GPU")), {"x": tf.ones([1])}
    step(example)
    failures[:] = [cuda.driver.CUDADriverError(2)]
    assert step(example)["x"].numpy().tolist() == [2] and not failures
    failures[:] = [cuda.driver.CUDADriverError(2), cuda.runtime.CUDARuntimeError(2)]
    with pytest.raises(tf.errors.OpError, match=r"out of memory.*set_memory_growth"):
        step(example)
    failures[:] = [cuda.runtime.CUDARuntimeError(1)]
    with pytest.raises(tf.errors.OpError, match="The GPU failed in step"):
        step(example)


@pytest.mark.gpu
def test_the_gpu_lanes_all_come_back_after_errors():
    gpu = streams.gpu(0)
    for _ in range(2 * gpu.parallelism):
        with pytest.raises(DeviceError, match="out of memory"):
            gpu.run(lambda stream: [stream.upload(np.ones(1)).repeat(1 << 40)])
    assert gpu.run(lambda stream: stream.download([stream.upload(np.ones(1)) + 1]))[0].tolist() == [
        2
    ]


@pytest.mark.gpu
@pytest.mark.parametrize("deferred", [False, True])
@pytest.mark.parametrize(
    "region", [np.s_[:], np.s_[3:40, 5:60], np.s_[::-2, 1:], np.s_[:, :, 2:9], np.s_[:1], np.s_[:0]]
)
def test_cupy_sees_an_upload_of_any_region(region, deferred):
    volume = np.random.default_rng(0).integers(0, 1000, (50, 70, 30), np.int32)[region]

    def job(stream):
        stream.defer(deferred)
        return stream.download([stream.upload(volume) + 1])[0]

    np.testing.assert_array_equal(streams.gpu(0).run(job), volume + 1)


def test_a_users_step_sees_finished_work_and_never_a_failed_bake(tmp_path, device):
    seen = []

    @bakeline.kernel_step(outputs={"first": tf.TensorSpec([3], tf.float32)})
    def first(baked_skeleton):
        seen.append(baked_skeleton[0, 0, 0].tolist())  # reads without allocating
        return baked_skeleton[0, 0, 0]

    labels = np.ones((2, 2, 1), np.uint8)
    records = [volume_record(labels, {label: [[4, 5, 6]]}) for label in (1, 2, 1)]
    path = write_records(tmp_path / "a", records)
    examples = iter(build(path, device, transform_input_data_fn=first))
    assert next(examples)["first"].numpy().tolist() == [4, 5, 6]
    with pytest.raises(
        tf.errors.InvalidArgumentError, match=r"record 1, step bake_skeleton.*label 1"
    ):
        next(examples)
    assert next(examples)["first"].numpy().tolist() == [4, 5, 6]
    assert seen == [[4, 5, 6]] * 2


@pytest.mark.parametrize("steps", ["", "step { random_crop_volume { shape: [20, 20, 4] } }"])
@pytest.mark.parametrize("drop_remainder", [False, True])
def test_batches_equal_tensorflows_padded_batches(path, steps, drop_remainder):
    text = f"seed: 1 num_epochs: 3 drop_remainder: {drop_remainder} {steps} {STEPS}"
    batches = build(path, "CPU", text, batch_size=4)
    expected = build(path, "CPU", text).padded_batch(4, drop_remainder=drop_remainder)
    assert batches.element_spec == expected.element_spec
    for batch, wanted in zip(batches, expected, strict=True):
        tf.nest.map_structure(np.testing.assert_array_equal, batch, wanted)
