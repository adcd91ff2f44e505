"""Steps in anyone's dataset give what the kernels and worked cases give."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

import bakeline
from bakeline.builders import dataset_builder
from bakeline.builders.planning import step_builder
from bakeline.data.steps.image_step import MixingStep
from bakeline.data.steps.volume.targets import Target
from bakeline.data.steps.volume.volume_pass import VolumeStep
from bakeline.errors import ConfigError, DataError
from bakeline.protos.input_reader_pb2 import InputReader
from tests import oracle
from tests.detection_records import pixels
from tests.support import KERNEL_DEVICES, reader, volume_record, write_records

Dataset = tf.data.Dataset
BAKE = "step { bake_skeleton { anisotropy: [1, 1, 3] smoothing: NONE channels_first: true } } "
MIRROR = "step { random_horizontal_flip { probability: 1 } } "
JITTER = "step { random_horizontal_flip {} } step { random_adjust_brightness {} } "
SETTINGS = {
    "center_crop": "height: 8 width: 9",
    "composite_background": "color: [0, 9, 0]",
    "drop_label_probabilistically": "label: 1 drop_probability: 0.5",
    "filter_by_entropy": "minimum: 0",
    "letterbox": "height: 16 width: 16",
    "normalize_image": "original_maxval: 255",
    "one_hot_labels": "num_classes: 3",
    "one_of": "step { random_erasing {} } step { random_horizontal_flip {} }",
    "random_absolute_pad_image": "max_height_padding: 4 max_width_padding: 4",
    "random_crop_volume": "shape: [4, 4, 2] instance_probability: 0.5",
    "random_downscale_to_target_pixels": "min_target_pixels: 20 max_target_pixels: 90",
    "random_mosaic": "height: 8 width: 8",
    "random_resized_crop": "height: 7 width: 8",
    "random_resize_method": "target_height: 7 target_width: 8",
    "random_scale_crop_and_pad_to_square": "output_size: 16",
    "remap_classes": "rule { original_labels: 1 new_label: 5 }",
    "remap_labels": "original_labels: 1 new_label: 5",
    "resample_volume": "voxel_size: [2, 2, 1]",
    "resize_image": "new_height: 6 new_width: 7",
    "resize_shortest_edge": "sizes: 8",
    "subtract_channel_mean": "means: [1, 2, 3]",
}


def volume(seed):
    rng = np.random.default_rng(seed)
    return {
        "image": rng.integers(0, 256, (8, 8, 3, 1), np.uint8),
        "instance_labels": rng.integers(0, 3, (8, 8, 3), np.int32),
        "skeleton_points": rng.random((4, 3), np.float32) * 2,
        "skeleton_ids": np.array([1, 1, 2, 2], np.int32),
    }


def photo(seed):
    return {
        "image": pixels(12, 14, seed=seed),
        "groundtruth_boxes": np.float32([[0.1, 0.2, 0.5, 0.6], [0.3, 0.3, 0.9, 0.8]]),
        "groundtruth_classes": np.int64([1, 2]),
    }


def dataset_of(make, count=4):
    examples = [make(n) for n in range(count)]
    stacks = {key: np.stack([example[key] for example in examples]) for key in examples[0]}
    return Dataset.from_tensor_slices({**stacks, "name": [str(n) for n in range(count)]})


def listed(dataset):
    return list(dataset.as_numpy_iterator())


def wrong_voxels(example):
    points, ids = np.asarray(example["skeleton_points"]), np.asarray(example["skeleton_ids"])
    skeletons = {n: points[ids == n] for n in (1, 2)}
    baked, labels = (np.asarray(example[key]) for key in ("baked_skeleton", "instance_labels"))
    return oracle.count_wrong_voxels(baked, labels, skeletons, (1, 1, 3))


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_a_bake_is_one_line_before_and_after_batching(device):
    bake, examples = bakeline.transform(f"{BAKE} kernel_device: {device}"), dataset_of(volume)
    batched = examples.batch(2, drop_remainder=True).map(bake)
    assert examples.map(bake).element_spec["baked_skeleton"].shape == (3, 8, 8, 3)
    assert batched.element_spec["baked_skeleton"].shape == (2, 3, 8, 8, 3)
    for dataset in (examples.map(bake), batched.unbatch()):
        assert [wrong_voxels(example) for example in dataset] == [0] * 4
        assert [example["name"] for example in listed(dataset)] == [b"0", b"1", b"2", b"3"]
    assert (
        wrong_voxels(bake(volume(0))) == wrong_voxels(tf.function(bake)(next(iter(examples)))) == 0
    )


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize("name", step_builder.STEPS)
def test_every_step_gives_each_example_the_same_before_and_after_batching(name, device):
    text, kind = f"step {{ {name} {{ {SETTINGS.get(name, '')} }} }}", step_builder.STEPS[name]
    if issubclass(kind, MixingStep):
        with pytest.raises(ConfigError, match=f"{name} needs other examples"):
            bakeline.transform(text)
        return
    more = {"multiclass_scores": np.ones((2, 3), np.float32)} if "logits" in name else {}
    more |= {"alpha": pixels(12, 14, 1)} if "ground" in name else {}
    make = volume if issubclass(kind, VolumeStep | Target) else lambda n: photo(n) | more
    transform = bakeline.transform(f"{text} kernel_device: {device}")
    singles = dataset_of(make).apply(transform.seeded(3))
    stacks = listed(dataset_of(make).batch(3).apply(transform.seeded(3)))
    for n, example in enumerate(found := listed(singles)):
        for key, value in example.items():
            assert singles.element_spec[key].shape.is_compatible_with(np.shape(value)), key
            padded = stacks[n // 3][key][n % 3]
            own = padded[tuple(map(slice, value.shape))] if np.ndim(value) else padded
            np.testing.assert_array_equal(own, value, key)
    assert len(found) == 4


def test_a_flip_moves_what_it_knows_in_any_structure_and_keeps_static_shapes():
    image, labels = pixels(4, 5), np.arange(20, dtype=np.int32).reshape(4, 5) * 100
    pairs = Dataset.from_tensors((image, labels))
    flipped = pairs.map(bakeline.transform(MIRROR, keys=("image", "mask")))
    assert flipped.element_spec == pairs.element_spec
    np.testing.assert_equal(listed(flipped), [(image[:, ::-1], labels[:, ::-1])])

    boxes = Dataset.from_tensors((image, {"b": np.float32([[0, 0, 0.5, 0.25]]), "id": 7}))
    for names in ({"b": "groundtruth_boxes"}, {"groundtruth_boxes": "b"}):
        moved = boxes.map(bakeline.transform(MIRROR, keys=("image", names)))
        assert moved.element_spec == boxes.element_spec
        np.testing.assert_equal(listed(moved)[0][1], {"b": [[0, 0.75, 0.5, 1]], "id": 7})
    np.testing.assert_array_equal(bakeline.transform(MIRROR, keys="image")(image), image[:, ::-1])


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize("keys", [("image",), ("instance_labels",), ("image", "instance_labels")])
def test_each_key_of_a_volume_is_optional(keys, device):
    steps = "step { random_affine_volume {} } step { random_flip_volume {} }"
    warp, whole = bakeline.transform(f"{steps} kernel_device: {device}"), volume(0)
    expected = warp(whole | {"voxel_size": np.ones(3, np.float32)}, seed=5)
    found = warp({key: whole[key] for key in keys}, seed=5)
    assert list(found) == list(keys)
    for key in keys:
        np.testing.assert_array_equal(found[key], expected[key])


def test_new_keys_can_be_renamed_or_returned_as_keras_wants_them():
    labels = volume(0)["instance_labels"]
    mask = (labels > 0)[..., None]
    step = "step { foreground_mask {} } "
    renamed = bakeline.transform(step, keys={"l": "instance_labels", "fg": "foreground_mask"})
    np.testing.assert_array_equal(renamed({"l": labels})["fg"], mask)
    pair = ("image", "instance_labels")
    named = bakeline.transform(step + 'output { y: "foreground_mask" }', keys=pair)
    np.testing.assert_array_equal(named(volume(0)["image"], labels)[1], mask)
    with pytest.raises(ConfigError, match='add "foreground_mask", for which a tuple has no place'):
        bakeline.transform(step, keys=pair)(volume(0)["image"], labels)


def test_padding_stays_padding():
    boxes = np.float32([[[0, 0, 1, 0.5], [-1] * 4], [[0, 0, 1, 0.25], [0, 0.5, 1, 1]]])
    images = np.stack([pixels(4, 6), pixels(4, 6, seed=1)])
    batch = {"image": images, "groundtruth_boxes": boxes, "groundtruth_classes": [[0, -1], [1, 0]]}
    with pytest.raises(DataError, match="Pass padding_class=-1"):
        bakeline.transform(MIRROR)(batch)
    batch["true_image_shape"] = np.int32([[4, 6, 3], [4, 2, 3]])
    found = bakeline.transform(MIRROR, padding_class=-1)(batch)
    expected = [[[0, 0.5, 1, 1], [0] * 4], [[0, 0.75, 1, 1], [0, 0, 1, 0.5]]]
    assert found["groundtruth_boxes"].numpy().tolist() == expected
    assert found["groundtruth_classes"].numpy().tolist() == [[0, -1], [1, 0]]
    np.testing.assert_array_equal(found["image"][1, :, :2], images[1, :, 1::-1])


@pytest.mark.parametrize("size", [None, 3])
def test_a_filter_works_through_apply(size):
    images = np.stack([pixels(seed=n) * (n % 3 == 1) for n in range(9)]).astype(np.uint8)
    images[4] = 0
    keep = bakeline.transform("step { filter_by_entropy { minimum: 1 } }", batched=bool(size))
    examples = Dataset.from_tensor_slices({"image": images, "n": range(9)})
    kept = examples.batch(size).apply(keep).unbatch() if size else examples.apply(keep)
    assert [example["n"] for example in listed(kept)] == [1, 7]
    with pytest.raises(ConfigError, match=r"dataset\.apply"):
        examples.map(keep)


@bakeline.kernel_step(seeded=True)
def shifted(image, seed):
    return image + np.uint8(seed % 200)


@pytest.mark.parametrize("transform", [bakeline.transform(JITTER), shifted], ids=["ours", "own"])
def test_seeded_streams_repeat_differ_and_resume(tmp_path, transform):
    def stream(**options):
        return Dataset.from_tensors(photo(0)).repeat(6).apply(transform.seeded(7, **options))

    def values(elements):
        return [int(np.asarray(each["image"][0, 0]).sum() * 100) for each in elements]

    tf.random.set_seed(1)
    dataset = stream(num_parallel_calls=1)
    epochs = [values(dataset), values(dataset)]
    assert len(dataset) == 6 and len(set(epochs[0])) > 3 and epochs[0] != epochs[1]
    tf.random.set_seed(None)
    assert values(stream(num_parallel_calls=4).repeat(2)) == epochs[0] + epochs[1]

    first, second = iter(stream().repeat(2)), iter(stream().repeat(2))
    values(itertools.islice(first, 4))
    path = tf.train.Checkpoint(iterator=first).save(str(tmp_path / "a"))
    tf.train.Checkpoint(iterator=second).restore(path)
    assert values(second) == epochs[0][4:] + epochs[1]

    seeds = [3, 3, [3, 1], tf.constant([3, 1])]
    a, b, c, d = values(transform(photo(0), seed=seed) for seed in seeds)
    assert a == b != c == d
    drawn = []
    for _ in range(2):
        tf.random.set_seed(4)
        drawn.append(values(Dataset.from_tensors(photo(0)).repeat(6).map(transform)))
    tf.random.set_seed(None)
    assert drawn[0] == drawn[1] and len(set(drawn[0])) > 3


def test_a_step_that_draws_nothing_stops_no_checkpoint(tmp_path):
    first, second = (iter(dataset_of(volume).map(bakeline.transform(BAKE))) for _ in range(2))
    next(first)
    path = tf.train.Checkpoint(iterator=first).save(str(tmp_path / "a"))
    tf.train.Checkpoint(iterator=second).restore(path)
    assert [example["name"].numpy() for example in second] == [b"1", b"2", b"3"]


def test_a_batched_function_gets_one_batch_axis():
    mirror = bakeline.kernel_step(lambda image: image[:, :, ::-1], batched=True)
    images = dataset_of(lambda n: {"image": pixels(seed=n)})
    with pytest.raises(ConfigError, match=r"cannot tell.*batched=True"):
        images.batch(4).map(mirror)
    datasets = (
        images.map(mirror),
        images.batch(4).map(bakeline.transform(mirror, batched=True)).unbatch(),
        dataset_of(lambda n: photo(n) | {"image": pixels(seed=n)}).batch(4).map(mirror).unbatch(),
    )
    for dataset in datasets:
        found = [example["image"] for example in listed(dataset)]
        np.testing.assert_equal(found, [pixels(seed=n)[:, ::-1] for n in range(4)])


def test_a_config_may_be_text_a_path_or_messages(tmp_path):
    (tmp_path / "a").write_text(MIRROR)
    message = text_format.Parse(MIRROR, InputReader())
    for config in (tmp_path / "a", message, message.step, message.step[0]):
        found = bakeline.transform(config)(photo(0))["image"]
        np.testing.assert_array_equal(found, photo(0)["image"][:, ::-1])


@pytest.mark.parametrize(
    ("text", "element", "words"),
    [
        (BAKE, photo(0), 'needs the key "instance_labels"'),
        (BAKE, {"instance_labels": np.ones((2, 2, 2), int)}, "skeletonize"),
        (BAKE, volume(0) | {"instance_labels": np.ones((8, 8), int)}, r"\[X, Y, Z\]"),
        (BAKE, volume(0) | {"skeleton_ids": np.ones(4)}, "must be integers"),
        (BAKE, volume(0) | {"skeleton_points": np.ones((4, 2))}, r"\[P, 3\]"),
        (MIRROR, (pixels(), 1), "Name the parts"),
        (MIRROR, photo(0) | {"depth": np.ones((12, 14))}, 'but not "depth"'),
        (MIRROR, photo(0) | {"groundtruth_boxes": tf.ragged.constant([[1.0]])}, "dense tensors"),
        (MIRROR + "seed: 1", photo(0), "seeded"),
        (MIRROR + "num_epochs: 1", photo(0), "num_epochs is for a reader"),
        (MIRROR + "output { mean: 1 }", photo(0), "not mean"),
        ("", photo(0), "no step"),
        ("random_horizontal_flip {}", photo(0), "so write step { random_horizontal_flip"),
    ],
)
def test_what_cannot_work_is_refused_while_tracing(text, element, words):
    with pytest.raises(ConfigError, match=words):
        Dataset.from_tensors(element).map(bakeline.transform(text))


@pytest.mark.parametrize(
    ("name", "value"), [("bbox", [[0, 0, 0.5, 0.25]]), ("keypoints", [[[0.5, 0.25]]])]
)
def test_coordinates_under_a_foreign_name_are_not_left_behind(name, value):
    element = {"image": pixels(), "objects": {name: tf.constant(value)}}
    with pytest.raises(ConfigError, match=f'moves the image, but not "{name}"'):
        bakeline.transform(MIRROR)(element)
    for transform in (
        bakeline.transform(MIRROR, keys={"objects": {name: None}}),
        bakeline.transform("step { random_adjust_brightness {} }"),
    ):
        assert transform(element)["objects"][name].numpy().tolist() == value


def test_classes_under_a_foreign_name_do_not_outlive_their_boxes():
    crop = "step { center_crop { height: 2 width: 2 } }"
    boxes = np.float32([[0, 0, 0.1, 0.1], [0.4, 0.4, 0.6, 0.6]])
    element = {"image": pixels(), "groundtruth_boxes": boxes, "labels": np.int64([1, 2])}
    with pytest.raises(ConfigError, match='can drop boxes, but not "labels"'):
        bakeline.transform(crop)(element)
    named = bakeline.transform(crop, keys={"labels": "groundtruth_classes"})
    assert named(element)["labels"].numpy().tolist() == [2]
    assert bakeline.transform(MIRROR)(element)["labels"].numpy().tolist() == [1, 2]
    assert bakeline.transform(crop)(element | {"labels": tf.constant(7)})["labels"] == 7


@pytest.mark.parametrize(
    ("text", "white", "is_refused"),
    [
        (JITTER, 1, True),
        (JITTER, 255, False),
        (JITTER, 0, False),
        (MIRROR, 1, False),
        ("step { normalize_image { original_maxval: 1 target_maxval: 255 } }" + JITTER, 1, False),
    ],
)
def test_a_colour_step_on_fractions_is_refused(text, white, is_refused):
    transform, example = bakeline.transform(text), {"image": np.float32(pixels() / 255 * white)}
    if is_refused:
        with pytest.raises(DataError, match="no value above 1"):
            transform(example)
    else:
        assert transform(example)["image"].shape == example["image"].shape


def test_boxes_in_pixels_and_xla_are_refused():
    with pytest.raises(DataError, match="seem to be in pixels"):
        bakeline.transform(MIRROR)(photo(0) | {"groundtruth_boxes": np.float32([[1, 2, 8, 9]] * 2)})
    with pytest.raises(ConfigError, match="bake_skeleton cannot run under jit_compile"):
        tf.function(bakeline.transform(BAKE), jit_compile=True)(next(iter(dataset_of(volume))))


def test_it_runs_in_a_graph_and_after_a_data_service():
    bake, service = bakeline.transform(BAKE), tf.data.experimental.service
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        steps = bakeline.transform("step { random_flip_volume {} }" + BAKE)
        dataset = dataset_of(volume).apply(steps.seeded(1))
        iterator = tf.compat.v1.data.make_one_shot_iterator(dataset)
        assert wrong_voxels(session.run(iterator.get_next())) == 0
    dispatcher = service.DispatchServer()
    worker = service.WorkerServer(service.WorkerConfig(dispatcher.target.split("://")[1]))
    served = dataset_of(volume).apply(service.distribute("parallel_epochs", dispatcher.target))
    assert [wrong_voxels(example) for example in served.map(bake)] == [0] * 4
    worker.stop()


@pytest.mark.gpu
@pytest.mark.parametrize("wrap", [tf.function, lambda function: function], ids=["graph", "eager"])
def test_results_stay_on_the_gpu_inside_a_training_step(monkeypatch, wrap):
    from bakeline.data.tf import dlpack

    steps = bakeline.transform("step { random_flip_volume {} }" + BAKE)
    batch = next(iter(dataset_of(volume).batch(4)))
    batch["instance_labels"] = tf.cast(batch["instance_labels"], tf.int64)
    with tf.device("GPU:0"):
        batch = {key: tf.identity(value) for key, value in batch.items() if key != "name"}
    through_host, to_tensor = [], dlpack.to_tensor
    monkeypatch.setattr(dlpack, "to_tensor", lambda a: through_host.append(a.shape) or to_tensor(a))
    found = wrap(lambda batch: steps(batch, seed=2))(batch)
    assert "GPU" in found["baked_skeleton"].backing_device
    assert not [shape for shape in through_host if len(shape) > 3]
    assert [wrong_voxels({k: v[n] for k, v in found.items()}) for n in range(4)] == [0] * 4


def test_keras_trains_on_a_reader_of_volumes(tmp_path):
    keras = pytest.importorskip("keras", minversion="3")
    record = volume_record(np.ones((6, 6, 2), np.int32), {1: [[0, 1, 0]]})
    text = """num_epochs: 4 step { random_crop_volume { shape: [8, 6, 2] } }
        step { bake_skeleton { return_offsets: true smoothing: NONE } }
        output { x: "image" y: "skeleton_offsets" sample_weight: "valid_mask" }"""
    dataset = dataset_builder.build(reader(write_records(tmp_path / "a", [record]), text=text), 2)
    model = keras.Sequential([keras.layers.Conv3D(3, 1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    offsets = np.indices((6, 6, 2)).transpose(1, 2, 3, 0) - [0, 1, 0]
    expected = (offsets**2).mean(axis=3).sum() / (8 * 6 * 2)
    assert model.fit(dataset, verbose=0).history["loss"] == [pytest.approx(expected)]


def test_an_output_block_for_images_says_that_it_does_not_suit_volumes(tmp_path):
    path = write_records(tmp_path / "a", [volume_record(np.ones((2, 2, 2), int), {1: [[0] * 3]})])
    with pytest.raises(ConfigError, match=r"of volumes, output takes only .* not channels_first"):
        dataset_builder.build(reader(path, text="output { channels_first: true }"), 2)


def test_an_output_block_that_only_names_keys_suits_both_engines(tmp_path, engine):
    path = write_records(tmp_path / "a", [volume_record(np.ones((2, 2, 2), int), {1: [[0] * 3]})])
    text = (
        f'{engine} {BAKE} output {{ y: ["baked_skeleton", "instance_labels"] sample_weight: "%s" }}'
    )
    for build in (dataset_builder.build, dataset_builder.build_on_device):
        x, y, weights = next(iter(build(reader(path, text=text % "image"), 3)))
        assert x.shape == (3, 2, 2, 2, 1)
        assert y.keys() == weights.keys() == {"baked_skeleton", "instance_labels"}
    with pytest.raises(ConfigError, match=r'no key "imag".*Did you mean "image"'):
        dataset_builder.build(reader(path, text=text % "imag"), 3)
