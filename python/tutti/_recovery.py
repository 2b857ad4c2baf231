"""Going on without some ranks, in PyTorch.

Nothing here talks to PyTorch's store, since a TCPStore ends with the process of rank 0.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from tutti import _shim
from tutti._communicator import seconds_or_default

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

# For shrink_group's flags, beside torch.distributed.SHRINK_ABORT, which is 1.
SHRINK_WITHOUT_MAJORITY = 2

# The backend that recover() has made, on its way through init_process_group.
_recovered: ContextVar[object] = ContextVar("recovered", default=None)


def _c10d() -> Any:
    from torch.distributed import distributed_c10d

    return distributed_c10d


def _backend(group: ProcessGroup | None, caller: str) -> Any:
    group = _c10d().group.WORLD if group is None else group
    if not isinstance(group, _c10d().ProcessGroup):
        raise ValueError("there is no process group, or this rank is not a member of it.")
    if (backend := _shim.backend_of(group)) is None:
        raise ValueError(f'{caller} needs a group whose backend is "tutti".')
    return backend


def culprit(group: ProcessGroup | None = None) -> int | None:
    """The rank of the group that its failure blames. None if it has not failed, or blames none."""
    rank: int | None = _backend(group, "culprit").culprit()
    return rank


def recover(
    exclude: Iterable[int] = (), *, without_majority: bool = False, timeout: float | None = None
) -> list[int]:
    """Replace the default process group by one of the ranks that are left. Returns the lost ranks.

    Every rank that is left calls, and all get the same list. Ranks that have ended are left out, as
    are those in `exclude`, which need not call, and any that have not called after `timeout`
    seconds. The rest keep their order and count from 0 again. All other groups are aborted.

    `without_majority` goes on even if most ranks are out of reach, and may be going on too.
    """
    c10d, old = _c10d(), _backend(None, "recover")
    world, store, names = c10d.group.WORLD, c10d._get_default_store(), c10d.get_backend()
    exclude, seconds = list(exclude), seconds_or_default(timeout)
    others = set(range(old.size())) - {old.rank()}
    if not others.issuperset(exclude):
        raise ValueError(f"exclude is {exclude}, but may hold only other ranks of the group.")

    c10d._abort_process_group()  # fetches the other ranks out of their calls, in whichever group
    new = old.survivors(exclude, True, without_majority, seconds)
    passing = _recovered.set(new)
    try:
        c10d.init_process_group(
            names,
            store=c10d.PrefixStore("recovered", store),  # other backends must not find old keys
            rank=new.rank(),
            world_size=new.size(),
            device_id=world.bound_device_id,
        )
    finally:
        _recovered.reset(passing)
    return sorted(others.difference(new.former_ranks))


def without_store(ranks: list[int], timeout: float) -> object:
    """The backend of a new group of these ranks, if the default group has been shrunk, or is."""
    if recovered := _recovered.get():
        return recovered
    world = _c10d().group.WORLD
    parent = _shim.backend_of(world) if ranks and world is not None else None
    return parent.subgroup(ranks, timeout) if parent and parent.former_ranks else None


@functools.cache
def _stop_second_exclusion() -> None:
    """PyTorch strikes the excluded ranks of the group from a list of global ranks.

    In a subgroup that hits the wrong ones, after which `src` and `dst` mean other ranks than they
    should. Tutti's records list just the survivors already, so nothing need be struck.
    """
    c10d = _c10d()
    finalize = c10d._finalize_shrunk_group

    def finalize_survivors(info: object, excluded: set[int], backend: object, *rest: object) -> Any:
        is_ours = isinstance(backend, _shim.load().ProcessGroupTutti)
        return finalize(info, set() if is_ours else excluded, backend, *rest)

    c10d._finalize_shrunk_group = finalize_survivors


def prepare_shrunk_group(old: object, survivors: list[int]) -> None:
    """Mends the records from which torch.distributed.shrink_group is about to make its group."""
    c10d = _c10d()
    _stop_second_exclusion()

    # It opens a second connection to the store, and would try for the whole timeout.
    class SharedConnection(c10d.PrefixStore):  # type: ignore[name-defined,misc]
        def clone(self) -> SharedConnection:
            return self

    records = c10d._world
    for group, (names, store) in list(records.pg_map.items()):
        if _shim.backend_of(group) is not old:
            continue
        records.pg_map[group] = names, SharedConnection("shrunk", store)
        # It takes the caller's list for the truth, but more ranks may have died since.
        in_world = [c10d.get_global_rank(group, rank) for rank in survivors]
        records.pg_group_ranks[group] = dict(zip(in_world, survivors, strict=True))
