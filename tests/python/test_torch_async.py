"""Work handles, futures, sub-groups and the profiler."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks, rank_0_first
from tensors import Inputs, me, same, size

import tutti


def start_all_reduce(tensor):
    return dist.all_reduce(tensor, async_op=True)


@on_ranks
def test_blocking_calls_start_no_future_thread():
    for _ in range(10):
        dist.all_reduce(torch.ones(100_000))
        start_all_reduce(torch.ones(100_000)).wait()
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    assert "tutti-future\n" not in names


@on_ranks
def test_polling_alone_finishes_a_call():
    x = Inputs(rows=100_000, layout="strided")
    tensor = x.mine()

    def start():
        work = start_all_reduce(tensor)
        assert me() != 0 or not work.is_completed()
        return work

    work = rank_0_first(start)
    while not work.is_completed():
        pass
    same([tensor, *work.result()], [x.reduced()] * 2)


@on_ranks
def test_a_wait_that_runs_out_can_be_repeated():
    x = Inputs()

    def start():
        work = start_all_reduce(x.mine())
        if me() == 0:
            with pytest.raises(RuntimeError, match="timed out"):
                work.wait(timedelta(milliseconds=10))
        return work

    work = rank_0_first(start)
    assert work.wait()
    same(work.result(), [x.reduced()])


@on_ranks
def test_a_callback_may_block_on_collectives():
    x = Inputs(layout="strided")

    def callback(first):
        dist.all_reduce(second := x.mine(1))
        return [*first.value(), second, *start_all_reduce(x.mine(2)).get_future().wait()]

    chained = rank_0_first(lambda: start_all_reduce(x.mine()).get_future().then(callback))
    same(chained.wait(), [x.reduced(part) for part in range(3)])


@on_ranks
def test_a_blocked_callback_holds_up_no_other_future():
    if me() != 0:
        return rank_0_first(lambda: [dist.barrier() for _ in range(2)])
    released = threading.Event()

    def start():
        first, second = (dist.barrier(async_op=True).get_future() for _ in range(2))
        return first.then(lambda _: released.wait(60)), second.then(lambda _: released.set())

    assert rank_0_first(start)[0].wait()


@on_ranks
def test_a_pending_receive_holds_up_no_other_future():
    x, left = Inputs(), (me() - 1) % size()
    late = dist.irecv(x.blank(), left).get_future()
    same(rank_0_first(lambda: start_all_reduce(x.mine()).get_future()).wait(), [x.reduced()])
    dist.isend(x.mine(1), (me() + 1) % size()).get_future().wait()
    same(late.wait(), [x.value(left, 1)])


@on_ranks
def test_many_futures_asked_for_in_reverse():
    x = Inputs()

    def start():
        works = [start_all_reduce(x.mine(part, 1 + 37 * part)) for part in range(100)]
        return [work.get_future() for work in reversed(works)][::-1]

    for part, future in enumerate(rank_0_first(start)):
        same(future.wait(), [x.reduced(part, 1 + 37 * part)])


@on_ranks
def test_dropped_work_finishes_before_the_next_barrier_does():
    x = Inputs(layout="strided")

    def start():
        start_all_reduce(torch.ones(100_000))
        start_all_reduce(tensor := x.mine())
        return tensor

    tensor = rank_0_first(start)
    dist.barrier()
    same(tensor, x.reduced())


@on_ranks
def test_finished_work_lets_go_of_its_tensor():
    tensor = torch.ones(100_000)
    before = tensor._use_count()
    rank_0_first(lambda: start_all_reduce(tensor)).wait()
    assert tensor._use_count() == before


@on_ranks
def test_overlapping_groups_in_flight_together():
    x, teams = Inputs(), [sorted({rank, (rank + 1) % size()}) for rank in range(size())] + [[0]]
    groups = [(team, dist.new_group(team)) for team in teams]
    joined = [(team, group) for team, group in groups if me() in team][:: -1 if me() % 2 else 1]
    works = [dist.all_reduce(x.mine(), group=group, async_op=True) for _, group in joined]
    for work, (team, group) in zip(works, joined, strict=True):
        work.wait()
        same(work.result(), [sum(x.value(rank) for rank in team)])
        dist.destroy_process_group(group)


@pytest.mark.skipif(torch.__version__ < "2.16", reason="it needs an accelerator there")
@on_ranks
def test_split_group():
    team = [size() - 1, 0]
    group = dist.split_group(split_ranks=[team])
    if me() in team:
        dist.all_gather(out := [torch.tensor(-1), torch.tensor(-1)], torch.tensor(me()), group)
        assert out == dist.get_process_group_ranks(group)
        dist.destroy_process_group(group)


@on_ranks
def test_calls_show_in_the_profiler():
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(torch.ones(5))
        dist.broadcast(torch.ones(7), 0, async_op=True).wait()
    events = [e for e in profile.function_events if e.name.startswith("tutti:")]
    shown = [(event.name, event.input_shapes) for event in events]
    assert shown == [("tutti:all_reduce", [[5]]), ("tutti:broadcast", [[7]])]


def test_ranks_may_be_threads_and_the_store_may_be_stale():
    store = dist.HashStore()

    def rank(number, count, timeout=60):
        group = tutti.process_group(store, number, count, timedelta(seconds=timeout))
        group.allreduce([tensor := torch.full((50_000,), number + 1)]).get_future().wait()
        return tensor.unique().tolist()

    for lone, absent in ((0, "ranks 1, 2"), (2, "rank 0")):
        with pytest.raises(dist.DistBackendError, match=f"waiting for {absent}"):
            rank(lone, 3, timeout=0.05)
    for count in (2, 3, 3):
        with ThreadPoolExecutor(count) as threads:
            sums = list(threads.map(rank, range(count), [count] * count))
        assert sums == [[count * (count + 1) // 2]] * count


@on_ranks
def test_a_sparse_all_reduce_waits_for_nobody_and_keeps_its_place():
    def start():
        sparse, dense = torch.eye(size())[me()].to_sparse(), torch.ones(8)
        works = [start_all_reduce(tensor) for tensor in (dense, sparse, sparse, dense[::2])]
        with pytest.raises(ValueError, match="sparse tensors take"):
            dist.all_reduce(sparse, dist.ReduceOp.MAX)
        works.append(start_all_reduce(dense))
        assert me() != 0 or not any(work.is_completed() for work in works)
        return sparse, dense, works

    sparse, dense, works = rank_0_first(start)
    dist.all_reduce(dense)
    assert all(work.wait() for work in works)
    assert sparse.to_dense().tolist() == [size()] * size()
    assert dense.tolist() == [size() ** 4, size() ** 3] * 4
