"""Made-up wheels stand in for NVIDIA's. The mock of cuda-pathfinder prefers CUDA 13."""

import sys
from types import SimpleNamespace

import pytest

from bakeline.kernels.runtime import libraries


@pytest.fixture
def install(tmp_path, monkeypatch):
    def wheel(name, file=""):
        (info := tmp_path / f"{name.replace('-', '_')}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "RECORD").write_text(f"{file},,\n")
        (tmp_path / file).touch()

    def found(path, *_):
        return SimpleNamespace(abs_path=path)

    pathfinder = SimpleNamespace(
        LoadedDL=found,
        find_nvidia_header_directory=lambda _: "cu13",
        load_nvidia_dynamic_lib=lambda name: found(f"lib{name}.so.13"),
    )
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", pathfinder)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setattr(
        libraries.ctypes, "CDLL", lambda path: SimpleNamespace(_name=path, _handle=1)
    )
    wheel("nvidia-cuda-nvrtc-cu12", "libnvrtc.so.12")
    wheel("nvidia-nvjpeg-cu12", "libnvjpeg.so.12")
    wheel("nvidia-cuda-runtime-cu12", "cuda_runtime.h")
    return wheel


@pytest.mark.parametrize("major", [12, 13])
def test_the_libraries_are_those_of_cupys_cuda_version(install, monkeypatch, tmp_path, major):
    install(f"cupy-cuda{major}x", "cupy")
    pathfinder, given = sys.modules["cuda.pathfinder"], []
    nvrtc = SimpleNamespace(
        getVersion=lambda: given.append(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)
    )
    monkeypatch.setitem(sys.modules, "cupy.cuda", SimpleNamespace(nvrtc=nvrtc))
    headers = []
    core = SimpleNamespace(
        assemble_cupy_compiler_options=lambda _: headers.append(
            pathfinder.find_nvidia_header_directory("cudart")
        )
    )
    monkeypatch.setitem(sys.modules, "cupy._core.core", core)
    libraries.give_cupy_its_nvrtc()
    core.assemble_cupy_compiler_options(())
    assert headers == [str(tmp_path)] * (major == 12) + ["cu13"]
    nvrtc.getVersion()
    assert given[0].endswith(f"libnvrtc.so.{major}")
    assert given[-1] == "libnvrtc.so.13"  # Other callers get what they got before.
    assert libraries.load("nvjpeg")._name.endswith(f"libnvjpeg.so.{major}")
