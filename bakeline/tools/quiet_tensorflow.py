"""Starts TensorFlow for the commands that need it."""

import importlib
import os
import tempfile
import threading

_STARTING = threading.Lock()


def start() -> None:
    """Imports TensorFlow without its start-up notices, unless TF_CPP_MIN_LOG_LEVEL is set.

    Some are written before TensorFlow reads that variable, so standard error itself is diverted.
    """
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Leave GPU memory for CuPy.
    with _STARTING:
        if "TF_CPP_MIN_LOG_LEVEL" in os.environ:
            return
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        with tempfile.TemporaryFile() as notices, open(os.dup(2), "wb") as terminal:
            os.dup2(notices.fileno(), 2)
            try:
                importlib.import_module("tensorflow").config.list_physical_devices()
            except BaseException:
                notices.seek(0)
                terminal.write(notices.read())
                raise
            finally:
                os.dup2(terminal.fileno(), 2)
