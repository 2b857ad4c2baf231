"""Reconfiguration, and groups that are made from a store."""

import os
import signal
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import Job

import tutti

needs_reconfiguration = pytest.mark.skipif(
    not hasattr(dist, "_reconfigure"), reason="needs PyTorch 2.14"
)


def join_unconnected(rank, size, folder, timeout):
    """Gives this rank's first number, and every rank's handle."""
    store = dist.FileStore(f"{folder}/store")
    name = "tutti"
    if rank % 2 == 1:
        os.environ["TUTTI_REPLACE_GLOO"], name = "1", "gloo"
    seat = {"store": store, "rank": rank, "world_size": size}
    dist.init_process_group(
        name, timeout=timedelta(seconds=timeout), enable_reconfigure=True, **seat
    )
    store.set(f"handle {rank}", dist._get_reconfigure_handle())
    return rank, [store.get(f"handle {other}").decode() for other in range(size)]


def members(me):
    everyone = torch.zeros(dist.get_world_size(), dtype=torch.int64)
    everyone[dist.get_rank()] = me
    dist.all_reduce(everyone)
    return everyone.tolist()


def regroup(me, handles, uuid, *teams, kind=list):
    for number, team in enumerate(teams):
        if me in team:
            dist._reconfigure(uuid + number, kind(handles[rank] for rank in team)).wait()
            assert members(me) == (team if kind is list else sorted(team))


def grow_split_merge_and_shrink(me, handles):
    with pytest.raises(dist.DistBackendError, match="Reconfigure it first"):
        dist.barrier()
    regroup(me, handles, 10, [0, 1])
    regroup(me, handles, 20, [2, 0, 1])
    regroup(me, handles, 30, [1], [2, 0])
    regroup(me, handles, 40, [2, 1, 0], kind=set)
    regroup(me, handles, 50, [0, 2])


def refuse_and_lose_nothing(me, handles):
    regroup(me, handles, 1, [0, 1, 2])
    with pytest.raises(RuntimeError, match="already used"):
        dist._reconfigure(1, handles)
    with pytest.raises(ValueError, match="not among"):
        dist._reconfigure(2, handles[:me])
    with pytest.raises(ValueError, match="twice"):
        dist._reconfigure(2, handles * 2)
    assert members(me) == [0, 1, 2]


def follow_an_abort_a_stuck_call_and_a_failed_attempt(me, handles):
    regroup(me, handles, 1, [0, 1, 2])
    dist.new_group([0, 1, 2])  # all are through the last call
    dist.group.WORLD.abort()
    regroup(me, handles, 2, [0, 1, 2])
    dist.new_group([0, 1, 2])
    if me == 0:
        stuck = dist.all_reduce(torch.ones(1), async_op=True)
        with pytest.raises(dist.DistBackendError, match="timed out"):
            dist._reconfigure(3, handles, timeout=timedelta(seconds=0.1))
        with pytest.raises(dist.DistBackendError, match="reconfigured"):
            stuck.wait()
        dist.distributed_c10d._get_default_store().set("failed", "yes")
    dist.distributed_c10d._get_default_store().get("failed")
    regroup(me, handles, 4, [0, 1, 2])


@needs_reconfiguration
@pytest.mark.parametrize(
    "body",
    [
        grow_split_merge_and_shrink,
        refuse_and_lose_nothing,
        follow_an_abort_a_stuck_call_and_a_failed_attempt,
    ],
)
def test_reconfiguration(body):
    with Job(3, join_unconnected) as job:
        job.run(body)


def lose_rank_zero(me, handles):
    regroup(me, handles, 1, [0, 1, 2])
    if me == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(dist.DistBackendError, match="rank 0"):
        dist.barrier()
    dist.distributed_c10d._get_default_store().set(f"knows {me}", "yes")
    dist.distributed_c10d._get_default_store().get(f"knows {3 - me}")
    regroup(me, handles, 2, [1, 2])


@needs_reconfiguration
def test_reconfiguration_follows_a_death():
    with Job(3, join_unconnected) as job:
        job.run(lose_rank_zero, ranks=[1, 2])


def only_a_store(rank, size, folder, timeout):
    return dist.FileStore(f"{folder}/store"), rank


def make_groups(store, rank):
    with pytest.raises(ValueError, match="no rank 3 of 3"):
        tutti.process_group(store, 3, 3)
    for _ in range(2):  # the second finds the keys of the first
        group = tutti.process_group(store, rank, 3)
        group.allreduce([tensor := torch.tensor([rank])]).wait()
        assert tensor == 3 and (group.rank(), group.size()) == (rank, 3)
        group.shutdown()
    assert not dist.is_initialized()


def test_a_group_can_be_made_from_a_store_alone():
    with Job(3, only_a_store) as job:
        job.run(make_groups)
