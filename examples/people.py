"""P x K batches for re-identification, from a made-up folder in Market-1501's layout.

Run: python examples/people.py
"""

import tempfile
from pathlib import Path

from PIL import Image

from bakeline.builders import dataloader_builder


def write_toy_market(top: Path) -> None:
    folder = top / "bounding_box_train"
    folder.mkdir()
    for pid in range(1, 13):
        for camera in range(1, 4):
            image = Image.new("RGB", (64, 128), (20 * pid, 60 * camera, 90))
            image.save(folder / f"{pid:04}_c{camera}s1_000001_00.jpg")


def main() -> None:
    with tempfile.TemporaryDirectory() as top:
        write_toy_market(Path(top))
        dataset = {
            "name": "market1501",
            "data_dir": top,
            "transform": {
                "fliplr": {"p": 0.5},
                "randomcrop": {"height": 256, "width": 128, "scale": 1.125},
                "normalization": {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
            },
        }
        sampler = {"type": "pk", "P": 4, "K": 2, "dataset": dataset}
        (loader,) = dataloader_builder.build({"sampler": sampler, "seed": 0})
        print(loader.dataset.info["num_classes"], "identities in", len(loader), "batches")
        for batch in loader:
            print(batch["img"].shape, batch["pid"])


if __name__ == "__main__":
    main()
