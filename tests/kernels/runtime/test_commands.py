"""The command lists, run against a stand-in for the driver that records each call."""

import ctypes

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bakeline.kernels.runtime import commands, driver
from bakeline.kernels.runtime.commands import CLEAR, COPY, GATHER, LAUNCH, POLL, WAIT

STREAM = 1 << 40


@pytest.fixture
def calls(monkeypatch):
    seen = []

    def record(name, count, status=0):
        @ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * count)
        def function(*arguments):
            if name == "launch":
                pointers = (ctypes.POINTER(ctypes.c_int64) * 2).from_address(arguments[9])
                arguments = (*arguments[:9], [pointer[0] for pointer in pointers], arguments[10])
            seen.append((name, *arguments))
            return status

        return function

    functions = [record("launch", 11), record("copy", 4), record("clear", 4), ctypes.memmove]
    functions += [record("wait", 1), record("poll", 1, commands.NOT_READY)]
    table = np.array([ctypes.cast(f, ctypes.c_void_p).value for f in functions], np.int64)
    monkeypatch.setattr(commands, "_functions", lambda: table)
    yield seen
    del functions  # They must live until here.


@pytest.mark.parametrize("release_gil", [False, True])
def test_commands_reach_the_driver_in_order(calls, release_gil):
    words = [CLEAR, 7, 8, LAUNCH, 1, 2, 3, 4, 2, -5, 2**62, COPY, 9, 10, 2**33, WAIT]
    assert commands.run(words, STREAM, release_gil=release_gil)
    assert calls == [
        ("clear", 7, 0, 8, STREAM),
        ("launch", 1, 2, 1, 1, 3, 4, 1, 0, STREAM, [-5, 2**62], 0),
        ("copy", 9, 10, 2**33, STREAM),
        ("wait", STREAM),
    ]


def test_a_busy_stream_ends_the_list_at_a_poll(calls):
    assert not commands.run([POLL, WAIT], STREAM, release_gil=False)
    assert calls == [("poll", STREAM)]


@pytest.mark.parametrize("rows", [np.s_[1:4], np.s_[::-2]])
def test_gather_packs_rows(calls, rows):
    source = np.arange(60, dtype=np.int16).reshape(5, 12)[rows, 2:9]
    target = np.zeros((3, 7), np.int16)
    words = [GATHER, driver.address(target), driver.address(source), 3, source.strides[0], 14]
    commands.run(words, STREAM, release_gil=True)
    assert_array_equal(target, source)
