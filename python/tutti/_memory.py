"""Tensors and arrays in memory that the host's other ranks can reach."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tutti import _core

if TYPE_CHECKING:
    import torch


def _allocate(shape: Sequence[int], item_bytes: int) -> NDArray[np.uint8]:
    size = math.prod(map(int, shape)) * item_bytes
    if any(length < 0 for length in shape) or size >= 2**63:
        raise ValueError(f"{tuple(shape)} is not a shape that memory can hold")
    return _core.allocate(size)


def empty(*size: Any, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Like `torch.empty`, but collectives on the tensor and its views copy nothing."""
    import torch

    like = torch.empty(*size, dtype=dtype, device="meta")
    storage = torch.from_numpy(_allocate(like.shape, like.element_size())).untyped_storage()
    tensor = torch.empty(0, dtype=like.dtype, device="cpu")
    return tensor.set_(storage, 0, like.shape, like.stride())


def empty_array(shape: int | Sequence[int], dtype: DTypeLike = float) -> NDArray[Any]:
    """Like `numpy.empty`, but collectives on the array and its slices copy nothing."""
    shape = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    item = np.dtype(dtype)
    if item.hasobject:
        raise TypeError("Python objects cannot lie in shared memory")
    return np.ndarray(shape, item, _allocate(shape, item.itemsize))
