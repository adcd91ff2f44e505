"""Trains a small PyTorch network on an nnU-Net folder, and segments its held-out cases.

python examples/segment_cohort.py --output_dir=out
python examples/segment_cohort.py --folder=Dataset005_Prostate --output_dir=out

Without a folder, it makes up twelve cases. Each label map lies over its scan.
"""

import itertools
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import torch
from absl import app, flags
from torch import nn

from bakeline.builders import config_util, dataset_builder
from bakeline.data import prediction

_FOLDER = flags.DEFINE_string("folder", None, "It holds imagesTr and labelsTr.")
_OUTPUT_DIR = flags.DEFINE_string("output_dir", "segmented", "Where the label maps go.")
_STEPS = flags.DEFINE_integer("steps", 150, "Batches to train on.", lower_bound=1)


def make_up_cases(folder: Path) -> None:
    """An organ that shows in one channel, with a core that shows in the other."""
    rng = np.random.default_rng(0)
    for number in range(12):
        shape, sides = rng.integers(28, 40, 3), rng.uniform(1.5, 2.5, 3)
        places = (np.indices(shape).T - shape * rng.uniform(0.4, 0.6, 3)).T
        distance = np.linalg.norm(places * sides[:, None, None, None], axis=0)
        labels = (distance < 20).astype(np.uint8) + (distance < 10)
        files = {f"labelsTr/case_{number}": labels}
        for channel in range(2):
            values = 300 * (labels > channel) + rng.normal(500, 60, shape)
            files[f"imagesTr/case_{number}_{channel:04}"] = values.astype(np.int16)
        affine = np.diag([*sides * rng.choice([-1, 1], 3), 1])
        for name, array in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(array, affine), folder / f"{name}.nii.gz")


def batches(folder: Path, *, held_out: bool):
    reader = config_util.read_input_reader(Path(__file__).with_name("cohort.config"))
    cohort = reader.volume_input_reader
    (volume,) = cohort.volume
    volume.channel[:] = [str(folder / path) for path in volume.channel]
    volume.labels = str(folder / volume.labels)
    if held_out:
        cohort.fold.held_out = True
        cohort.grid.SetInParent()
    return dataset_builder.build_on_device(reader, 2, framework="torch")


def train(data) -> nn.Module:
    first = next(iter(data))
    channels, classes = first["image"].shape[-1], first["one_hot_labels"].shape[-1]
    layers = [nn.Conv3d(channels, 8, 3, padding=1), nn.ReLU(), nn.Conv3d(8, classes, 3, padding=1)]
    network = nn.Sequential(*layers).to(first["image"].device)
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for batch in itertools.islice(data, _STEPS.value):
        logits = network(batch["image"].movedim(-1, 1))
        # The target is all 0 on padding, which therefore adds nothing to the loss.
        loss = nn.functional.cross_entropy(logits, batch["one_hot_labels"].movedim(-1, 1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return network.eval()


def main(_: list[str]) -> None:
    output, cases = Path(_OUTPUT_DIR.value), set()
    with tempfile.TemporaryDirectory() as scratch:
        if not _FOLDER.value:
            make_up_cases(Path(scratch))
        folder = Path(_FOLDER.value or scratch)
        torch.manual_seed(0)
        network = train(batches(folder, held_out=False))

        options = {"on_source_grid": True, "label_map": True, "channels_first": True}
        stitcher = prediction.Stitcher(output / "{case}.nii.gz", overwrite=True, **options)
        with stitcher, torch.no_grad():
            for batch in batches(folder, held_out=True):
                stitcher.add(batch, network(batch["image"].movedim(-1, 1)).softmax(1))
                cases.update(case.decode() for case in batch["case"])

        for case in sorted(cases):
            found, truth = (
                nibabel.load(each / f"{case}.nii.gz").get_fdata()
                for each in (output, folder / "labelsTr")
            )
            pairs = [(found == label, truth == label) for label in np.unique(truth)[1:]]
            dice = np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs])
            print(f"{case}: a mean Dice of {dice:.2f}.")


if __name__ == "__main__":
    app.run(main)
