import runpy

import numba
import pytest

KERNEL_SOURCE = """
from cos_cli.kernels.compilation import compile_kernel

@compile_kernel
def add_integers(left, right):
    return left + right
"""


@pytest.fixture
def kernel_path(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    path = tmp_path / "example_kernel.py"
    path.write_text(KERNEL_SOURCE)
    return path


def test_kernel_is_cached_in_a_writable_installation(kernel_path):
    assert runpy.run_path(str(kernel_path))["add_integers"](2, 3) == 5
    assert len(list(kernel_path.parent.glob("__pycache__/*.nbc"))) == 1


def test_kernel_runs_without_a_writable_cache_directory(kernel_path):
    # A regular file prevents the creation of a directory even for root, which ignores permission bits.
    kernel_path.with_name("__pycache__").touch()
    kernel_path.with_name("home").touch()
    kernel = runpy.run_path(str(kernel_path))["add_integers"]
    assert kernel(2, 3) == 5
    assert kernel.stats.cache_path is None
