from dataclasses import dataclass

import numpy as np
import pytest


@dataclass(frozen=True)
class Device:
    name: str
    module: object

    def put(self, array):
        return self.module.asarray(array)

    def get(self, array):
        """Returns a NumPy copy, having checked that the result stayed on this device."""
        assert isinstance(array, self.module.ndarray)
        return array if self.module is np else array.get()


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return Device(request.param, np if request.param == "cpu" else pytest.importorskip("cupy"))
