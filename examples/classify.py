"""Trains a small classifier with the ImageNet recipe, from a folder, and prints its accuracy.

python examples/classify.py --images=flowers
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from absl import app, flags
from google.protobuf import text_format
from PIL import Image
from torch import nn

from bakeline.builders import config_util, dataset_builder
from bakeline.scripts.main import main as bakeline

_IMAGES = flags.DEFINE_string("images", None, "A folder of class folders. Unset, one is made up.")
_EPOCHS = flags.DEFINE_integer("epochs", 20, "Passes over the training images.", lower_bound=1)

TRAIN = """
shuffle: true seed: 0
step { random_resized_crop { height: 32 width: 32 min_area: 0.3 } }
step { random_horizontal_flip {} }
step { one_of { probability: 0.25 step { random_erasing {} } } }
step { one_of { step { random_cutmix {} } step { random_mixup { alpha: 0.2 } } } }
output { form: TORCHVISION label_smoothing: 0.1 }
"""
VALIDATE = """
step { resize_shortest_edge { sizes: 36 } }
step { center_crop { height: 32 width: 32 } }
output { form: TORCHVISION }
"""


def write_stripes(folder: Path) -> Path:
    """Noisy images of varied sizes, with stripes that run across, down or both ways."""
    rng = np.random.default_rng(0)
    for number in range(300):
        y, x = np.indices(rng.integers(40, 64, 2)) // rng.integers(3, 7) % 2
        name, pattern = [("across", y), ("down", x), ("both", y ^ x)][number % 3]
        pixels = pattern[..., None] * rng.integers(99, 200, 3) + rng.integers(0, 50, (*y.shape, 3))
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.jpg")
    return folder


def train_and_validate(folder: Path) -> float:
    images = _IMAGES.value or write_stripes(folder / "stripes")
    paths = [f"--images={images}", f"--output={folder}/a.tfrecord"]
    if bakeline(["convert", "--format=folders", "--split=0.2", *paths]):
        raise SystemExit(1)
    classes = len((folder / "a_classes.txt").read_text("utf-8").splitlines())
    train = config_util.read_input_reader(folder / "a_train.config")
    validate = config_util.read_input_reader(folder / "a_val.config")
    text_format.Merge(TRAIN, train).output.one_hot_classes = classes
    text_format.Merge(VALIDATE, validate)

    torch.manual_seed(0)
    layers = []
    for before, after in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(before, after, 3, 2), nn.BatchNorm2d(after), nn.ReLU()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    batches = dataset_builder.build_on_device(train, 16, framework="torch")
    for _ in range(_EPOCHS.value):
        for pixels, labels in batches:
            loss = nn.functional.cross_entropy(model.to(pixels.device)(pixels), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    model.eval()
    with torch.no_grad():
        batches = dataset_builder.build_on_device(validate, 16, framework="torch")
        right = [model(pixels).argmax(1) == labels for pixels, labels in batches]
    return torch.cat(right).float().mean().item()


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        print(f"Accuracy: {train_and_validate(Path(folder)):.3f}")


if __name__ == "__main__":
    app.run(main)
