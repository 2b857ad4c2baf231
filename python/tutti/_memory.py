"""The memory of tensors and arrays: making some that peers can reach, and checking a caller's."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tutti import _core

if TYPE_CHECKING:
    import torch


def check_holds_its_values(data: Any) -> None:
    """Refuse a tensor whose memory is not what it shows. DLPack would hand that over unchecked."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(data, torch.Tensor):
        return
    if data.is_conj() or data.is_neg():
        lazily, remedy = ("conjugated", "conj") if data.is_conj() else ("negated", "neg")
        raise ValueError(f"the tensor is lazily {lazily}. Pass tensor.resolve_{remedy}().")
    if data.layout != torch.strided or data.is_nested or data.numel() == 0:
        return
    steps = zip(data.shape, data.stride(), strict=True)
    last = data.storage_offset() + sum((length - 1) * stride for length, stride in steps)
    needed, held = (last + 1) * data.element_size(), data.untyped_storage().nbytes()
    if held < needed:
        raise ValueError(
            f"the tensor's storage has been freed or shrunk: it has {held} bytes, but the tensor "
            f"needs {needed}. Resize the storage first."
        )


def as_numpy(data: Any) -> NDArray[Any]:
    check_holds_its_values(data)
    try:
        return np.from_dlpack(data) if hasattr(data, "__dlpack__") else np.asarray(memoryview(data))
    except (TypeError, BufferError, RuntimeError) as error:
        raise TypeError(
            f"NumPy cannot hold the result for this {type(data).__name__} ({error}). "
            "Pass an array, and `out` if NumPy lacks its type."
        ) from error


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
