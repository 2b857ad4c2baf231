"""PyTorch's `TokenSwitch`, which brings its own autograd."""

from __future__ import annotations

from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import _token_switch as base

from tutti.moe import Routing


class TokenSwitch(base.TokenSwitch):
    """A routing that brings a rank more than `max_recv_tokens_per_rank` rows fails on all."""

    def __init__(
        self,
        process_group: dist.ProcessGroup | None,
        num_experts: int,
        max_recv_tokens_per_rank: int,
    ) -> None:
        self._group, self._experts = process_group, num_experts
        self._capacity = max_recv_tokens_per_rank

    @property
    def max_recv_tokens_per_rank(self) -> int:
        return self._capacity

    def create_routing(
        self, topk_idx: Tensor, per_expert_token_counts: Tensor | None = None, *, layout: Any
    ) -> base.Routing:
        routing = Routing(
            topk_idx, self._experts, group=self._group, layout=layout, capacity=self._capacity
        )
        if per_expert_token_counts is not None:
            per_expert_token_counts.copy_(routing.expert_counts)
        return base.Routing(routing, topk_idx, layout)

    def _alloc_dispatch_outputs(
        self,
        routing: base.Routing,
        tokens: Tensor,
        topk_weights: Tensor,
        max_recv_tokens: int,
        H: int,
        K: int,
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        rows = tokens.new_zeros(max_recv_tokens, H)
        if routing.layout != "flat":
            return rows, topk_weights.new_empty(max_recv_tokens), None
        experts = tokens.new_empty(max_recv_tokens, K, dtype=torch.int64)
        return rows, topk_weights.new_empty(max_recv_tokens, K), experts

    @torch.no_grad()
    def _dispatch(
        self,
        routing: base.Routing,
        tokens: Tensor,
        topk_weights: Tensor,
        out_tokens: Tensor,
        out_topk_weights: Tensor | None,
        out_topk_idx: Tensor | None,
    ) -> None:
        ours = cast(Routing, routing.handle)
        ours.dispatch(tokens, out=out_tokens)
        weights = ours.dispatch(topk_weights.float()).where(_wanted(routing), 0)
        if out_topk_weights is not None:
            is_flat = routing.layout == "flat"
            out_topk_weights.zero_()[: ours.rows] = weights if is_flat else weights.sum(1)
        if out_topk_idx is not None and routing.layout == "flat":
            out_topk_idx.fill_(-1)[: ours.rows] = ours.row_experts

    @torch.no_grad()
    def _combine(self, routing: base.Routing, expert_tokens: Tensor, out_tokens: Tensor) -> None:
        ours = cast(Routing, routing.handle)
        ours.combine(expert_tokens[: ours.rows], out=out_tokens)

    @torch.no_grad()
    def _combine_backward(
        self, routing: base.Routing, grad_tokens: Tensor, out_expert_grads: Tensor
    ) -> None:
        cast(Routing, routing.handle).dispatch(grad_tokens, out=out_expert_grads)

    @torch.no_grad()
    def _dispatch_backward(
        self,
        routing: base.Routing,
        grad_recv_tokens: Tensor,
        grad_recv_topk_weights: Tensor,
        out_token_grads: Tensor,
        out_topk_weight_grads: Tensor,
    ) -> None:
        self._combine(routing, grad_recv_tokens, out_token_grads)
        ours = cast(Routing, routing.handle)
        of_weights = grad_recv_topk_weights[: ours.rows].float()
        if routing.layout != "flat":
            of_weights = of_weights.unsqueeze(1)
        out_topk_weight_grads.copy_(ours.combine(of_weights.where(_wanted(routing), 0)))


def _wanted(routing: base.Routing) -> Tensor:
    """By row that this rank receives, which of its token's choices it stands for."""
    ours = cast(Routing, routing.handle)
    if routing.layout == "flat":
        return ours.row_experts >= 0
    return ours.row_choices.unsqueeze(1) == torch.arange(routing.topk_idx.size(1), device="cpu")
