"""Going on after a rank is lost. Rank 0's process holds the store, as it does without torchrun."""

import os
import signal
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import LIMIT, Job
from tensors import me, size

import tutti

SIZE = 4


def join(rank, count, folder, timeout):
    port, patience = Path(folder, "port"), timedelta(seconds=timeout)
    if rank == 0:
        store = dist.TCPStore("127.0.0.1", 0, count, True, patience, wait_for_workers=False)
        port.with_suffix(".new").write_text(str(store.port))
        port.with_suffix(".new").rename(port)
    else:
        while not port.exists():
            time.sleep(0.01)
        store = dist.TCPStore("127.0.0.1", int(port.read_text()), count, False, patience)
    dist.init_process_group("tutti", None, patience, count, rank, store)
    return (rank,)


@pytest.fixture
def job():
    with Job(SIZE, join) as ranks:
        ranks.run(expect_members, [*range(SIZE)])
        yield ranks


def end(job, rank):
    job.processes[rank].kill()
    job.processes[rank].join()


def run(job, ranks, function, *arguments):
    """Runs it on these ranks alone."""
    for rank in ranks:
        job.pipes[rank].send((function, arguments))
    return job.results(ranks)


def expect_members(born_as, members, group=None):
    dist.all_gather_object(found := [None] * dist.get_world_size(group), born_as, group)
    assert found == members and members[dist.get_rank(group)] == born_as


def expect_working_world(born_as, members):
    expect_members(born_as, members)
    dist.broadcast(tensor := torch.tensor(born_as), size() - 1)
    assert tensor == members[-1]
    pair = dist.new_group([0, size() - 1])
    if me() in (0, size() - 1):
        expect_members(born_as, [members[0], members[-1]], pair)
    dist.barrier()


def fail(_):
    assert dist.is_initialized()
    with pytest.raises(dist.DistBackendError):
        dist.all_reduce(torch.ones(100_000))
    return tutti.culprit()


def shrink_group(_, lost, flags=dist.distributed_c10d.SHRINK_DEFAULT):
    assert dist.shrink_group(lost, shrink_flags=flags) is dist.group.WORLD
    assert tutti.culprit() is None
    return dist.get_process_group_ranks(dist.group.WORLD)


def recover(_, exclude=(), timeout=None):
    return tutti.recover(exclude, timeout=timeout)


@pytest.mark.parametrize("flags", [0, dist.distributed_c10d.SHRINK_ABORT])
@pytest.mark.parametrize("victim", [0, 2])
def test_shrink_group_goes_on_twice_without_a_killed_rank(job, victim, flags):
    members = [*range(SIZE)]
    for _ in range(2):
        end(job, members.pop(victim))
        assert run(job, members, fail) == [victim] * len(members)
        kept = [rank for rank in range(len(members) + 1) if rank != victim]
        assert run(job, members, shrink_group, [victim], flags) == [kept] * len(members)
        run(job, members, expect_working_world, members)


def test_shrink_group_also_leaves_out_a_dead_rank_that_is_not_listed(job):
    end(job, 0)
    end(job, 2)
    assert run(job, [1, 3], shrink_group, [2]) == [[1, 3]] * 2
    run(job, [1, 3], expect_working_world, [1, 3])


def test_the_exit_of_an_excluded_rank_leaves_the_new_group_alone(job):
    run(job, [1, 2, 3], shrink_group, [0])
    job.pipes[0].send((leave, ()))
    job.processes[0].join(LIMIT)
    assert job.processes[0].exitcode == 0
    run(job, [1, 2, 3], expect_working_world, [1, 2, 3])


def leave(_):
    dist.destroy_process_group()
    os._exit(0)


def shrink_a_subgroup(born_as):
    group = dist.new_group([0, 1, 2])
    if born_as < 2:
        expect_members(born_as, [0, 1], dist.shrink_group([2], group))
    expect_members(born_as, [*range(SIZE)])


def shrink_a_subgroup_of_later_ranks(born_as):
    group = dist.new_group([1, 2, 3])
    if born_as in (1, 3):
        shrunk = dist.shrink_group([1], group)
        assert dist.get_process_group_ranks(shrunk) == [1, 3]
        dist.broadcast(value := torch.tensor(born_as), 3, shrunk)
        assert value == 3


def test_a_shrunk_subgroup_keeps_its_members_global_ranks(job):
    job.run(shrink_a_subgroup_of_later_ranks)


def test_shrinking_a_subgroup_leaves_the_world_alone(job):
    job.run(shrink_a_subgroup)


@pytest.mark.parametrize("victims", [[0], [3], [0, 2]], ids=str)
def test_recover_says_who_was_lost(job, victims):
    members = [rank for rank in range(SIZE) if rank not in victims]
    for victim in victims:
        end(job, victim)
    assert set(run(job, members, fail)) <= set(victims)
    assert run(job, members, recover) == [victims] * len(members)
    run(job, members, expect_working_world, members)


def wait_in_another_group_and_recover(born_as):
    group = dist.new_group()
    if born_as != 1:
        with pytest.raises(dist.DistBackendError, match="rank 1"):
            dist.barrier(group)
    return tutti.recover()


def test_recover_fetches_ranks_out_of_other_groups_and_may_lose_nobody(job):
    assert job.run(wait_in_another_group_and_recover) == [[]] * SIZE
    job.run(expect_working_world, [*range(SIZE)])


def recover_beside_another_backend(_):
    # As PyTorch does for "cpu:tutti,cuda:nccl" with a device_id. No machine has this device.
    dist.group.WORLD._get_backend(torch.device("cpu")).bound_device_id = torch.device("cuda", 99)
    return tutti.recover()


@pytest.mark.skipif(
    not hasattr(torch._C._distributed_c10d.Backend, "bound_device_id"), reason="needs PyTorch 2.16"
)
def test_recover_leaves_alone_a_device_that_another_backend_serves(job):
    assert job.run(recover_beside_another_backend) == [[]] * SIZE


def train_a_step(_):
    torch.manual_seed(0)
    inputs, model = torch.randn(size(), 8, 16), torch.nn.Linear(16, 4)
    expected = torch.autograd.grad(model(inputs).square().mean(), model.weight)[0]
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    parallel(inputs[me()]).square().mean().backward()
    torch.testing.assert_close(model.weight.grad, expected)


def test_ddp_works_on_a_shrunk_group(job):
    end(job, 0)
    run(job, [1, 2, 3], shrink_group, [0])
    run(job, [1, 2, 3], train_a_step)


def come_too_late(_):
    with pytest.raises(ValueError, match="only other ranks"):
        tutti.recover([me()])
    with pytest.raises(dist.DistBackendError, match="rank 1"):
        tutti.recover(timeout=2)


def test_recover_leaves_out_a_stopped_rank_which_learns_of_it(job):
    os.kill(job.processes[1].pid, signal.SIGSTOP)
    assert run(job, [0, 2, 3], recover, [1]) == [[1]] * 3
    os.kill(job.processes[1].pid, signal.SIGCONT)
    run(job, [1], come_too_late)
    run(job, [0, 2, 3], expect_working_world, [0, 2, 3])
