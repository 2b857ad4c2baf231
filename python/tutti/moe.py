"""Dispatch and combine for mixtures of experts, on PyTorch's CPU tensors. See docs/moe.md.

    routing = moe.Routing(choices, experts=64)
    rows = routing.dispatch(tokens)
    tokens = routing.combine(run_experts(rows, routing.expert_counts), weights)

Importing this module also gives Transformers `ep_implementation="tutti"`.
"""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from types import ModuleType
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch import Tensor

from _tutti_plugin.imports import after_import
from tutti import _shim
from tutti._moe_calls import Calls, Pending

__all__ = ["Pending", "Routing"]

_CPU = torch.device("cpu")


class Routing:
    """Where each token of one batch goes. All ranks make it together, and may use it many times.

    `choices` has a row of top-k expert indices for each of this rank's tokens, with -1 for none.
    `experts` counts those of all ranks, which share them evenly unless `experts_per_rank` is given.
    Each expert's rows are filled up with zeros to a multiple of `alignment`. If a rank would get
    more rows than its `capacity`, all raise a ValueError.

    The attributes describe what this rank receives. Each that is a tensor is a new copy, in int64.
    """

    __slots__ = ("_calls", "_native")

    def __init__(
        self,
        choices: Tensor,
        experts: int,
        *,
        group: dist.ProcessGroup | None = None,
        experts_per_rank: Sequence[int] | None = None,
        layout: Literal["expert_major", "flat"] = "expert_major",
        alignment: int = 1,
        capacity: int | None = None,
    ) -> None:
        group = dist.group.WORLD if group is None else group
        if not isinstance(group, dist.ProcessGroup):
            raise ValueError("there is no process group, or this rank is not a member of it.")
        if (backend := _shim.backend_of(group, _CPU)) is None:
            raise ValueError(
                'a routing needs a group whose CPU backend is "tutti". Name that in '
                "init_process_group, or set TUTTI_REPLACE_GLOO=1."
            )
        self._native = _shim.load().route(
            backend, choices, experts, experts_per_rank, layout, alignment, capacity
        )
        self._calls = Calls(self._native)

    def dispatch(
        self, tokens: Tensor, *, format: torch.dtype | None = None, out: Tensor | None = None
    ) -> Tensor:
        """Sends a row for each token to its experts, and returns this rank's `rows` rows.

        With a `format`, which is int8, float8_e4m3fn or float8_e5m2, they travel quantised. `out`
        may have rows to spare, and the result is then its first part.
        """
        return self._calls.run(False, tokens, None, format, out)

    def combine(
        self,
        rows: Tensor,
        weights: Tensor | None = None,
        *,
        format: torch.dtype | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        """Returns the sum of each token's rows. `weights` has the shape of the choices."""
        return self._calls.run(True, rows, weights, format, out)

    def dispatch_start(
        self, tokens: Tensor, *, format: torch.dtype | None = None, out: Tensor | None = None
    ) -> Pending:
        """Starts a `dispatch`. Leave its tensors alone until it has been finished."""
        return self._calls.start(False, tokens, None, format, out)

    def combine_start(
        self,
        rows: Tensor,
        weights: Tensor | None = None,
        *,
        format: torch.dtype | None = None,
        out: Tensor | None = None,
    ) -> Pending:
        """Starts a `combine`. Leave its tensors alone until it has been finished."""
        return self._calls.start(True, rows, weights, format, out)

    @property
    def rows(self) -> int:
        """How many arrive, padding included."""
        return int(self._native.rows)

    @property
    def local_experts(self) -> range:
        """The indices of this rank's experts."""
        return range(*self._native.local_experts)

    @property
    def expert_counts(self) -> Tensor:
        """By local expert, how often it was chosen."""
        return self._table("expert_counts")

    @property
    def rank_counts(self) -> Tensor:
        """By rank, the rows that come from there."""
        return self._table("rank_counts")

    @property
    def expert_offsets(self) -> Tensor:
        """Expert-major only: by local expert, its first row."""
        return self._table("expert_offsets")

    @property
    def row_choices(self) -> Tensor:
        """Expert-major only: by row, which of its token's choices it is, or -1 for padding."""
        return self._table("row_choices")

    @property
    def row_experts(self) -> Tensor:
        """Flat only: by row, its token's choices as local experts counted from 0, or -1."""
        return self._table("row_experts")

    def _table(self, name: str) -> Tensor:
        table: Tensor | None = self._native.table(name)
        if table is None:
            raise AttributeError(f"only a routing of the other layout has {name}.")
        return table


def __getattr__(name: str) -> Any:
    if name != "TokenSwitch":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Earlier forms of that private class have other methods, and give the weights no gradient.
    if torch.__version__ < "2.16":
        raise AttributeError(f"TokenSwitch needs PyTorch 2.16, but this is {torch.__version__}.")
    return importlib.import_module("tutti._moe_switch").TokenSwitch


def _register(expert_parallel: ModuleType) -> None:
    if registry := getattr(expert_parallel, "EPImplementationInterface", None):
        registry.register("tutti", importlib.import_module("tutti._moe_transformers").TuttiEP)


after_import("transformers.distributed.expert_parallel", _register)
