import struct

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from llvmlite import binding

from bakeline.data.storage import checksum, framing
from tests.support import run_python, write_records


@given(size=st.integers(0, 40_000), shift=st.integers(0, 7))
@example(size=6144, shift=0)
@example(size=0, shift=0)
def test_checksums_are_those_that_tensorflow_writes(tmp_path_factory, size, shift):
    data = memoryview(np.random.default_rng(size).bytes(size + shift))[shift:]
    stored = write_records(tmp_path_factory.mktemp("crc") / "a", [bytes(data)]).read_bytes()
    assert struct.pack("<I", framing.masked_crc(data)) == stored[-4:]


def test_the_table_serves_a_processor_without_the_instruction(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    code = """import numpy as np; from bakeline.data.storage import checksum
print(checksum.masked_crc(np.arange(7001).astype(np.uint8)))"""
    assert int(run_python(code).stdout) == framing.masked_crc(np.arange(7001).astype(np.uint8))


def test_a_processor_that_lists_no_features_gets_the_table(monkeypatch):
    def refuse():
        raise RuntimeError("failed to get host cpu features.")

    monkeypatch.setattr(binding, "get_host_cpu_features", refuse)
    assert checksum._instruction() == ""
