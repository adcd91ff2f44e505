import contextlib
import functools
import gc
import io
import os
import sys

import pytest
from hypothesis import settings

from bakeline.data.core import warning_log
from bakeline.kernels.runtime import code_cache

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # Its graph rewrites take a tenth of the time.

# TensorFlow's graph optimiser takes a quarter of a small pipeline's test. These keep it, as all do
# under --full-trace: it could prune a check, reorder a stage or change a golden value.
_OPTIMIZED = (
    *(
        "tests/compatibility/",
        "tests/data/core/",
        "tests/data/tf/",
        "tests/data/storage/",
    ),
    "tests/builders/detection/test_golden.py::test_case_matches[",
    "tests/docs/test_examples.py",
)

with contextlib.redirect_stderr(io.StringIO()):
    code_cache.say_compiling()  # It speaks once, so no test depends on what is compiled already.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection(session):
    """Keeps the garbage collector from walking, again and again, over all that is imported."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def pytest_collection_finish(session):
    if "tensorflow" in sys.modules and not session.config.getoption("fulltrace"):
        give_all_ops_one_stack()


def give_all_ops_one_stack():
    """TensorFlow notes the Python stack of each op that it traces, which under pytest is deep.

    It is only quoted in errors, as where the op was defined. --full-trace keeps the true ones.
    """
    from tensorflow.python.util import tf_stack

    stack = tf_stack.extract_stack()
    tf_stack.extract_stack = lambda stacklevel=1: stack


@functools.cache
def reason_for_no_gpu():
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
    except Exception as error:
        return f"needs CuPy and a CUDA device ({type(error).__name__})"
    return None


@pytest.fixture(autouse=True)
def warnings_with_their_test(monkeypatch):
    # Calls outside a pipeline share one log, which would hold back what an earlier test had said.
    if data_warnings := sys.modules.get("bakeline.data.tf.data_warnings"):
        monkeypatch.setattr(data_warnings, "_OUTSIDE_PIPELINES", warning_log.WarningLog())
    with warning_log.totals_afterwards():
        yield


def pytest_runtest_setup(item):
    if tf := sys.modules.get("tensorflow"):
        keeps = item.nodeid.startswith(_OPTIMIZED) or item.config.getoption("fulltrace")
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not keeps})
    if item.get_closest_marker("gpu") and reason_for_no_gpu():
        pytest.skip(reason_for_no_gpu())


@pytest.fixture(params=["GRAPH", "BATCH"])
def engine(request):
    """A reader's text for each engine."""
    return f" engine: {request.param} "


@pytest.fixture
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
