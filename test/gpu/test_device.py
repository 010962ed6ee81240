import sys

import pytest
import torch
from torch.utils import cpp_extension

from objectsplat_ros.device import choose_device
from objectsplat_ros.errors import UserError


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """A GPU whose gsplat has yet to be compiled."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "build"))
    monkeypatch.setenv("MAX_JOBS", "1")
    monkeypatch.setitem(sys.modules, "gsplat.csrc", None)
    monkeypatch.setitem(sys.modules, "gsplat.cuda._backend", None)  # put back afterwards
    del sys.modules["gsplat.cuda._backend"]
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "nvcc").touch()
    monkeypatch.setattr(cpp_extension, "_find_cuda_home", lambda: str(tmp_path))


def test_without_a_gpu_auto_is_the_cpu_and_cuda_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto").type == "cpu"
    with pytest.raises(UserError, match="sees no GPU"):
        choose_device("cuda")


def test_a_gpu_is_the_default_and_the_cpu_can_be_chosen(gpu, monkeypatch):
    monkeypatch.setattr(cpp_extension, "_jit_compile", lambda *a, **k: object())
    assert choose_device("auto").type == "cuda"
    assert choose_device("cpu").type == "cpu"


def test_a_missing_toolkit_is_named(gpu, monkeypatch):
    monkeypatch.setattr(cpp_extension, "_find_cuda_home", lambda: None)
    with pytest.raises(UserError, match=r"nvcc.*device=cpu"):
        choose_device("auto")


def test_a_missing_numba_cuda_is_named_with_its_command(gpu, monkeypatch):
    monkeypatch.setattr(cpp_extension, "_jit_compile", lambda *a, **k: object())
    monkeypatch.setitem(sys.modules, "numba_cuda", None)
    with pytest.raises(UserError, match=r"pip install numba-cuda.*device=cpu"):
        choose_device("auto")
