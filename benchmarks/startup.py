"""Times a new process up to its first batch of SSD on the CPU, beside `import tensorflow`.

python -m benchmarks.startup
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import breadth

FIRST_BATCH = """
import sys
from bakeline.builders import config_util, dataset_builder
reader = config_util.read_input_reader(sys.argv[1])
batch = next(iter(dataset_builder.build_on_device(reader, 32, framework="array")))
assert batch["image"].shape == (32, 320, 320, 3) and batch["image"].std() > 10
"""


def seconds(code, config, cache):
    start, settings = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    subprocess.run(
        [sys.executable, "-c", code, config], env=settings, check=True, capture_output=True
    )
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as folder:
        config, row = Path(folder, "ssd.config"), breadth.Row(breadth.web_photo, 32, breadth.SSD)
        config.write_text(str(breadth.reader(folder, row, "kernel_device: CPU")))
        codes = {
            "import tensorflow": "import tensorflow",
            "The first run": FIRST_BATCH,
            "A later run": FIRST_BATCH,
        }
        caches = (Path(folder, f"cache{n}") for n in range(3))
        rounds = [[seconds(code, config, cache) for code in codes.values()] for cache in caches]
    times = list(map(statistics.median, zip(*rounds, strict=True)))
    for name, own in zip(codes, times, strict=True):
        print(f"{name:20}{own:6.1f} s{own / times[0]:6.2f}x")


if __name__ == "__main__":
    main()
