"""From folders of images and labels to augmented batches, with noise mixed in.

python examples/segmentation.py
"""

import tempfile
from pathlib import Path

import numpy as np
from google.protobuf import text_format
from PIL import Image

from bakeline.builders import config_util, dataset_builder
from bakeline.data import cityscapes
from bakeline.protos.segmentation_pipeline_pb2 import TrainConfig
from bakeline.scripts.main import main as bakeline

ROAD, SKY, CAR = 0, 10, 13

TRAINING = """
batch_size: 5
preprocessor_step { random_image_scale { min_scale_ratio: 0.5 max_scale_ratio: 1.5 } }
preprocessor_step { random_image_crop { crop_height: 48 crop_width: 48 } }
preprocessor_step { random_horizontal_flip {} }
"""


def draw_streets(folder: Path) -> None:
    (folder / "images").mkdir()
    (folder / "labels").mkdir()
    for number in range(8):
        labels = np.full((64, 128), ROAD, np.uint8)
        labels[:24] = SKY
        labels[30:46, 12 * number : 12 * number + 30] = CAR
        Image.fromarray(cityscapes.to_colors(labels)).save(folder / f"images/{number}.jpg")
        Image.fromarray(labels).save(folder / f"labels/{number}.png")


def main(folder: Path) -> None:
    draw_streets(folder)
    inputs = [f"--images={folder / 'images'}", f"--labels={folder / 'labels'}"]
    bakeline(["convert", "--format=segmentation", *inputs, f"--output={folder / 'a.tfrecord'}"])

    reader = config_util.read_input_reader(folder / "a.config")
    reader.shuffle, reader.seed = True, 7
    reader.tf_record_input_reader.add(
        input_path=["perlin.dist"], num_examples=2, height=64, width=128
    )
    training = text_format.Parse(TRAINING, TrainConfig())
    dataset = dataset_builder.build(
        reader, num_epoch=1, batch_size=training.batch_size, steps=training.preprocessor_step
    )

    batches = list(dataset.as_numpy_iterator())
    labels = np.concatenate([batch["labels_class"] for batch in batches])
    is_noise = (labels == cityscapes.OOD_LABEL).any(axis=(1, 2, 3))
    print(
        f"{len(batches)} batches of {batches[0]['image'].shape}: {(~is_noise).sum()} streets and "
        f"{is_noise.sum()} of noise. Labels: {np.unique(labels).tolist()}."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
