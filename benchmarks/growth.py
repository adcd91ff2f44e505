"""How processor time and peak memory grow, from a usual size to ten times that.

python -m benchmarks.growth [--only files records ...]

Each run has a forked process of its own, so this needs Linux. Processor time is disturbed less than
the clock by other programs. Memory is the rise in the process's peak, with TensorFlow started.
"""

import argparse
import functools
import itertools
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nibabel
import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from PIL import Image

import bakeline
from bakeline.builders import config_util, dataset_builder, label_map_util, results
from bakeline.data import prediction
from bakeline.data.dataset_util import bytes_feature, float_list_feature, int64_list_feature
from bakeline.data.volumes import swc
from bakeline.protos.input_reader_pb2 import InputReader
from bakeline.tools.timing import meter
from benchmarks import classification, cohort, memory
from benchmarks.records import encoded

Work = Callable[[], object]

BATCH = "engine: BATCH"


def record(height: int = 8, width: int = 8, boxes: int = 0) -> bytes:
    coarse = np.random.default_rng(0).integers(0, 256, (height // 8, width // 8, 3), np.uint8)
    features = {
        "image/encoded": bytes_feature(encoded(Image.fromarray(coarse).resize((width, height)))),
        "image/object/class/text": tf.train.Feature(),
    }
    if boxes:
        features["image/object/class/label"] = int64_list_feature([1] * boxes)
        for key, value in {"ymin": 0.2, "xmin": 0.1, "ymax": 0.6, "xmax": 0.7}.items():
            features[f"image/object/bbox/{key}"] = float_list_feature([value] * boxes)
    return bytes(tf.train.Example(features={"feature": features}).SerializeToString())


def write(path: Path, payload: bytes, count: int) -> None:
    with tf.io.TFRecordWriter(str(path)) as writer:
        for _ in range(count):
            writer.write(payload)


def reading(folder: Path, text: str = "", batches: int | None = None) -> Work:
    """Builds a dataset, and reads that many batches of 8, or else one epoch."""
    reader = text_format.Parse(f"num_epochs: 1 seed: 1 {text}", InputReader())
    reader.tf_record_input_reader.input_path.append(f"{folder}/*.record")
    return lambda: sum(1 for _ in itertools.islice(dataset_builder.build(reader, 8), batches))


def files(folder: Path, count: int, text: str = "", batches: int | None = None) -> Work:
    payload = record()
    for number in range(count):
        write(folder / f"{number}.record", payload, 1)
    return reading(folder, text, batches)


def records(folder: Path, count: int, text: str = "shuffle_mode: GLOBAL") -> Work:
    write(folder / "a.record", record(), count)
    return reading(folder, text, batches=1)


def pixels(folder: Path, count: int, text: str = "") -> Work:
    height = round((count * 3 / 4) ** 0.5)
    write(folder / "a.record", record(height, count // height), 256)
    return reading(folder, text)


def boxes(folder: Path, count: int) -> Work:
    write(folder / "a.record", record(64, 64, count), 1024)
    steps = "step { random_horizontal_flip {} } step { ssd_random_crop {} }"
    return reading(folder, f"{BATCH} max_number_of_boxes: {count} {steps}")


def voxels(folder: Path, count: int) -> Work:
    """Eight batches of baked crops from an .npy volume, whose skeletons are not yet cached."""
    side = round(count ** (1 / 3) / 32)
    labels = np.lib.format.open_memmap(folder / "labels.npy", "w+", np.uint16, (32 * side,) * 3)
    for label, (z, y, x) in enumerate(32 * np.argwhere(np.ones((side,) * 3)), 1):
        labels[z : z + 24, y : y + 8, x : x + 8] = label
    np.save(folder / "image.npy", labels.astype(np.uint8))
    volume = f'volume {{ image: "{folder}/image.npy" labels: "{folder}/labels.npy" }}'
    steps = "step { random_crop_volume { shape: [64, 64, 32] } } step { bake_skeleton {} }"
    reader = text_format.Parse(f"volume_input_reader {{ {volume} }} seed: 1 {steps}", InputReader())
    return lambda: sum(1 for _ in dataset_builder.build(reader, 8).take(8))


def mapped_boxes(_: Path, count: int) -> Work:
    boxes = np.tile(np.float32([0.2, 0.1, 0.6, 0.7]), (count, 1))
    example = {"image": np.zeros((64, 64, 3), np.uint8), "groundtruth_boxes": boxes}
    steps = "step { random_horizontal_flip {} } step { ssd_random_crop {} }"
    examples = tf.data.Dataset.from_tensors(example).repeat(1024)
    return lambda: sum(1 for _ in examples.map(bakeline.transform(steps)))


def recipe(folder: Path, count: int, build: Callable = dataset_builder.build) -> Work:
    """2,560 mixed examples in batches of that size."""
    reader = text_format.Merge(classification.RECIPE + classification.MIXING, InputReader())
    reader.ClearField("output")
    reader.output.one_hot_classes = 1 + classification.CLASSES
    paths = classification.write(folder, [encoded(Image.new("RGB", (500, 375)))] * 512)
    reader.tf_record_input_reader.input_path.extend(paths)
    return lambda: sum(1 for _ in itertools.islice(build(reader, count), 2560 // count))


def cases(folder: Path, count: int) -> Work:
    """Two patches for each case of a cohort that has not been read before."""
    for number in range(count):
        cohort.write_case(folder, (48, 48, 40), number)
    reader = cohort.reader(folder, 32, cohort.STEPS + f' index_dir: "{folder}/cache"')
    return lambda: sum(1 for _ in dataset_builder.build(reader, 2).take(count))


def instances(folder: Path, count: int) -> Work:
    """Stitches a grid's perfect prediction, and finds its instances."""
    side = round(count ** (1 / 3) / 16)
    ids = np.arange(1, side**3 + 1, dtype=np.int32).reshape(side, side, side)
    labels = np.kron(ids, np.pad(np.ones((12, 12, 12), np.int32), 2))
    for name in ("image", "labels"):
        nibabel.save(nibabel.Nifti1Image(labels, np.eye(4)), folder / f"{name}.nii")
    volume = f'volume {{ image: "{folder}/image.nii" labels: "{folder}/labels.nii" }}'
    text = f"volume_input_reader {{ {volume} grid {{ shape: [64, 64, 64] }} }}"
    reader = text_format.Parse(text, InputReader())

    def work() -> None:
        with prediction.Stitcher(folder / "predicted.zarr") as stitcher:
            for batch in dataset_builder.build(reader, 4):
                inside = batch["instance_labels"].numpy() > 0
                stitcher.add(batch, inside[..., None] * np.float32([0, 0, 0, 1, 1]))
        stored = prediction.open_volume(folder / "predicted.zarr")
        parts = stored[..., :3], stored[..., 3], stored[..., 4]
        found = prediction.to_instances(*parts, output=folder / "found.zarr")
        assert prediction.f1_score(found, labels) == 1

    return work


def evaluated(folder: Path, count: int) -> Work:
    """Takes each record's own box back as a prediction, and scores it."""
    with tf.io.TFRecordWriter(str(folder / "a.record")) as writer:
        example = tf.train.Example.FromString(record(64, 64, 1))
        for number in range(count):
            example.features.feature["image/source_id"].bytes_list.value[:] = [b"%d" % number]
            writer.write(example.SerializeToString())
    reader = text_format.Parse("num_epochs: 1 shuffle: false output { form: DICT }", InputReader())
    reader.tf_record_input_reader.input_path.append(f"{folder}/a.record")

    def work() -> None:
        found = []
        for batch in dataset_builder.build(reader, 8):
            boxes, labels = batch["groundtruth_boxes"], batch["groundtruth_classes"]
            found += results.to_original(reader, batch, boxes, labels, np.ones(labels.shape))
        assert results.evaluate(reader, found)["AP"] > 0.999
        results.write_coco(folder / "results.json", found)

    return work


def classes(folder: Path, count: int) -> Work:
    path = folder / "label_map.pbtxt"
    path.write_text("".join(f'item {{ name: "c{i}" id: {i + 1} }}\n' for i in range(count)))
    return lambda: label_map_util.load_labelmap(path)


def paths(folder: Path, count: int) -> Work:
    lines = "".join(f'input_path: "train-{i:05}.record"\n' for i in range(count))
    (folder / "a.config").write_text(f"tf_record_input_reader {{\n{lines}}}")
    return lambda: config_util.read_input_reader(folder / "a.config")


def nodes(_: Path, count: int) -> Work:
    text = "".join(f"{i + 1} 0 {i} 2.5 3.5 1 {i or -1}\n" for i in range(count)).encode()
    return lambda: swc.parse(text, name="a")


# Each has a usual size, and prepares the work for a size.
CASES: dict[str, tuple[int, Callable[[Path, int], Work]]] = {
    "files": (1000, files),
    "files_start": (1000, functools.partial(files, batches=1)),
    "files_global": (1000, functools.partial(files, text="shuffle_mode: GLOBAL")),
    "files_skip": (1000, functools.partial(files, text="on_bad_record: SKIP")),
    "records": (120_000, records),
    "pixels": (640 * 480, pixels),
    "batch_files": (1000, functools.partial(files, text=BATCH)),
    "batch_records": (120_000, functools.partial(records, text=BATCH)),
    "batch_pixels": (640 * 480, functools.partial(pixels, text=BATCH)),
    "batch_boxes": (100, boxes),
    "batch_voxels": (256**3, voxels),
    "mapped_boxes": (100, mapped_boxes),
    "recipe": (32, recipe),
    "recipe_loader": (
        32,
        functools.partial(
            recipe, build=functools.partial(dataset_builder.build_on_device, framework="array")
        ),
    ),
    "cases": (50, cases),
    "instances": (128**3, instances),
    "evaluated": (500, evaluated),
    "classes": (2000, classes),
    "paths": (2000, paths),
    "nodes": (20_000, nodes),
}


def measure(name: str, size: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        work = CASES[name][1](Path(folder), size)
        memory.forget_peak()
        list(tf.data.Dataset.range(1).map(tf.negative))  # starts TensorFlow
        seconds, before = time.process_time(), meter.peak_memory()
        work()
        rise = max(0, meter.peak_memory() - before)
        return f"{time.process_time() - seconds:.2f} s, {rise / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    for name in parser.parse_args().only:
        for size in (CASES[name][0], 10 * CASES[name][0]):
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                print(f"{name} {size:,}: {pool.submit(measure, name, size).result()}", flush=True)


if __name__ == "__main__":
    main()
