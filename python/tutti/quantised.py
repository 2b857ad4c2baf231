"""Collectives for PyTorch that send one byte for each value. docs/quantised.md has the error bound.

from tutti import quantised

quantised.all_reduce(activations)
model.register_comm_hook(quantised.HookState(), quantised.ddp_hook)
"""

# No `from __future__ import annotations`: DDP compares the hook's annotations with its own types.
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import GradBucket

from tutti import _shim

__all__ = [
    "HookState",
    "Quantiser",
    "all_gather_into_tensor",
    "all_reduce",
    "ddp_hook",
    "dequantised_all_reduce",
    "reduce_scatter_tensor",
]

# As tutti_dtype numbers them.
_FORMATS = {torch.int8: 0, torch.float8_e4m3fn: 13, torch.float8_e5m2: 14}
_MOST_BLOCK = 4096

_Op = dist.ReduceOp | dist.ReduceOp.RedOpType


@dataclass(frozen=True)
class Quantiser:
    """How to quantise; it must be the same on every rank.

    `block` values share a scale. A call whose longer tensor has fewer than `least_bytes` is not
    quantised. None takes the library's default. With `delayed` scales or `error_feedback` the
    quantiser remembers its last call, so give each tensor its own. A copy remembers nothing.
    """

    format: torch.dtype = torch.int8
    block: int | None = None
    delayed: bool = False
    error_feedback: bool = False
    least_bytes: int | None = None

    def __post_init__(self) -> None:
        if self.format not in _FORMATS:
            raise ValueError(f"the format is {self.format!r}, but must be one of {list(_FORMATS)}")
        if self.block is not None and not 1 <= self.block <= _MOST_BLOCK:
            raise ValueError(f"the block is {self.block}, but must be from 1 to {_MOST_BLOCK}")
        if self.least_bytes is not None and self.least_bytes < 0:
            raise ValueError(f"least_bytes is {self.least_bytes}, but must not be negative")

    @cached_property
    def _native(self) -> object:
        least = 0 if self.least_bytes is None else max(self.least_bytes, 1)
        return _shim.load().Quantiser(
            _FORMATS[self.format], self.block or 0, self.delayed, self.error_feedback, least
        )

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self.format, self.block, self.delayed, self.error_feedback, self.least_bytes
        return Quantiser, settings


def _call(name: str, group: dist.ProcessGroup | None, *arguments: object) -> dist.Work | None:
    group = dist.group.WORLD if group is None else group
    if group is None:
        raise ValueError("there is no process group. Call init_process_group first.")
    if not isinstance(group, dist.ProcessGroup):
        return None  # as in torch.distributed, on a rank outside the group
    work: dist.Work | None = _shim.call_on(group, name, *arguments)
    return work


_DEFAULT = Quantiser()


def all_reduce(
    tensor: Tensor,
    op: _Op = dist.ReduceOp.SUM,
    group: dist.ProcessGroup | None = None,
    async_op: bool = False,
    *,
    quantiser: Quantiser = _DEFAULT,
) -> dist.Work | None:
    """Like `torch.distributed.all_reduce`, for SUM and AVG. All ranks get the same bits."""
    return _call("quantised_all_reduce", group, tensor, op, quantiser._native, async_op)


def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: _Op = dist.ReduceOp.SUM,
    group: dist.ProcessGroup | None = None,
    async_op: bool = False,
    *,
    quantiser: Quantiser = _DEFAULT,
) -> dist.Work | None:
    """Like `torch.distributed.reduce_scatter_tensor`, for SUM and AVG."""
    return _call("quantised_reduce_scatter", group, output, input, op, quantiser._native, async_op)


def all_gather_into_tensor(
    output: Tensor,
    input: Tensor,
    group: dist.ProcessGroup | None = None,
    async_op: bool = False,
    *,
    quantiser: Quantiser = _DEFAULT,
) -> dist.Work | None:
    """Like `torch.distributed.all_gather_into_tensor`. A rank's own part is rounded too."""
    return _call("quantised_all_gather", group, output, input, quantiser._native, async_op)


def dequantised_all_reduce(
    output: Tensor,
    input: Tensor,
    scale: Tensor,
    offset: Tensor | None = None,
    group: dist.ProcessGroup | None = None,
    async_op: bool = False,
) -> dist.Work | None:
    """Sums `(input + offset) * scale` over the ranks, in float32. `input` is int8.

    `scale` and `offset` have one type, and one value or one for each index of the last dimension.
    """
    return _call("dequantised_all_reduce", group, output, input, scale, offset, async_op)


class HookState:
    """The state of `ddp_hook`. Each bucket gets its own copy of `quantiser`.

    The default is int8 with error feedback, which keeps 4 bytes for each gradient value.
    """

    def __init__(
        self, group: dist.ProcessGroup | None = None, quantiser: Quantiser | None = None
    ) -> None:
        self.group = group
        self.quantiser = quantiser or Quantiser(error_feedback=True)
        self._buckets: dict[int, tuple[list[int], Quantiser]] = {}

    def _quantiser_for(self, bucket: GradBucket) -> Quantiser:
        # DDP regroups its buckets after the first step, and errors belong to their parameters.
        members = [parameter.data_ptr() for parameter in bucket.parameters()]
        known = self._buckets.get(bucket.index())
        if known is None or known[0] != members:
            known = self._buckets[bucket.index()] = members, replace(self.quantiser)
        return known[1]


def ddp_hook(state: HookState, bucket: GradBucket) -> torch.futures.Future[Tensor]:
    """For `DistributedDataParallel.register_comm_hook`: averages the gradients, quantised."""
    gradients, average = bucket.buffer(), dist.ReduceOp.AVG
    work: dist.Work | None
    if gradients.is_sparse:
        work = dist.all_reduce(gradients, average, state.group, async_op=True)
    else:
        quantiser = state._quantiser_for(bucket)
        work = all_reduce(gradients, average, state.group, async_op=True, quantiser=quantiser)
    if work is None:
        raise ValueError("this rank is not in the group of the hook's state")
    future: torch.futures.Future[Tensor] = work.get_future().then(lambda done: done.value()[0])
    return future
