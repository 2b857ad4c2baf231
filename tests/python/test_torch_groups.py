"""How groups form: on whose store, and with which members."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import Job
from tensors import me

from tutti._introduction import Introduction


def join_with_gloo(rank, size, folder, timeout):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
    return ()


def sum_of_own_list(lists):
    """Each rank makes the group of its own list. Returns the sum there, or else the error."""
    try:
        group = dist.new_group(lists[me()], backend="tutti")
    except dist.DistBackendError as error:
        return str(error)
    dist.all_reduce(x := torch.tensor(10 ** me()), group=group)
    return x.item()


@pytest.mark.parametrize("world", [{}, {"join": join_with_gloo}], ids=["tutti", "gloo"])
def test_teams_that_share_a_name_stay_apart(world):
    with Job(4, **world) as job:
        lists = [[0, 3], [1, 2], [1, 2], [0, 3]]
        assert job.run(sum_of_own_list, lists) == [1001, 110, 110, 1001]


@pytest.mark.parametrize("world", [{}, {"join": join_with_gloo}], ids=["tutti", "gloo"])
def test_members_that_list_different_ranks_all_fail(world):
    with Job(3, **world) as job:
        errors = job.run(sum_of_own_list, [[0, 1], [0, 1, 2], [2]], ranks=[0, 1])
    for error in errors:
        assert "disagree on the group's members" in error
        assert "0 lists [0, 1]," in error or "0 lists [0, 1]." in error
        assert "1 lists [0, 1, 2]" in error


def test_the_first_members_of_two_lists_hear_of_each_other_without_a_world_of_ours():
    with Job(3, join=join_with_gloo) as job:
        errors = job.run(sum_of_own_list, [[0, 1], [1, 2], [0]], ranks=[0, 1])
    assert all("disagree on the group's members" in error for error in errors)


def test_a_rank_hears_of_a_group_that_has_formed_without_it():
    with Job(3) as job:
        *sums, error = job.run(sum_of_own_list, [[0, 1], [0, 1], [0, 1, 2]])
    assert sums == [11, 11] and "rank 2 lists [0, 1, 2], but rank 0 lists [0, 1]" in error


def test_a_member_that_agrees_with_the_first_hears_of_one_that_does_not():
    with Job(4) as job:
        errors = job.run(sum_of_own_list, [[0, 1, 2], [0, 1, 2], [2, 3], [2, 3]], ranks=[0, 1])
    assert all("rank 2 lists [2, 3]" in error for error in errors)


def lose_a_member():
    group = dist.new_group([0, 2])
    if me() == 2:
        dist.barrier(group)
        dist.destroy_process_group(group)
    if me() != 0:
        return os.getpid()
    dist.barrier(group)
    with pytest.raises(dist.DistBackendError) as caught:
        dist.barrier(group)
    return str(caught.value)


def test_an_error_in_a_subgroup_names_the_global_rank_with_its_host_and_process():
    with Job(3) as job:
        error, _, process = job.run(lose_a_member)
    assert f"Rank 1 is global rank 2 (host {socket.gethostname()}, pid {process})" in error


class BareStore(dist.Store):
    """It has only the methods that Gloo needs."""

    def __init__(self, path):
        super().__init__()
        self.inner = dist.FileStore(path, -1)

    def set(self, key, value):
        self.inner.set(key, value)

    def get(self, key):
        return self.inner.get(key)

    def add(self, key, amount):
        return self.inner.add(key, amount)

    def wait(self, keys, *timeout):
        self.inner.wait(keys, *timeout)


def test_the_store_never_holds_the_id(tmp_path):
    def introduce(rank):
        store = dist.FileStore(str(tmp_path / "store"), -1)
        introduction = Introduction(store, [0, 1, 2], rank, 60, "")
        return introduction.meet().id

    with ThreadPoolExecutor(3) as threads:
        (meeting,) = set(threads.map(introduce, range(3)))
    stored, secret = (tmp_path / "store").read_bytes(), meeting[24:40]
    assert b"hosts" in stored and secret not in stored and secret.hex().encode() not in stored


def join_on_a_bare_store(rank, size, folder, timeout):
    store = BareStore(f"{folder}/store")
    dist.init_process_group("tutti", None, timedelta(seconds=timeout), size, rank, store)
    return (store,)


def sum_in_world_and_subgroup(_store):
    return [sum_of_own_list([members] * 3) for members in (None, [0, 1, 2])]


def test_a_store_may_be_written_in_python():
    with Job(3, join_on_a_bare_store) as job:
        assert job.run(sum_in_world_and_subgroup) == [[111, 111]] * 3
