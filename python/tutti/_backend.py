"""Creates the backend of a process group."""

from __future__ import annotations

import math
import os
import secrets
import signal
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

from _tutti_plugin import wants_flight_recorder
from tutti import _recovery, _shim, _training
from tutti._introduction import Introduction, Outcome

# The word under which the latest default group of Tutti's met.
_world_word = ""


def _seconds(timeout: timedelta | None) -> float:
    """TUTTI_TIMEOUT takes the place of PyTorch's default."""
    timeout = dist.default_pg_timeout if timeout is None else timeout
    seconds = timeout.total_seconds()
    if timeout == dist.default_pg_timeout and (text := os.environ.get("TUTTI_TIMEOUT")):
        try:
            seconds = float(text)
        except ValueError:
            raise ValueError(f'TUTTI_TIMEOUT is "{text}". Set it to a number of seconds.') from None
    return seconds if seconds > 0 else math.inf


def _join(met: Outcome, rank: int, global_ranks: list[int], name: str, timeout: float) -> object:
    local_size = met.hosts.count(met.hosts[rank])
    return _shim.load().join(met.id, rank, len(met.hosts), local_size, global_ranks, name, timeout)


def meet_again(store: Store, uuid: int, handles: list[str], mine: str, timeout: float) -> object:
    """The shim calls this for the communicator of a reconfiguration."""
    rank, name = handles.index(mine), f"configuration {uuid}"
    met = Introduction(PrefixStore(name, store), handles, rank, timeout, "").meet()
    return _join(met, rank, [], name, timeout)


def create(
    store: Store,
    rank: int,
    size: int,
    timeout: timedelta | None,
    *,
    members: list[int] | None = None,
    name: str = "",
    reconfigurable: bool = False,
    like_gloo: bool = False,
) -> Any:
    """`members` are global ranks: none for the default group, and None for one outside that job."""
    global _world_word
    if not 0 <= rank < size:
        raise ValueError(f"there is no rank {rank} of {size}. Ranks count from 0.")
    shim, seconds = _shim.load(), _seconds(timeout)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        shim.watch_ctrl_c()
    _training.share_buffers()
    habits = like_gloo, wants_flight_recorder()
    if members == []:
        _world_word = ""
    if reconfigurable:
        backend = shim.make_backend(None, rank, size, seconds, *habits)
        # A set of handles is sorted, which then keeps the ranks' first order.
        backend.allow_reconfiguration(store, f"{rank:04}-{secrets.token_hex(8)}")
        return backend
    if members is not None and (backend := _recovery.without_store(members, seconds)):
        return backend
    world = dist.group.WORLD
    shares_world = members and world is not None and _shim.backend_of(world) is not None
    met = Introduction(
        store, members or [*range(size)], rank, seconds, _world_word if shares_world else ""
    ).meet()
    if members == []:
        _world_word = met.word
    joined = _join(met, rank, members or [], name and f"group {name}", seconds)
    return shim.make_backend(joined, rank, size, seconds, *habits)
