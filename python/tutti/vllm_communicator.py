"""vLLM's communicator for CPUs, with all of its traffic on the process groups."""

from __future__ import annotations

import torch
import torch.distributed as dist
from vllm.distributed.device_communicators.cpu_communicator import CpuCommunicator


class TuttiCommunicator(CpuCommunicator):  # type: ignore[misc]
    def _all_group_ranks_share_shm_group_name(self) -> bool:
        """vLLM takes its own path through shared memory only if this is true."""
        return False

    def all_gatherv(
        self,
        input_: torch.Tensor | list[torch.Tensor],
        dim: int = 0,
        sizes: list[int] | None = None,
    ) -> torch.Tensor | list[torch.Tensor]:
        if isinstance(input_, torch.Tensor):
            return self._gather(input_, dim, sizes)
        return [self._gather(part, dim, sizes) for part in input_]

    def reduce_scatterv(
        self, input_: torch.Tensor, dim: int = -1, sizes: list[int] | None = None
    ) -> torch.Tensor:
        if sizes is None:
            sizes = [input_.shape[dim] // self.world_size] * self.world_size
        parts = input_.split_with_sizes(sizes, dim)
        mine = input_.new_empty(parts[self.rank_in_group].shape)
        dist.reduce_scatter(mine, list(parts), group=self.device_group)
        return mine

    def _gather(self, part: torch.Tensor, dim: int, sizes: list[int] | None) -> torch.Tensor:
        if sizes is None:
            sizes = [part.shape[dim]] * self.world_size
        shape = list(part.shape)
        shape[dim] = sum(sizes)
        whole = part.new_empty(shape)
        dist.all_gather(list(whole.split_with_sizes(sizes, dim)), part, group=self.device_group)
        return whole
