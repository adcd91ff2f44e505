"""Times detection input on both engines, beside plain tf.data and DALI: images a second.

python -m benchmarks.detection [--workloads=ssd,coco,mixed,mask_rcnn] [--only=cache,DALI]
"""

import functools
import importlib.util
import tempfile
import time
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from absl import app, flags
from google.protobuf import text_format

from bakeline import parallel
from bakeline.builders import dataset_builder, inputs
from bakeline.data.storage import random_access
from bakeline.errors import DeviceError
from bakeline.kernels.images import jpeg_headers, nvjpeg
from bakeline.kernels.runtime import devices, streams
from bakeline.protos import pipeline_pb2
from bakeline.tools.timing import meter
from benchmarks import photos, plain_detection

_MASKS = "groundtruth_instance_masks"
BATCH = "engine: BATCH "


@dataclass(frozen=True)
class Workload:
    model: str = "ssd"
    extractor: str = "ssd_mobilenet_v2_keras"
    size: int = 320
    batch_size: int = 32
    masks: bool = False
    mixed: bool = False
    like_coco: bool = False


WORKLOADS = {
    "ssd": Workload(),
    "coco": Workload(like_coco=True),
    "mixed": Workload(mixed=True),
    "mask_rcnn": Workload("faster_rcnn", "faster_rcnn_inception_resnet_v2_keras", 1024, 1, True),
}


def _config(work, paths, text, random):
    steps = [f"random_horizontal_flip {{ probability: {0.5 if random else 1} }}"]
    steps += ["ssd_random_crop {}"] if random and not work.masks else []
    return text_format.Parse(
        f"""
        model {{ {work.model} {{
          num_classes: {photos.CLASSES}
          image_resizer {{ fixed_shape_resizer {{ height: {work.size} width: {work.size} }} }}
          feature_extractor {{ type: "{work.extractor}" }}
        }} }}
        train_config {{
          batch_size: {work.batch_size}
          {" ".join(f"data_augmentation_options {{ {step} }}" for step in steps)}
        }}
        train_input_reader {{
          tf_record_input_reader {{ input_path: {paths} }}
          shuffle: {random} shuffle_buffer_size: 256 {"" if random else "num_readers: 1"}
          load_instance_masks: {work.masks} mask_type: PNG_MASKS compact_masks: {work.masks}
          {text}
        }}""",
        pipeline_pb2.TrainEvalPipelineConfig(),
    )


def train_input(work, paths, text, *, random=True):
    config = _config(work, paths, text, random)
    return inputs.train_input(config.train_config, config.train_input_reader, config.model)


def on_device(work, paths, text, *, random=True, framework="array"):
    """The same work as steps of a reader, with all of the decoder's keys."""
    config = _config(work, paths, text, random)
    reader = config.train_input_reader
    reader.step.extend(config.train_config.data_augmentation_options)
    reader.step.add(resize_image={"new_height": work.size, "new_width": work.size})
    ranges = {"original_maxval": 255, "original_minval": 0, "target_minval": -1, "target_maxval": 1}
    reader.step.add(normalize_image=ranges)
    return dataset_builder.build_on_device(reader, work.batch_size, framework=framework)


def plain(work, paths, *, random=True):
    return plain_detection.dataset(
        paths if random else paths[:1],
        size=work.size,
        batch_size=work.batch_size,
        masks=work.masks,
        crop=random and not work.masks,
        flip_probability=0.5 if random else 1,
        shuffle=random,
    )


def dali(work, paths, *settings):
    from benchmarks import dali_detection

    largest = (4000, 4000) if work.mixed else (640, 640 if work.like_coco else 480)
    settings = dali_detection.Settings(*settings)
    return dali_detection.batches(paths, work.size, work.batch_size, settings, largest)


def decoder_alone(work, paths):
    """nvJPEG's hardware decoder with nothing else to do, fed by two threads."""
    examples = map(tf.train.Example.FromString, tf.data.TFRecordDataset(paths).as_numpy_iterator())
    files = [example.features.feature["image/encoded"].bytes_list.value[0] for example in examples]
    gpu = streams.gpu(0)
    decoder = nvjpeg.decoder(gpu, in_hardware=True)
    data, spans, _ = random_access.joined(files[: decoder.group])
    sizes = jpeg_headers.describe(data, spans)[:, 1:3]

    def decode(_):
        with gpu.on_thread():
            return decoder.decode(data, spans, sizes)

    for decoded in parallel.ordered_map(decode, range(2**62), 2):
        yield from decoded.addresses[:: work.batch_size]


