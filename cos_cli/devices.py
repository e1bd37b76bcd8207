"""Selection of the torch device and dtype."""

import os

import torch

from cos_cli.errors import CosError
from cos_cli.parallel import configure_allocator


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Return the device for `name`: auto, cpu, cuda, cuda:N or mps.

    `auto` prefers CUDA, then MPS. Without an index, a CUDA process uses the GPU of its `LOCAL_RANK`.
    """
    device_type, _, index = str(name).partition(":")
    if device_type == "auto":
        device_type = (
            "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        )
    if device_type not in ("cpu", "cuda", "mps") or (index and not index.isdecimal()):
        raise CosError(f"Unknown device {name!r}. Choose auto, cpu, cuda, cuda:N or mps.")
    if device_type == "cpu":
        return torch.device("cpu")
    device_count = (
        torch.cuda.device_count() if device_type == "cuda" else int(torch.backends.mps.is_available())
    )
    if int(index or 0) >= device_count:
        raise CosError(f"The device {name} is not available on this machine. Use --device auto or cpu.")
    if device_type == "mps":
        return torch.device("mps")
    return torch.device("cuda", int(index or os.environ.get("LOCAL_RANK", "0")) % device_count)


def get_preferred_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, else float16 on CUDA and float32 elsewhere.

    Emulated bfloat16 is slower than float32.
    """
    if device.type == "cuda":
        with torch.cuda.device(device):  # is_bf16_supported queries the current device.
            return (
                torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
            )
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def has_fast_int8(device: torch.device) -> bool:
    """Return whether `device` is a CPU with AVX-512 VNNI. Without it, int8 matmul is a scalar loop."""
    return device.type == "cpu" and torch.cpu._is_vnni_supported()


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the compute dtype on `device` for `precision`, which is auto or fp32."""
    if precision not in ("auto", "fp32"):
        raise CosError(f"Unknown precision {precision!r}. Choose auto or fp32.")
    return get_preferred_dtype(device) if precision == "auto" else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Return a `torch.autocast` context for `dtype` on `device`, which is disabled for float32."""
    is_mixed_precision = dtype != torch.float32
    return torch.autocast(device.type, dtype if is_mixed_precision else None, enabled=is_mixed_precision)


def tune_cpu() -> None:
    """Configure the allocator and oneDNN to reuse buffers and compiled primitives between images."""
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "8192")
    configure_allocator()
