import os
import subprocess
import sys

WITHOUT_A_GPU = """
import sys
from bakeline.errors import DeviceError
from bakeline.kernels import skeleton_to_mask
from bakeline.kernels.runtime import devices

assert not {"cupy", "tensorflow"} & set(sys.modules)
assert devices.gpu_count() == 0
try:
    skeleton_to_mask({}, (1, 1, 1), "cuda")
except DeviceError as error:
    print(error)
"""


def test_imports_without_a_gpu_and_says_how_to_get_one():
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_A_GPU], env=environment)
    assert b"cuda12" in output and b"cuda13" in output
