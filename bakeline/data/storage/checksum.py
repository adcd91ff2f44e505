"""CRC-32C, as TFRecords use it: by the processor's instruction, or by a table if it has none."""

import platform
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import codegen
from numba.extending import intrinsic

from bakeline.kernels.runtime.threads import cpu_inline, cpu_part

_POLYNOMIAL = 0x82F63B78
_WORDS = 256  # in each of the three runs that are summed side by side


def _table(zero_bytes: int) -> np.ndarray:
    """int64 [4, 256]: what each byte of a checksum contributes to it after that many zeros."""
    states = [1 << 31]  # bit 31 becomes bit 30 after one zero bit, and so on
    for _ in range(8 * zero_bytes + 31):
        states.append(states[-1] >> 1 ^ (states[-1] & 1) * _POLYNOMIAL)
    bits = np.array(states[:-33:-1], np.int64).reshape(4, 1, 8)
    return np.bitwise_xor.reduce((np.arange(256)[:, None] >> np.arange(8) & 1) * bits, axis=2)


_AFTER_BYTE, _AFTER_RUN = _table(1)[0], _table(8 * _WORDS)


def _instruction() -> str:
    """The name of LLVM's intrinsic for 8 bytes, or ""."""
    if numba.config.CPU_NAME:  # compiling for another processor
        return ""
    is_arm = platform.machine().lower() in ("aarch64", "arm64")
    feature, name = ("crc", "aarch64.crc32cx") if is_arm else ("sse4.2", "x86.sse42.crc32.64.64")
    # These are the features that Numba compiles for. On Apple silicon, LLVM may list none.
    features = numba.config.CPU_FEATURES
    features = codegen.get_host_cpu_features() if features is None else features
    return f"llvm.{name}" if f"+{feature}" in features.split(",") else ""


_INSTRUCTION = _instruction()
_HAS_INSTRUCTION = bool(_INSTRUCTION)


@intrinsic
def _add_word(_: Any, crc: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if not _INSTRUCTION:
            return values[0]  # never reached
        state, wide = ir.IntType(32 if "aarch64" in _INSTRUCTION else 64), ir.IntType(64)
        kind = ir.FunctionType(state, [state, wide])
        function = numba.core.cgutils.get_or_insert_function(builder.module, kind, _INSTRUCTION)
        result = builder.call(function, [builder.trunc(values[0], state), values[1]])
        return builder.zext(result, wide)

    return numba.int64(numba.int64, numba.int64), generate


@cpu_inline
def _after_run(crc: int) -> int:
    low = _AFTER_RUN[0, crc & 255] ^ _AFTER_RUN[1, crc >> 8 & 255]
    return low ^ _AFTER_RUN[2, crc >> 16 & 255] ^ _AFTER_RUN[3, crc >> 24]


@cpu_part
def masked_crc(data: np.ndarray) -> int:
    """TFRecord's checksum of contiguous uint8 data."""
    crc, done = np.int64(0xFFFFFFFF), len(data) // 8 * 8 if _HAS_INSTRUCTION else 0
    words = data[:done].view(np.int64)
    whole = len(words) - len(words) % (3 * _WORDS)
    # The instruction takes three cycles, but a new one can start in each.
    for start in range(0, whole, 3 * _WORDS):
        block, second, third = words[start:], np.int64(0), np.int64(0)
        for i in range(_WORDS):
            crc = _add_word(crc, block[i])
            second = _add_word(second, block[i + _WORDS])
            third = _add_word(third, block[i + 2 * _WORDS])
        crc = _after_run(_after_run(crc) ^ second) ^ third
    for word in words[whole:]:
        crc = _add_word(crc, word)
    for byte in data[done:]:
        crc = _AFTER_BYTE[(crc ^ byte) & 255] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return int((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)
