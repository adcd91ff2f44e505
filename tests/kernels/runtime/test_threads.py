import contextvars

import pytest

from bakeline.kernels.runtime import threads


@pytest.mark.parametrize("count", [0, 1, 7, 1000])
def test_split_covers_each_index_once(count):
    seen = []
    threads.split(lambda start, stop: seen.extend(range(start, stop)), count, elements=10**9)
    assert sorted(seen) == list(range(count))


@pytest.mark.parametrize(("shares", "wanted"), [(1, 1), (3, 3), (6, 6), (100, 16)])
def test_large_shares_are_not_cut_into_smaller_pieces(shares, wanted, monkeypatch):
    monkeypatch.setattr(threads.parallel, "cores", lambda: 4)
    pieces, context = [], contextvars.copy_context()
    context.run(threads.least_share.set, threads.LARGE_SHARE)
    elements = shares * threads.LARGE_SHARE
    context.run(threads.split, lambda *piece: pieces.append(piece), 48, elements=elements)
    assert sorted(pieces) == [(at, at + 48 // wanted) for at in range(0, 48, 48 // wanted)]


def test_split_passes_errors_on():
    with pytest.raises(ZeroDivisionError):
        threads.split(lambda start, stop: 1 / (stop - 100), 100, elements=10**9)


def test_kernels_compile_where_no_cache_can_be_written():
    namespace = {}
    exec("def twice(x): return 2 * x", namespace)  # Numba has no place to cache such a function.
    assert threads.cpu_kernel(namespace["twice"])(21) == 42