def rows(work, paths):
    """Functions that build each pipeline, by name. Ours take random=False."""
    host, gpu = (
        functools.partial(functools.partial, f, work, paths) for f in (train_input, on_device)
    )
    found = {
        "plain tf.data": functools.partial(plain, work, paths),
        "GRAPH, train_input": host(""),
        "BATCH, train_input": host(BATCH),
    }
    if not devices.gpu_count():
        return found
    # It comes last, since TensorFlow's generator retunes malloc, which would slow the other rows.
    last = {"BATCH, train_input, output_device: GPU": host("output_device: GPU")}
    found["BATCH, left on the GPU"] = gpu(BATCH)
    found["BATCH, left on the GPU, cache_gib"] = gpu("cache_gib: 8")
    if work.masks:
        found["BATCH, left on the GPU, uint8 masks"] = gpu("output {}")  # as train_input's are
        return found | last
    found["BATCH, left on the GPU, NVJPEG_CUDA"] = gpu("jpeg_decoder: NVJPEG_CUDA")
    found["BATCH, train_input, kernel_device: CPU"] = host(BATCH + "kernel_device: CPU")
    if not work.mixed:
        found["the hardware decoder alone"] = functools.partial(decoder_alone, work, paths)
    if importlib.util.find_spec("nvidia.dali"):
        sweep = [
            (16, 0.65, True),
            (16, 0.9, False),
            (4, 1.0, False),
            (8, 1.0, False),
            (16, 0, False),
        ]
        for settings in sweep:
            name = "DALI, {} threads, load {}".format(*settings) + ", sliced" * settings[2]
            found[name] = functools.partial(dali, work, paths, *settings)
    return found | last


def check(build, wanted):
    """Compares a first batch with plain tf.data's. Returns the pixels' mean distance, of 255."""
    got = _first_batch(build(random=False))
    counts = wanted["num_groundtruth_boxes"]
    np.testing.assert_array_equal(got["num_groundtruth_boxes"], counts)
    for key in ("groundtruth_boxes", _MASKS)[: 1 + (_MASKS in wanted)]:
        width = counts.max()
        np.testing.assert_allclose(
            got[key][:, :width], wanted[key][:, :width], 0, 1e-5, err_msg=key
        )
    distance = 127.5 * np.abs(got["image"] - wanted["image"]).mean()
    assert distance < 2, f"pixels are {distance} off"
    return distance


def _first_batch(batches):
    batch = next(iter(batches))
    batch = batch[0] | batch[1] if isinstance(batch, tuple) else batch
    return {key: a.get() if hasattr(a, "get") else np.asarray(a) for key, a in batch.items()}


def measure(build, size, seconds, windows):
    """Returns seconds to the first batch, and the medians of the rate and of CPU ms for each."""
    start, batches = time.perf_counter(), iter(build())
    next(batches)
    first = time.perf_counter() - start
    meter.steady_cost(batches, size, max(seconds, 1.5))  # fills pools and caches
    wall, cpu = np.median([meter.steady_cost(batches, size, seconds) for _ in range(windows)], 0)
    return first, 1 / wall, 1e3 * cpu


def report(name, paths):
    work, options = WORKLOADS[name], flags.FLAGS
    print(f"\n{name}, batch {work.batch_size}, {parallel.cores()} cores")
    print(f"{'':44}{'first, s':>9}{'images/s':>10}{'CPU ms':>8}{'pixels off':>12}")
    wanted = _first_batch(plain(work, paths, random=False))
    for label, build in rows(work, paths).items():
        if not any(part in label for part in options.only or [""]):
            continue
        try:
            first, rate, cpu = measure(build, work.batch_size, options.seconds, options.windows)
        except DeviceError as error:
            print(f"{label:44}{error}")
            continue
        off = f"{check(build, wanted):12.2f}" if label.startswith(("GRAPH", "BATCH")) else ""
        print(f"{label:44}{first:9.1f}{rate:10.1f}{cpu:8.2f}{off}", flush=True)


def main(_):
    for gpu in tf.config.list_physical_devices("GPU"):
        tf.config.experimental.set_memory_growth(gpu, True)
    for name in flags.FLAGS.workloads:
        work = WORKLOADS[name]
        with tempfile.TemporaryDirectory() as folder:
            kinds = {"mixed": work.mixed, "masks": work.masks, "like_coco": work.like_coco}
            report(name, photos.write_records(folder, **kinds))


if __name__ == "__main__":
    flags.DEFINE_list("workloads", list(WORKLOADS), "Which workloads to time.")
    flags.DEFINE_list("only", [], "Times only the rows that have one of these in their name.")
    # Batches come in bursts, so a window must hold many.
    flags.DEFINE_float(
        "seconds", 0.5 if devices.gpu_count() else 3, "The least length of one timed window."
    )
    flags.DEFINE_integer("windows", 5, "Timed windows for each row.")
    app.run(main)
