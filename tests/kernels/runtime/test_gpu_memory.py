"""The pool of large GPU buffers. Its rules are tested on buffers that are only a size."""

import contextlib
import itertools
import weakref

import numpy as np
import pytest

from bakeline.kernels.runtime import devices, driver, gpu_memory, streams

MIB = 1 << 20


class Buffer:
    def __init__(self, size):
        self.size = size


class Card:
    def __init__(self, size=1 << 40, limit=1 << 40):
        self.size, self.buffers = size, weakref.WeakSet()
        self.pool = gpu_memory.Pool(self.allocate, limit)

    def taken(self):
        return sum(buffer.size for buffer in self.buffers)

    def allocate(self, size):
        if self.taken() + size > self.size:
            raise RuntimeError("out of memory")
        self.buffers.add(buffer := Buffer(size))
        return buffer


def test_a_buffer_is_reused_for_a_similar_size_but_not_for_a_small_one():
    pool = Card().pool
    first = pool.lend(78 * MIB).buffer
    assert first.size == pool.unused_bytes() == 80 * MIB
    assert pool.lend(60 * MIB).buffer is first
    assert pool.lend(30 * MIB).buffer.size == 32 * MIB
    assert pool.lend(81 * MIB).buffer.size == 96 * MIB
    assert pool.lend(65 * MIB).buffer is first


def test_only_its_own_call_reuses_scratch_memory_until_it_ends():
    pool = Card().pool
    call, other = gpu_memory.Scope(pool), gpu_memory.Scope(pool)
    scratch = call.lend(MIB).buffer
    held = other.lend(MIB)
    assert held.buffer is not scratch
    assert call.lend(MIB).buffer is scratch
    call.close()
    assert other.lend(MIB).buffer is scratch


def test_a_result_serves_any_later_call_once_it_is_dropped():
    pool = Card().pool
    call = gpu_memory.Scope(pool)
    result = call.lend(MIB)
    buffer = result.buffer
    call.close()
    assert pool.unused_bytes() == 0
    del result
    assert gpu_memory.Scope(pool).lend(MIB).buffer is buffer


def test_unused_buffers_make_room_on_a_full_card():
    card = Card(10 * MIB)
    kept = card.pool.lend(2 * MIB)
    card.pool.lend(4 * MIB)
    assert card.pool.lend(8 * MIB).buffer.size + kept.buffer.size == card.taken() == 10 * MIB
    with pytest.raises(RuntimeError, match="out of memory"):
        card.pool.lend(9 * MIB)


@pytest.mark.parametrize("seed", range(5))
def test_mixed_sizes_stay_within_the_limit(seed):
    card, rng, in_use = Card(limit=600 * MIB), np.random.default_rng(seed), []
    for size in np.exp(rng.uniform(0, np.log(40), 2000)):
        in_use = [*in_use[-rng.integers(1, 12) :], card.pool.lend(int(size * MIB))]
        assert card.taken() == card.pool.held_bytes <= 600 * MIB


def test_only_buffers_in_use_go_past_the_limit():
    card = Card(limit=8 * MIB)
    small = card.pool.lend(8 * MIB).buffer.size, card.pool.lend(MIB).buffer.size
    assert small == (8 * MIB, 8 * MIB)
    in_use = [card.pool.lend(12 * MIB) for _ in range(2)]
    assert card.taken() == sum(each.buffer.size for each in in_use) == 24 * MIB


@pytest.mark.parametrize("seed", range(5))
def test_memory_is_the_most_that_was_ever_in_use_at_once(seed):
    card, rng, most = Card(), np.random.default_rng(seed), 0
    calls, in_use = [gpu_memory.Scope(card.pool) for _ in range(6)], []
    for at in rng.integers(0, 6, 500):
        in_use.append(calls[at].lend(4 * MIB))
        calls[at].close()
        calls[at], most = gpu_memory.Scope(card.pool), max(most, len(in_use))
        assert len({id(each.buffer) for each in in_use}) == len(in_use)
        del in_use[: rng.choice([0, 0, 0, 5])]
    assert card.taken() == most * 4 * MIB


@pytest.mark.gpu
def test_results_of_all_streams_share_their_memory():
    gpu, job = streams.Gpu(0), lambda _: driver.empty((8 * MIB,), np.uint8)
    assert len({stream.run(job).data.ptr for stream in gpu.streams}) == 1
    results = [stream.run(job) for stream in gpu.streams]
    assert len({result.data.ptr for result in results}) == len(results)


@pytest.mark.gpu
@pytest.mark.parametrize("fails", [False, True])
def test_scratch_memory_is_not_passed_on_while_a_kernel_still_writes_it(fails):
    cupy, gpu = devices.import_cupy(), streams.Gpu(0)
    write_late = cupy.ElementwiseKernel(
        "", "uint8 x", "for (long long t = clock64(); clock64() - t < 20000000;); x = 9", "late"
    )

    def leave_work(_):
        write_late(cupy.empty(MIB, np.uint8)[:1])
        if fails:
            raise KeyError

    for first, second in itertools.pairwise(gpu.streams):
        with pytest.raises(KeyError) if fails else contextlib.nullcontext():
            first.run(leave_work)
        assert gpu.memory.unused_bytes() == MIB
        ones = second.run(lambda _: cupy.ones(MIB, np.uint8))
        cupy.cuda.Device().synchronize()
        assert (ones.get() == 1).all()
        del ones


@pytest.mark.gpu
def test_a_step_with_many_temporary_arrays_reuses_them():
    cupy, gpu = devices.import_cupy(), streams.Gpu(0)

    def count(stream):
        total = cupy.zeros(MIB, np.int32)
        for _ in range(100):
            total = total + 1
        return stream.download([total])[0]

    assert (gpu.run(count) == 100).all()
    assert gpu.memory.unused_bytes() == 2 * 4 * MIB


@pytest.mark.gpu
def test_a_pool_keeps_no_more_unused_than_its_limit():
    gpu = streams.Gpu(0)
    gpu.memory.limit = 8 * MIB
    for size, left in [(8, 8), (2, 8), (10, 0)]:
        gpu.run(lambda _, size=size: driver.empty((size * MIB,), np.uint8).size)
        assert gpu.memory.unused_bytes() == left * MIB
