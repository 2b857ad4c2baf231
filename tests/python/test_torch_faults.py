"""What ranks see when one of them dies, stalls, disagrees or passes bad arguments."""

import contextlib
import os
import signal
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from devices import present
from ranks import Job, interrupt_when_waiting, on_ranks
from tensors import me, size
from torch.utils.data import DataLoader

from tutti import quantised

OFFENDER, SURVIVORS = 2, [0, 1]


@pytest.fixture
def job():
    with Job(3) as ranks:
        yield ranks


def offends():
    return me() == OFFENDER


def all_reduce(count=1024, dtype=torch.float32, op=dist.ReduceOp.SUM):
    dist.all_reduce(torch.ones(count, dtype=dtype), op)


def wait():
    dist.all_reduce(torch.ones(1024), async_op=True).wait()


def future():
    dist.all_reduce(torch.ones(1024), async_op=True).get_future().wait()


def recv():
    dist.recv(torch.ones(1024), OFFENDER)


def fails(call, match):
    with pytest.raises(RuntimeError, match=match):
        call()
    dist.destroy_process_group()


def lose_rank(how, call):
    if not offends():
        return fails(call, "rank 2")
    if how == "destroy":
        return dist.destroy_process_group()
    if how == "abort":
        return dist.distributed_c10d._abort_process_group()
    if how == "kill with a child" and os.fork() == 0:
        signal.pause()
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("call", [all_reduce, future, recv])
@pytest.mark.parametrize("how", ["kill", "kill with a child", "destroy", "abort"])
def test_survivors_name_the_rank_that_went(job, how, call):
    job.run(size)  # so that no survivor is still in the first barrier
    job.run(lose_rank, how, call, ranks=SURVIVORS)


DISAGREEMENTS = {
    "count": lambda: all_reduce(1000),
    "no elements": lambda: all_reduce(0),
    "type": lambda: all_reduce(dtype=torch.int32),
    "operation": lambda: all_reduce(op=dist.ReduceOp.MAX),
    "collective": dist.barrier,
}


@pytest.mark.parametrize("kind", DISAGREEMENTS)
@on_ranks
def test_everyone_hears_of_a_disagreement(kind):
    fails(DISAGREEMENTS[kind] if offends() else all_reduce, "ranks? .*2")


def ones(*shape):
    return torch.ones(shape)


BAD_CALLS = {
    "needs one for each": lambda: dist.all_gather([ones(2)], ones(2)),
    "entry of the list": lambda: dist.all_gather([ones(3)] * 3, ones(2)),
    "times as many": lambda: dist.all_gather_into_tensor(ones(5), ones(2)),
    "mix Float and Int": lambda: dist.reduce_scatter_tensor(ones(1), ones(3).int()),
    "do not divide": lambda: dist.all_to_all_single(ones(4), ones(4)),
    "do not cut": lambda: dist.all_to_all_single(ones(3), ones(3), [1, 1, 1], [4, 0, -1]),
    "no rank 7": lambda: dist.broadcast(ones(1), group_src=7),
    "only SUM": lambda: dist.reduce(ones(1).cfloat(), 0, dist.ReduceOp.MAX),
    "cannot be reduced": lambda: all_reduce(dtype=torch.float8_e4m3fnuz),
    "has no operation": lambda: all_reduce(op=dist.ReduceOp.BAND),
    "single memory location": lambda: dist.all_reduce(ones(1).expand(3)),
    "sparse tensors take": lambda: dist.all_reduce(ones(1).to_sparse(), dist.ReduceOp.MAX),
    "must not be negative": lambda: dist.irecv(ones(1), tag=-1),
}


@on_ranks
def test_a_call_that_all_ranks_get_wrong_leaves_the_group_usable():
    for message, call in BAD_CALLS.items():
        with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
            call()
        dist.all_reduce(tensor := ones(1))
        assert tensor == 3


@on_ranks
def test_a_call_that_one_rank_gets_wrong_fails_on_the_others():
    if offends():
        with pytest.raises(ValueError, match="rank 2 of 3: tutti:all_gather: one tensor has 2"):
            dist.all_gather_into_tensor(ones(5), ones(2))
    else:
        message = "rank 2 .*refused: its arguments were unsuitable"
        fails(lambda: dist.all_gather_into_tensor(ones(6), ones(2)), message)


def ask_for_cuda(group):
    cuda = torch.device("cuda", 0)
    with pytest.raises(dist.DistBackendError, match="CUDA.* Or leave CUDA tensors to NCCL"):
        group._get_backend(cuda).eager_connect_single_device(cuda)


@pytest.mark.skipif(present(), reason="needs a machine without a CUDA device")
@on_ranks
def test_asking_for_cuda_without_it_says_what_is_missing_also_to_the_peers():
    group = dist.new_group(backend="cpu:tutti,cuda:tutti")
    ask_for_cuda(group)
    dist.barrier(group)
    dist.barrier()
    if offends():
        ask_for_cuda(group)
    else:
        fails(lambda: dist.all_reduce(ones(4), group=group), "rank 2 .*cannot use its GPU")


@on_ranks
def test_sparse_shapes_must_agree():
    fails(lambda: dist.all_reduce(ones(4 + offends()).to_sparse()), "another shape")


def set_timeout_and(call):
    dist.group.WORLD.set_timeout(timedelta(seconds=0.2))
    call()


