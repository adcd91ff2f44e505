"""Trains with DistributedDataParallel, on the CPU or on one GPU for each rank.

torchrun --standalone --nproc_per_node=2 examples/train_ranks.py
"""

import os
import tempfile

import torch
import toy_data
from absl import app, flags
from torch import distributed, nn

from bakeline.builders import dataset_builder
from bakeline.protos.input_reader_pb2 import InputReader

_EPOCHS = flags.DEFINE_integer("epochs", 5, "Passes over the records.", lower_bound=1)


def main(_: list[str]) -> None:
    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    if has_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if has_gpus else "gloo")
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(*layers).to("cuda" if has_gpus else "cpu")
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.03)

    with tempfile.TemporaryDirectory() as folder:
        reader = InputReader(
            tf_record_input_reader={"input_path": [toy_data.write_boxes(folder, 255)]},
            num_epochs=1,
            step=[{"random_horizontal_flip": {}}],
            output={"channels_first": True, "dense_classes": True, "mean": [64], "stddev": [32]},
            kernel_device="GPU" if has_gpus else "CPU",
        )
        loader = dataset_builder.build_on_device(reader, batch_size=16, framework="torch")
        for epoch in range(_EPOCHS.value):
            totals = torch.zeros(2, device=model.device)
            for batch in loader:
                scores, labels = model(batch["image"]), batch["groundtruth_classes"][:, 0]
                optimizer.zero_grad()
                nn.functional.cross_entropy(scores, labels).backward()
                optimizer.step()
                totals += torch.stack([(scores.argmax(1) == labels).sum(), (labels >= 0).sum()])
            distributed.all_reduce(totals)
            if distributed.get_rank() == 0:
                print(f"Epoch {epoch}: {totals[0]:.0f} of {totals[1]:.0f} right")
    distributed.destroy_process_group()


if __name__ == "__main__":
    app.run(main)
