import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from bakeline.errors import DeviceError
from bakeline.kernels import nvjpeg
from bakeline.kernels.runtime import devices
from tests.full_gpu import take_all_memory


@pytest.mark.gpu
@pytest.mark.parametrize("on_chips", [True, False])
def test_a_new_thread_can_use_an_unused_lane(on_chips):
    try:
        decoder = nvjpeg.Decoder(on_chips=on_chips)
    except DeviceError as error:
        pytest.skip(str(error))
    file = io.BytesIO()
    Image.new("RGB", (64, 48), (200, 100, 50)).save(file, "JPEG", quality=100)
    data = np.frombuffer(file.getvalue(), np.uint8)
    arguments = data, np.array([[0, len(data)]]), np.array([[48, 64]])
    decoder.decode(*arguments)  # leaves memory in the pool, so that nothing else calls CUDA
    decoder._idle.get()
    with ThreadPoolExecutor(1) as pool:
        (image,) = pool.submit(decoder.decode, *arguments).result()
    np.testing.assert_allclose(image.get(), np.full((48, 64, 3), (200, 100, 50)), atol=2)


@pytest.mark.gpu
@pytest.mark.parametrize("on_chips", [True, False])
def test_a_decoder_that_ran_out_of_memory_works_again(on_chips):
    try:
        decoder = nvjpeg.Decoder(on_chips=on_chips)
    except DeviceError as error:
        pytest.skip(str(error))
    file, count = io.BytesIO(), decoder.group
    Image.new("RGB", (640, 480), (200, 100, 50)).save(file, "JPEG", quality=100)
    data = np.frombuffer(file.getvalue(), np.uint8)
    arguments = data, np.array([[0, len(data)]] * count), np.array([[480, 640]] * count)
    decoder._allocate(count * 480 * 640 * 3)  # for the results, so that only nvJPEG is short
    taken, refusals = take_all_memory(), []
    try:
        while True:
            try:
                images = decoder.decode(*arguments)
                break
            except devices.OutOfMemoryError as error:
                refusals.append(str(error))
                taken.pop()
    finally:
        taken.clear()
    assert "nvJPEG cannot allocate" in refusals[0]
    for image in images:
        assert np.abs(image.get() - np.array([200, 100, 50])).max() <= 2
