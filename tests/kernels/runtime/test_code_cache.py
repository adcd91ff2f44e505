import importlib
import os
import shutil
import sys

import numba
import pytest
from numba.core import caching

from bakeline.data.storage import local_files
from bakeline.kernels.images import render_cpu
from bakeline.kernels.runtime import code_cache
from bakeline.kernels.skeletons import search, tree
from bakeline.kernels.volumes import resample

HELPERS = """
from typing import NamedTuple
from bakeline.kernels.runtime.threads import cpu_inline

OFFSET = 1000001
UNUSED = 0

class Pair(NamedTuple):
    first: int; second: int

@cpu_inline
def scale(x):
    return 2 * x
"""
CALLER = """
from bakeline.kernels.runtime.threads import cpu_kernel
from installed import helpers
from installed.helpers import Pair, scale

@cpu_kernel
def kernel(pair: Pair):
    return scale(pair.first) + helpers.OFFSET
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def run(tmp_path, cache, monkeypatch):
    """Imports a small package anew. Returns its kernel's result, and whether it was cached."""
    (package := tmp_path / "installed").mkdir()
    (package / "caller.py").write_text(CALLER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(helpers=HELPERS, first=3):
        (package / "helpers.py").write_text(helpers)
        importlib.invalidate_caches()
        caller = importlib.import_module("installed.caller")
        result = caller.kernel(caller.Pair(first=first, second=10))
        for name in ("installed", "installed.caller", "installed.helpers"):
            del sys.modules[name]
        return result, bool(caller.kernel.stats.cache_hits)

    return run


def test_code_is_kept_where_the_user_says_and_survives_unrelated_edits(run, cache, tmp_path):
    assert run() == (1000007, False)
    assert run("# A comment.\n" + HELPERS.replace("UNUSED = 0", "UNUSED = 1")) == (1000007, True)
    assert [cache in path.parents for path in tmp_path.rglob("*.nbc")] == [True]


@pytest.mark.parametrize(
    ("old", "new", "result"),
    [
        ("2 * x", "5 * x", 1000016),
        ("1000001", "7", 13),
        ("first: int; second: int", "second: int; first: int", 1000007),
    ],
)
def test_a_change_in_another_file_is_compiled(run, old, new, result):
    run()
    assert run(HELPERS.replace(old, new)) == (result, False)


def cut(data):
    return data[: len(data) // 2]


def change_the_constant(data):
    return data.replace((1000001).to_bytes(4, "little"), (1000002).to_bytes(4, "little"))


@pytest.mark.parametrize(
    ("ending", "damage"), [("nbi", cut), ("nbc", cut), ("nbc", change_the_constant)]
)
def test_a_damaged_file_is_replaced(run, cache, ending, damage):
    run()
    (path,) = cache.rglob(f"*.{ending}")
    path.write_bytes(damage(path.read_bytes()))
    assert [run(), run()] == [(1000007, False), (1000007, True)]


def test_a_disk_that_fills_between_index_and_code_leaves_no_old_code_in_use(run, monkeypatch):
    def fail(*_):
        raise OSError(28, os.strerror(28))

    run()
    monkeypatch.setattr(caching.IndexDataCacheFile, "_save_data", fail)
    assert [run(HELPERS.replace("1000001", "7")) for _ in range(2)] == [(13, False)] * 2


def test_code_for_another_signature_is_not_taken(run, cache):
    run(), run(first=0.5)
    shutil.copy(*sorted(cache.rglob("*.nbc")))
    assert run(first=0.5) == (1000002.0, False)


@pytest.mark.parametrize("module", [local_files, render_cpu, resample, search, tree])
def test_no_fingerprint_holds_an_address_which_the_next_process_would_miss(module):
    kernels = [value for value in vars(module).values() if hasattr(value, "py_func")]
    assert kernels and " at 0x" not in repr(list(code_cache._describe(kernels, set())))


def test_compiling_is_announced_once_and_loading_never(run, capsys):
    for said in (f"{code_cache.COMPILING}\n", ""):
        code_cache.say_compiling.cache_clear()
        run()
        assert capsys.readouterr().err == said
    code_cache.say_compiling()
