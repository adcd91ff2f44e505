"""A run on the device that is killed, or is short of GPU memory."""

import hashlib
import itertools
import json
import signal

import numpy as np
import pytest
from scipy import ndimage

from bakeline.builders import config_util, dataset_builder
from benchmarks import workloads
from tests.data.steps.volume.test_pipeline import CHAIN
from tests.detection_records import detection_record, jpeg
from tests.support import reader, run_python, volume_record, write_records

pytestmark = pytest.mark.gpu

IMAGE_STEPS = "step { ssd_random_crop {} } step { resize_image { new_height: 320 new_width: 320 } }"

KILLED = """
import json, os, signal, sys
from tests.data.engine.test_mishaps import digests, start

iterators = [start(path) for path in sys.argv[1:]]
for iterator in iterators:
    seen = [digests(iterator, 3), iterator.state_dict(), digests(iterator, 2)]
    print(json.dumps(seen), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""

SHORT_OF_MEMORY = """
import sys
from bakeline.errors import DeviceError
from tests.data.engine.test_mishaps import digests, start
from tests.full_gpu import take_all_memory

taken = take_all_memory()
for freed in (0, 16 << 20, 64 << 20, 256 << 20, 1 << 30, 1 << 60):
    while taken and freed > 0:
        freed -= taken.pop().size
    for path in sys.argv[1:]:
        try:
            print(*digests(start(path), 3))
        except DeviceError as error:
            print(error)
"""


@pytest.fixture(scope="module")
def configs(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("mishaps"), np.random.default_rng(0)
    photos = [ndimage.zoom(rng.uniform(0, 255, (6, 8, 3)), (30, 30, 1), order=1) for _ in range(9)]
    images = [detection_record(jpeg(each), [[0.2, 0.1, 0.7, 0.8]], labels=[1]) for each in photos]
    tubes = [workloads.tubes((40, 34, 8), 4, 10, 40, 5.0, seed) for seed in range(5)]
    volumes = [volume_record(*each, image=np.uint8(each[0][..., None])) for each in tubes]
    for name, records, steps in (("images", images, IMAGE_STEPS), ("volumes", volumes, CHAIN)):
        text = f"{steps} engine: BATCH seed: 3 kernel_device: GPU"
        config = reader(write_records(folder / name, records), text=text)
        (folder / f"{name}.config").write_text(str(config))
    return sorted(folder.glob("*.config"))


def start(path, **options):
    config = config_util.read_input_reader(path)
    return iter(dataset_builder.build_on_device(config, 8, framework="array", **options))


def digests(iterator, count):
    def digest(batch):
        parts = [array.get().tobytes() for array in batch.values() if array.dtype != object]
        return hashlib.sha256(b"".join(parts)).hexdigest()[:12]

    return list(map(digest, itertools.islice(iterator, count)))


def test_a_killed_run_resumes_exactly(configs):
    killed = run_python(KILLED, *configs)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    for path, line in zip(configs, killed.stdout.splitlines(), strict=True):
        before, state, lost = json.loads(line)
        whole = digests(start(path), 9)
        assert len(set(whole)) == 9 and before + lost == whole[:5]
        assert digests(start(path, state=state), 6) == whole[3:]


def test_a_run_that_is_short_of_memory_says_so_or_is_right(configs):
    result = run_python(SHORT_OF_MEMORY, *configs)
    assert result.returncode == 0, result.stderr
    lines, wanted = result.stdout.splitlines(), [" ".join(digests(start(p), 3)) for p in configs]
    assert lines[-2:] == wanted
    assert all("out of memory" in line and "set_memory_growth" in line for line in lines[:2])
    for line, right in zip(lines, itertools.cycle(wanted)):
        assert line == right or "GPU 0 is out of memory" in line
