"""Image files with EXIF tags, 16 bits or false sizes, and each way that a reader can read them."""

import io
import struct
import zlib

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from PIL import Image, ImageOps

from bakeline.builders import dataset_builder, inputs
from bakeline.builders.planning import reader_plan, segmentation_plan
from bakeline.builders.planning.plan_checks import checked
from bakeline.data.layouts import segmentation, tensor
from bakeline.data.tf import datasets
from bakeline.protos import segmentation_reader_pb2
from bakeline.protos.pipeline_pb2 import TrainEvalPipelineConfig
from tests.detection_records import detection_record, pixels
from tests.support import reader, write_records

ONCE = "shuffle: false num_epochs: 1 "
NEVER_FLIP = "data_augmentation_options { random_horizontal_flip { probability: 0 } }"


def tagged(file_format, orientation, image=None, endian=">"):
    exif, file = Image.Exif(), io.BytesIO()
    exif.endian, exif[0x010F], exif[0x0112] = endian, "a camera", orientation
    image = pixels() if image is None else image
    Image.fromarray(image).save(file, file_format, exif=exif, lossless=True)
    return file.getvalue()


def as_stored(encoded):
    return np.asarray(Image.open(io.BytesIO(encoded)).convert("RGB"))


def as_shown(encoded):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(encoded))).convert("RGB"))


def claiming(file_format, side):
    """A small file whose header says that it is side x side pixels."""
    data = bytearray(tagged(file_format, 1))
    if file_format == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    elif file_format == "PNG":
        struct.pack_into(">II", data, 16, side, side)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    elif file_format == "GIF":
        struct.pack_into("<HH", data, 6, side, side)
    else:
        struct.pack_into("<ii", data, 18, side, -side)
    return bytes(data)


def _read(plan):
    return (example["image"] for example in datasets.dataset(checked(plan)).as_numpy_iterator())


def _images(folder, records, text):
    path = write_records(folder / "data", records)
    return _read(reader_plan.to_plan(reader(path, text=ONCE + text)))


def _segmentation_record(encoded):
    return segmentation.encode(image=encoded, name=b"a", height=6, width=8)


# Each route takes a folder, a list of image files and a reader's text, and yields the pixels.


def detection(folder, files, text):
    return _images(folder, map(detection_record, files), text)


def declared(folder, files, text):
    feature = ' feature { key: "image/encoded" name: "image" type: IMAGE }'
    return detection(folder, files, text + feature)


def segmented(folder, files, text):
    return _images(folder, map(_segmentation_record, files), text)


def segmentation_dialect(folder, files, text):
    path = write_records(folder / "data", map(_segmentation_record, files))
    config = text_format.Parse(ONCE + text, segmentation_reader_pb2.InputReader())
    config.tf_record_input_reader.add(input_path=[str(path)])
    return _read(segmentation_plan.to_plan(config))


def background(folder, files, text):
    """Gives float32 [8, 6, 3], or [6, 8, 3] from 0 to 65535 under keep_16_bits."""
    size = (6, 8) if "keep_16_bits" in text else (8, 6)
    black = np.zeros((*size, 3), np.uint16 if "keep_16_bits" in text else np.uint8)
    record = tensor.encode({"image": black, "foreground": black, "alpha": black[..., :1]})
    for file in files:  # one at a time, because backgrounds are drawn at random
        path = write_records(folder / "backgrounds", [detection_record(file)])
        step = f' kernel_device: CPU step {{ composite_background {{ input_path: "{path}" }} }}'
        config = reader(write_records(folder / "data", [record]), text=ONCE + text + step)
        yield from (example["image"].numpy() for example in dataset_builder.build(config))


class Unchanged:
    @staticmethod
    def preprocess(images):
        return images, tf.shape(images)[None, 1:]


def pipeline_config(folder, records, text, train=""):
    text = f"""
        model {{ ssd {{ num_classes: 1 image_resizer {{ identity_resizer {{}} }} }} }}
        train_config {{ batch_size: 1 {train} }} train_input_reader {{ {ONCE} {text} }}"""
    config = text_format.Parse(text, TrainEvalPipelineConfig())
    path = write_records(folder / "data", records)
    config.train_input_reader.tf_record_input_reader.input_path.append(str(path))
    return config


def training(folder, files, text, train=""):
    config = pipeline_config(folder, map(detection_record, files), text, train)
    parts = config.train_config, config.train_input_reader, config.model
    batches = inputs.train_input(*parts, Unchanged).as_numpy_iterator()
    return (features["image"][0] for features, _ in batches)


def training_on_a_window(folder, files, text):
    return training(folder, files, text, NEVER_FLIP)


def training_with_a_step(folder, files, text):
    return training(folder, files, text + " step { random_vertical_flip { probability: 0 } }")


def on_batch_engine(folder, files, text):
    return training(folder, files, text + " engine: BATCH")


LAYOUTS = [detection, declared, segmented, background]
ROUTES = [
    *LAYOUTS,
    segmentation_dialect,
    training,
    training_on_a_window,
    training_with_a_step,
    on_batch_engine,
]
