"""Numba kernels for the layers that PyTorch runs slowly on a CPU, and the condition for using them."""

import numpy as np
import torch
from torch import Tensor

LANES = 16  # float32 elements per SIMD vector


def supports_cpu_kernel(tensor: Tensor) -> bool:
    """Return whether a Numba kernel can read `tensor`. False while tracing, which needs PyTorch operators."""
    return (
        tensor.device.type == "cpu"
        and tensor.dtype in (torch.float32, torch.bfloat16)
        and not torch.compiler.is_compiling()
    )


def to_flat_array(tensor: Tensor) -> np.ndarray:
    """Return `tensor` as a 1-D array, a view if it is contiguous. NumPy lacks bfloat16: it becomes uint16."""
    values = tensor.detach().contiguous().view(-1)
    return (values.view(torch.uint16) if values.dtype == torch.bfloat16 else values).numpy()
