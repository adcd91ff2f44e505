"""Shows what share of its speed a trainer keeps under each feed: ResNet-18 in PyTorch, on a GPU.

python -m benchmarks.training

At batch 32 the step waits for Python, and at 256 for the GPU.
"""

import importlib.util
import itertools
import tempfile
import time

import numpy as np
import tensorflow as tf
import torch
import torchvision

from benchmarks import detection, photos

STEPS_AND_ROUNDS = {32: (100, 5), 256: (30, 3)}


def report(paths, size, steps, rounds):
    work = detection.Workload(batch_size=size)
    model = torchvision.models.resnet18().to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    targets = torch.zeros(size, dtype=torch.int64, device="cuda")

    def rate(batches, steps):
        time.sleep(0.1)  # The feed before refills its queue meanwhile.
        start = time.perf_counter()
        for batch in itertools.islice(batches, steps):
            images = torch.from_dlpack(batch["image"]).permute(0, 3, 1, 2)
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(images), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        assert loss.isfinite().item()
        return steps * size / (time.perf_counter() - start)

    def ours(text):
        return iter(detection.on_device(work, paths, text, framework="torch"))

    feeds = {
        "a constant batch": itertools.repeat(next(ours(""))),
        "bakeline": ours(""),
        "bakeline, cache_gib": ours("cache_gib: 4"),
    }
    if importlib.util.find_spec("nvidia.dali"):
        feeds["DALI"] = detection.dali(work, paths, 4, 1.0, False)
    for batches in feeds.values():
        rate(batches, 20)
    rates = np.array([[rate(batches, steps) for batches in feeds.values()] for _ in range(rounds)])
    print(f"Batch {size}")
    for name, own in zip(feeds, rates.T, strict=True):
        low, middle, high = np.percentile(own / rates[:, 0], [0, 50, 100])
        print(f"  {name:22}{np.median(own):7.0f} a second{middle:7.1%} ({low:.0%} to {high:.0%})")


def main():
    if not torch.cuda.is_available():
        print("The training step is not timed: it needs a GPU.")
        return
    tf.config.set_visible_devices([], "GPU")
    with tempfile.TemporaryDirectory() as folder:
        paths = photos.write_records(folder)
        for size, counts in STEPS_AND_ROUNDS.items():
            report(paths, size, *counts)


if __name__ == "__main__":
    main()
