"""Handing tensors to compiled kernels."""

import numpy as np
from torch import Tensor


def arrays(*tensors: Tensor) -> tuple[np.ndarray, ...]:
    """A contiguous tensor shares its memory with its array, so a kernel can write its result there."""
    return tuple(tensor.detach().contiguous().numpy() for tensor in tensors)
