"""What each page takes its reader to have: made-up files, and the names that its code leaves open.

A function writes its page's files into the working directory, and returns those names. Config
fragments that name no records read the file "fragment.tfrecord".
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from bakeline.scripts.main import main
from tests import detection_records, support
from tests.builders.segmentation import scenes
from tests.data.people import samples
from tests.data.volumes.scenes import nifti

FRAGMENT_RECORDS = "fragment.tfrecord"


def _new(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


def _labels():
    labels = np.zeros((6, 16, 20), np.uint16)
    labels[1:5, 2:7, 2:18], labels[1:5, 9:14, 2:18] = 1, 2
    return labels


def _hdf5_volume(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file["raw"], file["label"] = np.uint8(100 * _labels()), _labels()


def _tiff_volumes(count):
    tifffile = pytest.importorskip("tifffile")
    for number in range(count):
        tifffile.imwrite(_new(f"raw/{number}.tif"), np.uint8(100 * _labels()))
        tifffile.imwrite(_new(f"masks/{number}.tif"), _labels())


def _detection_records(path):
    mask = {"o/mask": np.ones((24, 32), np.float32)}
    record = detection_records.detection_record(
        detection_records.pixels(24, 32),
        [[0.1, 0.2, 0.8, 0.9]],
        labels=[1],
        text=["cat"],
        extra=mask,
    )
    support.write_records(path, [record] * 8)
    detection_records.write_label_map(Path("label_map.pbtxt"), "cat", "dog")


def _pictures(folder, pixels, count=8):
    for number in range(count):
        Image.fromarray(pixels).save(_new(f"{folder}/{number}.png"))


def _subjects(count=8):
    _pictures("photos", detection_records.pixels(), count)
    _pictures("mattes", detection_records.pixels()[..., 0], count)


def readme():
    _hdf5_volume("ovule.h5")
    example = {"instance_labels": _labels() // 2, "skeleton_points": [[2.0, 11, 9]]}
    return {"my_dataset": tf.data.Dataset.from_tensors({**example, "skeleton_ids": [1]})}


def detection_project():
    _detection_records("unknown-0.tfrecord")
    Path("pipeline.config").write_text("""
        model { ssd {
          num_classes: 2
          image_resizer { fixed_shape_resizer { height: 32 width: 32 } }
          feature_extractor { type: "ssd_mobilenet_v2_keras" }
        } }
        train_config { batch_size: 2 }
        train_input_reader { tf_record_input_reader { input_path: "unknown-0.tfrecord" } }
    """)


def converting():
    image = detection_records.pixels()
    _pictures("train", image)
    coco = {
        "images": [{"id": 1, "file_name": "0.png", "height": 6, "width": 8}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 1, 4, 3]}],
    }
    _new("annotations/instances_train.json").write_text(json.dumps(coco))

    _pictures("VOC2012/JPEGImages", image)
    _new("VOC2012/ImageSets/Main/val.txt").write_text("0\n")
    _new("VOC2012/Annotations/0.xml").write_text(
        "<annotation><filename>0.png</filename><object><name>cat</name><bndbox>"
        "<xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>4</ymax></bndbox></object></annotation>"
    )

    _subjects(count=16)
    rows = [f"{number}.png,cat,1,1,5,4" for number in range(16)]
    Path("boxes.csv").write_text("\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))
    _detection_records("old-0")

    for number, folder in enumerate(["pets/images/train", "pets/images/val"]):
        _pictures(folder, image + number, count=1)
        _new(f"{folder.replace('images', 'labels')}/0.txt").write_text("0 0.5 0.5 0.25 0.5")
    Path("pets/data.yaml").write_text("train: images/train\nval: images/val\nnames: [cat]")

    shape = {"label": "cat", "shape_type": "rectangle", "points": [[1, 1], [5, 4]]}
    for number in range(6):
        for folder in ("labelled", f"flowers/{['rose', 'tulip'][number % 2]}"):
            photo = detection_records.pixels(seed=number)
            Image.fromarray(photo).save(_new(f"{folder}/{number}.png"))
        Path(f"labelled/{number}.json").write_text(json.dumps({"shapes": [shape]}))

    _pictures("task/images", image, count=1)
    Path("task/annotations.xml").write_text(
        '<annotations><image name="0.png"><box label="cat" xtl="1" ytl="1" xbr="5" ybr="4"/>'
        "</image></annotations>"
    )

    _tiff_volumes(10)
    np.save(_new("radar/0.npy"), np.eye(4, dtype=np.complex64))
    np.save(_new("masks/0.npy"), np.eye(4, dtype=bool))


def detectors():
    for part in ("train", "val"):
        _pictures(f"pets/{part}/images", detection_records.pixels(seed=len(part)), count=4)
        for number in range(4):
            _new(f"pets/{part}/labels/{number}.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    Path("pets/data.yaml").write_text("train: train/images\nval: val/images\nnames: [cat]\n")
    return {
        "predict": lambda _: (np.tile([0, 0, 99, 99], (4, 1, 1)), np.zeros((4, 1)), np.ones((4, 1)))
    }


def classification():
    import keras

    for number in range(10):
        photo = detection_records.pixels(seed=number)
        Image.fromarray(photo).save(_new(f"flowers/{['rose', 'tulip'][number % 2]}/{number}.png"))
    values = {"image/encoded": detection_records.jpeg(photo), "image/class/label": [3]}
    features = {key: detection_records.feature(value) for key, value in values.items()}
    record = tf.train.Example(features={"feature": features}).SerializeToString()
    support.write_records(_new("imagenet/train-0"), [record])
    layers = keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2, "softmax")
    return {"model": keras.Sequential(layers)}


def input_functions():
    _detection_records("train.record")


def kernels():
    return {"images": tf.constant(np.eye(8, dtype=np.complex64))}


def people():
    samples.reid(Path("Market-1501"), pids=range(1, 19))


def pipelines():
    _detection_records("train-0.record")


def records():
    _detection_records("train.record")
    values = {"image": detection_records.jpeg(detection_records.pixels()), "label": [3]}
    features = {key: detection_records.feature(value) for key, value in values.items()}
    record = tf.train.Example(features={"feature": features}).SerializeToString()
    support.write_records("flowers-train.tfrecord-0", [record])


def segmentation():
    image, labels = scenes.scene()
    for number in range(8):
        photo = detection_records.pixels(*labels.shape[:2], seed=number)
        Image.fromarray(photo).save(_new(f"photos/{number}.png"))
    _pictures("masks", labels)
    stem = "val/ulm/ulm_000000_000019"
    Image.fromarray(image).save(_new(f"cityscapes/leftImg8bit/{stem}_leftImg8bit.png"))
    Image.fromarray(labels % 34).save(_new(f"cityscapes/gtFine/{stem}_gtFine_labelIds.png"))
    large = np.zeros((256, 512, 3), np.uint8)
    support.write_records("town.record", [scenes.embedded("town", large, large[..., 0])])
    shutil.copy("town.record", "fog.record")
    Path("model.config").write_text(
        "train_config { preprocessor_step { random_horizontal_flip {} } }"
    )
    Path("data.config").write_text('tf_record_input_reader { input_path: "val.tfrecord" }')
    return {"model": lambda images: images, "train_step": lambda images, labels: None}


def steps():
    _detection_records("backgrounds.tfrecord")
    _subjects()
    sources = ["--images=photos/*", "--alphas=mattes/*"]
    assert main(["convert", "--format=matting", *sources, f"--output={FRAGMENT_RECORDS}"]) == 0


def training():
    import keras

    lightning, torch = pytest.importorskip("lightning"), pytest.importorskip("torch")

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch):
            return (self.gain * batch["image"]).mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    _detection_records("train.record")
    model = keras.Sequential(
        [keras.Input((16, 16, 3)), keras.layers.Flatten(), keras.layers.Dense(1)]
    )
    model.compile("adam", "mse")
    return {
        "train_step": lambda batch: batch["image"].sum(),
        "module": Module(),
        "model": model,
        "strategy": tf.distribute.OneDeviceStrategy("/cpu:0"),
    }


def transforms():
    _detection_records("train.record")
    Path("train.config").write_text('tf_record_input_reader { input_path: "train.record" }')


def volumes():
    _hdf5_volume("a.h5")
    return {
        "train_step": lambda image, targets, valid_mask: None,
        "model": lambda image: tf.concat([0 * image] * 3 + [image] * 2, axis=-1),
    }


def cohorts():
    labels = (np.indices((9, 8, 7))[0] // 3).astype(np.uint8)
    for case in "abcdefgh":
        nifti(Path(f"labelsTr/{case}.nii.gz"), labels)
        for channel in range(2):
            nifti(Path(f"imagesTr/{case}_000{channel}.nii.gz"), labels * np.int16(99))
    return {"train_step": lambda image, targets, valid_mask: None, "model": lambda image: image}


BY_PAGE = {
    "README.md": readme,
    "training.md": training,
    "classification.md": classification,
    "cohorts.md": cohorts,
    "commands.md": detection_project,
    "converting.md": converting,
    "detectors.md": detectors,
    "input-functions.md": input_functions,
    "kernels.md": kernels,
    "migration.md": detection_project,
    "people.md": people,
    "pipelines.md": pipelines,
    "records.md": records,
    "segmentation.md": segmentation,
    "steps.md": steps,
    "transforms.md": transforms,
    "volumes.md": volumes,
}
