"""Creates the backend of a process group."""

from __future__ import annotations

import math
import os
import signal

import torch.distributed as dist
from torch._C._distributed_c10d import _DistributedBackendOptions

from tutti import _recovery, _shim
from tutti._introduction import Introduction

# The word under which the latest default group of Tutti's met.
_world_word = ""


def _timeout(options: _DistributedBackendOptions) -> float:
    """The group's timeout in seconds. TUTTI_TIMEOUT takes the place of PyTorch's default."""
    seconds = options.timeout.total_seconds()
    if options.timeout == dist.default_pg_timeout and (text := os.environ.get("TUTTI_TIMEOUT")):
        try:
            seconds = float(text)
        except ValueError:
            raise ValueError(f'TUTTI_TIMEOUT is "{text}". Set it to a number of seconds.') from None
    return seconds if seconds > 0 else math.inf


def create(options: _DistributedBackendOptions) -> object:
    global _world_word
    shim = _shim.load()
    rank, size, timeout = options.group_rank, options.group_size, _timeout(options)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        shim.watch_ctrl_c()
    if backend := _recovery.without_store(options.global_ranks_in_group, timeout):
        return backend
    members, world = options.global_ranks_in_group, dist.group.WORLD
    shares_world = members and world is not None and _shim.backend_of(world) is not None
    introduction = Introduction(
        options.store, members or [*range(size)], rank, timeout, _world_word if shares_world else ""
    )
    word, meeting, hosts = introduction.lead() if rank == 0 else introduction.follow()
    if not members:
        _world_word = word
    local_size, name = hosts.count(hosts[rank]), f"group {options.group_id}"
    return shim.join(meeting, rank, size, local_size, members, name, timeout)