TIMEOUTS = {
    "group": lambda: dist.barrier(dist.new_group(timeout=timedelta(seconds=0.2))),
    "all_reduce": lambda: set_timeout_and(all_reduce),
    "future": lambda: set_timeout_and(future),
    "recv": lambda: set_timeout_and(recv),
    "barrier": lambda: dist.barrier(timeout=timedelta(seconds=0.2)),
    "monitored_barrier": lambda: dist.group.WORLD.monitored_barrier(timedelta(seconds=0.2)),
}


@pytest.mark.parametrize("kind", TIMEOUTS)
@on_ranks
def test_a_timeout_names_the_absent_ranks(kind):
    if me() == 0:
        fails(TIMEOUTS[kind], "timed out after 0.2 s waiting for ranks? (1.+)?2")


LONG = timedelta(seconds=60)


def start_with_timeout(tensor):
    options = dist.AllreduceOptions()
    options.timeout = LONG
    return dist.group.WORLD.allreduce([tensor], options)


def wait_for_the_second():
    [dist.barrier(async_op=True) for _ in range(2)][-1].wait(LONG)


def exchange():
    if offends():
        return [dist.send(ones(1), peer) for peer in SURVIVORS]
    return dist.irecv(ones(1), OFFENDER).wait(LONG)


LONGER_TIMEOUTS = {
    "blocking": lambda: dist.barrier(timeout=LONG),
    "asynchronous": lambda: dist.barrier(async_op=True, timeout=LONG).wait(),
    "future": lambda: start_with_timeout(ones(4)).get_future().wait(),
    "strided": lambda: start_with_timeout(ones(4)[::2]).wait(),
    "sparse": lambda: start_with_timeout(ones(4).to_sparse()).wait(),
    "wait": wait_for_the_second,
    "wait for a sparse call": lambda: dist.all_reduce(ones(4).to_sparse(), async_op=True).wait(
        LONG
    ),
    "wait for a message": exchange,
    "wait for a quantised call": lambda: quantised.all_reduce(ones(4), async_op=True).wait(LONG),
}


@pytest.mark.parametrize("kind", LONGER_TIMEOUTS)
@on_ranks
def test_a_longer_timeout_replaces_the_groups(kind):
    if offends():
        time.sleep(0.7)
    else:
        dist.group.WORLD.set_timeout(timedelta(seconds=0.2))
    LONGER_TIMEOUTS[kind]()


@on_ranks
def test_a_longer_wait_that_runs_out_names_the_absent_ranks():
    if me() == 0:
        dist.group.WORLD.set_timeout(timedelta(seconds=0.2))
        work = dist.barrier(async_op=True)
        fails(lambda: work.wait(timedelta(seconds=0.4)), "after 0.4 s waiting for ranks")


@on_ranks
def test_a_short_timeout_also_holds_behind_a_stuck_collective():
    if me() == 0:
        dist.barrier(async_op=True)
        fails(TIMEOUTS["monitored_barrier"], "timed out behind an earlier collective")


@pytest.mark.parametrize("call", [all_reduce, wait, recv, dist.new_group])
@on_ranks
def test_ctrl_c_interrupts_a_wait(call):
    if me() == 0:
        with pytest.raises(KeyboardInterrupt):
            interrupt_when_waiting()
            call()
        dist.destroy_process_group()


@on_ranks
def test_ctrl_c_ends_a_wait_for_a_future():
    if me() == 0:
        with pytest.raises(KeyboardInterrupt):
            interrupt_when_waiting()
            try:
                future()
            except RuntimeError as error:
                assert "interrupted" in str(error)
                signal.pause()  # not reached: Python first acts on the signal


@on_ranks
def test_ctrl_c_with_another_meaning_or_only_a_receive_pending_aborts_nothing():
    for handler, start in [
        (signal.getsignal(signal.SIGINT), lambda: dist.irecv(ones(1), 1)),
        (lambda *_: None, lambda: dist.all_reduce(ones(1), async_op=True)),
    ]:
        if me() == 0:
            if handler is not signal.default_int_handler:
                signal.signal(signal.SIGINT, handler)
            pending = start().get_future()
            with contextlib.suppress(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
            time.sleep(0.5)  # longer than an abort would take
            assert not pending.done()
            for peer in (1, 2):
                dist.send(ones(1), peer, tag=1)
        else:
            dist.recv(ones(1), 0, tag=1)
    if me() != 0:
        start().wait()
    if me() == 1:
        dist.send(ones(1), 0)
    dist.barrier()


@on_ranks
def test_destroying_a_group_finishes_its_calls_and_fails_its_receives():
    tensor, never = torch.ones(2, 500_000)[:, ::2], dist.irecv(ones(1), tag=1).get_future()
    dist.all_reduce(tensor, async_op=True)
    dist.destroy_process_group()
    assert (tensor == 3).all()
    with pytest.raises(RuntimeError, match="destroyed"):
        never.wait()


@on_ranks
def test_destroying_a_stuck_group_returns():
    if me() == 0:
        group, work = dist.group.WORLD, dist.barrier(async_op=True)
        dist.destroy_process_group()
        with pytest.raises(RuntimeError, match="closing the group"):
            work.wait()
        with pytest.raises(RuntimeError, match="has been destroyed"):
            group.allreduce([ones(1)])


@on_ranks
def test_forked_children_leave_the_group_alone():
    for values in DataLoader(range(8), batch_size=4, num_workers=1, multiprocessing_context="fork"):
        dist.all_reduce(total := values.clone())
        assert torch.equal(total, 3 * values)
    if (child := os.fork()) == 0:
        try:
            fails(all_reduce, "forked child")
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    all_reduce()
