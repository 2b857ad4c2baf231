"""Transformers' `ep_implementation="tutti"`."""

from __future__ import annotations

from typing import cast

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate, Shard
from transformers.distributed.expert_parallel import EPImplementation

from tutti.moe import Routing


class TuttiEP(EPImplementation):
    def __call__(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        batch = hidden_states, top_k_index, top_k_weights
        if self.tp_mesh.size() == 1:
            return self._through_experts(*batch)
        # The ranks of a tensor-parallel group hold the same batch, so each routes a share of it.
        share = self._through_experts(*map(self._share_of, batch))
        shape = torch.Size((len(hidden_states), share.size(1)))
        whole = DTensor.from_local(
            share, self.tp_mesh, [Shard(0)], shape=shape, stride=(share.size(1), 1)
        )
        return whole.full_tensor()

    def _share_of(self, tensor: Tensor) -> Tensor:
        whole = DTensor.from_local(tensor, self.tp_mesh, [Replicate()])
        return whole.redistribute(placements=[Shard(0)]).to_local()

    def _through_experts(self, tokens: Tensor, choices: Tensor, weights: Tensor) -> Tensor:
        experts = cast(int, self.num_local_experts) * self.ep_mesh.size()
        routing = Routing(choices, experts, group=self.ep_mesh.get_group())
        rows, counts = routing.dispatch(tokens), routing.expert_counts
        if routing.rows == 0:
            # The experts run all the same, since FSDP waits for their gradients on every rank.
            rows = torch.nn.functional.pad(rows, (0, 0, 0, 1))
            counts[0] = 1
        # Each row is a token with one choice, whose true weight the combine applies.
        row_experts = torch.repeat_interleave(counts).unsqueeze(1)
        results = self.experts_forward(rows, row_experts, rows.new_ones(row_experts.shape))
        return routing.combine(results if routing.rows else results[:0], weights)
