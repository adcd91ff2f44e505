import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from bakeline.data.storage import random_access
from bakeline.errors import DeviceError
from bakeline.kernels.images import nvjpeg
from bakeline.kernels.runtime import devices, gpu_memory
from tests.full_gpu import take_all_memory


@pytest.fixture(params=[True, False])
def decoder(request):
    try:
        return nvjpeg.Decoder(
            gpu_memory.Pool(devices.import_cupy().cuda.Memory, 1 << 30), in_hardware=request.param
        )
    except DeviceError as error:
        pytest.skip(str(error))


def plain_jpegs(count, height, width):
    """Decoder.decode's arguments, for images of one colour."""
    file = io.BytesIO()
    Image.new("RGB", (width, height), (200, 100, 50)).save(file, "JPEG", quality=100)
    data = np.frombuffer(file.getvalue(), np.uint8)
    return data, np.array([[0, len(data)]] * count), np.array([[height, width]] * count)


@pytest.mark.gpu
def test_a_new_thread_can_use_an_unused_state(decoder):
    arguments = plain_jpegs(1, 48, 64)
    decoder.decode(*arguments)  # leaves memory in the pool, so that nothing else calls CUDA
    decoder._idle.get()
    with ThreadPoolExecutor(1) as pool:
        (image,) = pool.submit(decoder.decode, *arguments).result()
    np.testing.assert_allclose(image.get(), np.full((48, 64, 3), (200, 100, 50)), atol=2)


@pytest.mark.gpu
def test_files_of_mixed_sizes_keep_their_places_and_share_buffers_of_one_size(decoder):
    sizes, files = np.array([[3000, 4000], [16, 24], [2000, 2000], [3000, 3000], [40, 8]]), []
    for n, (height, width) in enumerate(sizes):
        Image.new("RGB", (width, height), (50 * n,) * 3).save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    images = decoder.decode(*random_access.joined(files)[:2], sizes)
    for n, image in enumerate(images):
        assert image.shape == (*sizes[n], 3) and abs(image.get() - 50.0 * n).max() <= 2
    assert [owner.nbytes for owner in images.owners] == [64 << 20] * 2


@pytest.mark.gpu
def test_a_decoder_that_ran_out_of_memory_works_again(decoder):
    count = decoder.group
    arguments = plain_jpegs(count, 480, 640)
    results = decoder._allocate(np.array([[480, 640, 3]] * count))  # so that only nvJPEG is short
    del results
    taken, refusals = take_all_memory(), []
    try:
        while True:
            try:
                images = decoder.decode(*arguments)
                break
            except devices.OutOfMemoryError as error:
                refusals.append(str(error))
                del taken[-(4 ** len(refusals)) :]  # since each refusal takes seconds
    finally:
        taken.clear()
    assert "nvJPEG cannot allocate" in refusals[0]
    for image in images:
        assert np.abs(image.get() - np.array([200, 100, 50])).max() <= 2


@pytest.mark.gpu
def test_the_decoder_gets_the_room_of_the_pools_unused_buffers(decoder):
    decoder._memory.limit = 1 << 40
    arguments = plain_jpegs(200, 480, 640)
    buffers = [decoder._memory.lend(size << 20) for size in (64, 64, 64, 4096)]
    del buffers
    taken = take_all_memory()
    assert all(image is not None for image in decoder.decode(*arguments))
    del taken
