import pytest

from bakeline.kernels.runtime import threads


@pytest.mark.parametrize("count", [0, 1, 7, 1000])
def test_split_covers_each_index_once(count):
    seen = []
    threads.split(lambda start, stop: seen.extend(range(start, stop)), count, elements=10**9)
    assert sorted(seen) == list(range(count))


def test_split_passes_errors_on():
    with pytest.raises(ZeroDivisionError):
        threads.split(lambda start, stop: 1 / (stop - 100), 100, elements=10**9)


def test_kernels_compile_where_no_cache_can_be_written():
    namespace = {}
    exec("def twice(x): return 2 * x", namespace)  # Numba has no place to cache such a function.
    assert threads.cpu_kernel(namespace["twice"])(21) == 42
