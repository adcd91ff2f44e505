"""When a pool grows, on a clock that only a test or a waiting thread moves."""

import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from bakeline.kernels.runtime import gpu_memory, pools

MIB = 1 << 20


class Clock:
    def __init__(self):
        self.now, self.slept, self.loans = 0.0, 0.0, []

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now, self.slept = self.now + seconds, self.slept + seconds
        self.loans = [(end, loan) for end, loan in self.loans if end > self.now]


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(pools, "time", clock := Clock())
    return clock


@pytest.fixture
def pool():
    return gpu_memory.Pool(lambda size: types.SimpleNamespace(size=size), 1 << 40)


def borrow(pool, clock, mebibytes, seconds, meanwhile=lambda: None):
    with ThreadPoolExecutor(1) as thread:
        thread.submit(pools.reclaim.set, meanwhile)
        loan = thread.submit(pool.lend, mebibytes * MIB).result()
    clock.loans.append((clock.now + seconds, loan))


def test_a_young_pool_grows_and_an_old_one_waits_a_short_peak_out(pool, clock):
    for _ in range(2):
        borrow(pool, clock, 8, 60.1)
    assert (pool.held_bytes, clock.slept) == (16 * MIB, 0)
    clock.now = 60
    borrow(pool, clock, 8, 1)
    assert (pool.held_bytes, clock.slept) == (16 * MIB, pytest.approx(0.1, abs=0.002))


def test_lasting_demand_costs_one_wait(pool, clock):
    borrow(pool, clock, 8, 1e9)
    clock.now = 3600
    for _ in range(9):
        borrow(pool, clock, 8, 1e9)
    assert (pool.held_bytes, clock.slept) == (80 * MIB, pytest.approx(1, abs=0.002))


def test_a_pool_that_is_often_short_grows(pool, clock):
    borrow(pool, clock, 8, 0)
    clock.sleep(0)
    clock.now = 60
    for _ in range(3):
        borrow(pool, clock, 8, 0.4)
    assert pool.held_bytes == 8 * MIB
    borrow(pool, clock, 8, 0.4)
    # It has waited the one second, and 5% of the 0.8 s that passed before the last wait.
    assert (pool.held_bytes, clock.slept) == (16 * MIB, pytest.approx(1.04, abs=0.01))


def test_a_waiting_thread_frees_what_is_only_held_back(pool, clock):
    borrow(pool, clock, 8, 1e9)
    clock.now = 60
    borrow(pool, clock, 8, 1, meanwhile=clock.loans.clear)
    assert (pool.held_bytes, clock.slept) == (8 * MIB, 0)


def one_large_in_use_and_eight_small_unused(pool, clock, seconds):
    borrow(pool, clock, 32, 60 + seconds)
    for _ in range(8):
        borrow(pool, clock, 8, 1)
    clock.sleep(60)


def test_a_consumer_s_pause_costs_no_buffers_of_other_sizes(pool, clock):
    one_large_in_use_and_eight_small_unused(pool, clock, 0.5)
    borrow(pool, clock, 32, 1e9)
    assert (pool.held_bytes, pool.unused_bytes()) == (96 * MIB, 64 * MIB)


def test_a_lone_thread_trades_unused_buffers_just_before_the_pool_would_grow(pool, clock):
    one_large_in_use_and_eight_small_unused(pool, clock, 1e9)
    borrow(pool, clock, 32, 1e9)
    assert (pool.held_bytes, pool.unused_bytes()) == (96 * MIB, 32 * MIB)
    assert clock.slept == pytest.approx(60.9, abs=0.004)


def test_a_thread_that_waits_beside_another_trades_early(pool, clock):
    one_large_in_use_and_eight_small_unused(pool, clock, 1e9)

    def second():  # which gives its buffer back at once, for the first to take
        borrow(pool, clock, 32, 0)
        clock.sleep(0)

    borrow(pool, clock, 32, 1e9, meanwhile=second)
    assert (pool.held_bytes, pool.unused_bytes()) == (96 * MIB, 32 * MIB)
    assert clock.slept == pytest.approx(60.1, abs=0.004)


def test_a_record_size_is_traded_at_once(pool, clock):
    for size in (1, 64, 64):
        borrow(pool, clock, size, 1)
    clock.sleep(60)
    borrow(pool, clock, 80, 1e9)
    assert (pool.held_bytes, clock.slept) == (81 * MIB, 60)
    borrow(pool, clock, 48, 1e9)  # in what that trade has left over
    assert (pool.held_bytes, pool.unused_bytes()) == (129 * MIB, MIB)


@pytest.mark.parametrize("limit", [1 << 40, 160 * MIB])
def test_a_small_result_never_ties_up_a_large_buffer(pool, clock, limit):
    borrow(pool, clock, 160, 1)
    clock.sleep(60)
    pool.limit = limit
    borrow(pool, clock, 4, 1e9)
    assert pool.held_bytes - pool.unused_bytes() == 4 * MIB


def test_the_main_thread_never_waits(pool, clock):
    borrow(pool, clock, 8, 61)
    clock.now = 60
    pool.lend(8 * MIB)
    assert (pool.held_bytes, clock.slept) == (16 * MIB, 0)
