"""Process groups that torch.distributed does not keep."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch._C._distributed_c10d import ProcessGroup, Store


def process_group(
    store: Store, rank: int, size: int, timeout: timedelta | None = None
) -> ProcessGroup:
    """A group of the `size` ranks that call with this store. It needs no default group.

    Call its methods, such as `allreduce`, and `shutdown()` at the end.
    """
    import torch

    from tutti import _backend

    backend = _backend.create(store, rank, size, timeout)
    kind = torch.distributed.ProcessGroup.BackendType.GLOO
    group: Any = torch.distributed.ProcessGroup(store, rank, size)
    group._set_default_backend(kind)
    for device in ["cpu", "cuda"] if torch.cuda.device_count() > 0 else ["cpu"]:
        group._register_backend(torch.device(device), kind, backend)
    made: ProcessGroup = group
    return made
