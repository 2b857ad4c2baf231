"""A process group for torchft's manager."""

from __future__ import annotations

from torch._C._distributed_c10d import ProcessGroup, Store
from torchft.process_group import ProcessGroupWrapper

from tutti._groups import process_group


class ProcessGroupTutti(ProcessGroupWrapper):  # type: ignore[misc]
    """Use it in place of `torchft.ProcessGroupGloo`. Each quorum gets a new communicator."""

    def _create_pg(self, store: Store, rank: int, world_size: int) -> ProcessGroup:
        return process_group(store, rank, world_size, self._timeout)

    def getBackendName(self) -> str:
        return "torchft-tutti"
