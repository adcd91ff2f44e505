"""Shows whether the input slows a model: ResNet-50 in PyTorch, on a GPU. Images a second.

python -m benchmarks.training
"""

import importlib.util
import itertools
import statistics
import tempfile
import time

import tensorflow as tf
import torch
import torchvision

from benchmarks import detection, photos

ROUNDS, STEPS = 3, 30


def main():
    if not torch.cuda.is_available():
        print("The training step is not timed: it needs a GPU.")
        return
    tf.config.set_visible_devices([], "GPU")
    work = detection.Workload(batch_size=128)  # at 32, the step waits for Python and not the GPU
    model = torchvision.models.resnet50().to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    targets = torch.zeros(work.batch_size, dtype=torch.int64, device="cuda")

    def rate(batches, steps):
        start = time.perf_counter()
        for batch in itertools.islice(batches, steps):
            images = torch.from_dlpack(batch["image"]).permute(0, 3, 1, 2)
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(images), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        assert loss.isfinite().item()
        return steps * work.batch_size / (time.perf_counter() - start)

    with tempfile.TemporaryDirectory() as folder:
        paths = photos.write_records(folder)
        ours = iter(detection.on_device(work, paths, detection.BATCH, framework="torch"))
        feeds = {"a constant batch": itertools.repeat(next(ours)), "bakeline": ours}
        if importlib.util.find_spec("nvidia.dali"):
            feeds["DALI"] = detection.dali(work, paths, 4, 1.0, False)
        for batches in feeds.values():
            rate(batches, 10)
        rounds = [[rate(batches, STEPS) for batches in feeds.values()] for _ in range(ROUNDS)]
    rates = list(map(statistics.median, zip(*rounds, strict=True)))
    for name, own in zip(feeds, rates, strict=True):
        print(f"{name:20}{own:8.0f} a second{own / rates[0]:8.1%}")


if __name__ == "__main__":
    main()
