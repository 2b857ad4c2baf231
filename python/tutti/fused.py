"""Computation fused with a collective, on PyTorch tensors and a process group that uses Tutti.

Finished tiles travel while later ones are computed. The calls block, and record no gradients.
Ranks' shares lie along the first dimension. `tiles` and `tile_rows` are automatic at 0, and must be
equal on all ranks.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, overload

import torch.distributed as dist
from torch import Tensor

from tutti import _shim

__all__ = [
    "all_gather_consume",
    "all_gather_matmul",
    "matmul_all_reduce",
    "matmul_reduce_scatter",
    "produce_all_reduce",
    "produce_reduce_scatter",
]

Group = dist.ProcessGroup | None
# Gets the rows' place along the first dimension, and their tile.
TileFunction = Callable[[slice, Tensor], object]

_ALL_REDUCE, _ALL_GATHER, _REDUCE_SCATTER = 0, 3, 5  # as tutti_call_kind has them

_SUM = dist.ReduceOp.SUM


def _call(name: str, group: Group, *arguments: object) -> Any:
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise ValueError("there is no process group, or this rank is not a member of it.")
    return _shim.call_on(group, name, *arguments)


def matmul_all_reduce(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    transposed: bool = False,
    group: Group = None,
    out: Tensor | None = None,
    tiles: int = 0,
) -> Tensor:
    """The sum over the ranks of `input @ weight`, plus the bias of the group's rank 0.

    With `transposed`, the weight is [n, k], as `torch.nn.Linear` keeps it.
    """
    result: Tensor = _call(
        "fused_matmul", group, _ALL_REDUCE, input, weight, bias, transposed, out, tiles, False
    )[0]
    return result


def matmul_reduce_scatter(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    transposed: bool = False,
    group: Group = None,
    out: Tensor | None = None,
    tiles: int = 0,
) -> Tensor:
    """This rank's share of what `matmul_all_reduce` gives."""
    result: Tensor = _call(
        "fused_matmul", group, _REDUCE_SCATTER, input, weight, bias, transposed, out, tiles, False
    )[0]
    return result


@overload
def all_gather_matmul(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    *,
    transposed: bool = ...,
    group: Group = ...,
    out: Tensor | None = ...,
    tiles: int = ...,
    return_gathered: Literal[False] = ...,
) -> Tensor: ...
@overload
def all_gather_matmul(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = ...,
    *,
    transposed: bool = ...,
    group: Group = ...,
    out: Tensor | None = ...,
    tiles: int = ...,
    return_gathered: Literal[True],
) -> tuple[Tensor, Tensor]: ...
def all_gather_matmul(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    transposed: bool = False,
    group: Group = None,
    out: Tensor | None = None,
    tiles: int = 0,
    return_gathered: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """All ranks' inputs, concatenated, times this rank's weight, plus its bias.

    With `return_gathered`, the concatenated inputs follow the result.
    """
    arguments = (input, weight, bias, transposed, out, tiles, return_gathered)
    both: tuple[Tensor, Tensor] = _call("fused_matmul", group, _ALL_GATHER, *arguments)
    return both if return_gathered else both[0]


def produce_all_reduce(
    produce: TileFunction,
    out: Tensor,
    op: dist.ReduceOp.RedOpType = _SUM,
    *,
    group: Group = None,
    tile_rows: int = 0,
) -> None:
    """Reduces into `out` an input of the same shape, whose tiles `produce(rows, tile)` fills."""
    _call("fused_tiles", group, _ALL_REDUCE, out, produce, op, tile_rows)


def produce_reduce_scatter(
    produce: TileFunction,
    out: Tensor,
    op: dist.ReduceOp.RedOpType = _SUM,
    *,
    group: Group = None,
    tile_rows: int = 0,
) -> None:
    """Like `produce_all_reduce`, but the input has `len(out)` rows for each rank."""
    _call("fused_tiles", group, _REDUCE_SCATTER, out, produce, op, tile_rows)


def all_gather_consume(
    input: Tensor, consume: TileFunction, *, group: Group = None, tile_rows: int = 0
) -> None:
    """Shows `consume(rows, tile)` each row of the ranks' concatenated inputs, to read only."""
    _call("fused_tiles", group, _ALL_GATHER, input, consume, _SUM, tile_rows)
