"""CUDA tensors: results, and the order of streams, futures and the caching allocator.

test_torch_simulated.py runs these on a simulated device, which has views and copies and no other
operation. Ranks share device 0.
"""

import gc
import os
import signal
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from devices import DEVICE, SIMULATED, captured, delay, present
from ranks import LIMIT, Job, on_ranks
from tensors import me, same, size

import tutti
from tutti import quantised

pytestmark = pytest.mark.skipif(not present(), reason="needs a CUDA device")
needs_kernels = pytest.mark.skipif(bool(SIMULATED), reason="needs a real device")
LONG = 1 << 20  # elements of a message that waits for its receive


def join_bound(rank, count, folder, timeout, device=DEVICE):
    backend = "cpu:tutti,simulated:tutti" if SIMULATED else "tutti"
    store, patience = f"file://{folder}/store", timedelta(seconds=timeout)
    dist.init_process_group(backend, store, patience, count, rank, device_id=device)
    return ()


def join(*seat):
    join_bound(*seat, device=None)
    dist.all_reduce(on_device(torch.ones(1)))
    return ()


@pytest.fixture(scope="module")
def job():
    with Job(3, join) as ranks:
        yield ranks


def values(rank, count=6000):
    return torch.arange(count, dtype=torch.float32) % 1000 + 1000 * rank


def total(count=6000):
    return sum(values(rank, count) for rank in range(size()))


def on_device(tensor):
    return tensor.to(DEVICE)


def blank(count=6000, strided=False):
    return on_device(torch.zeros(2 * count))[::2] if strided else on_device(torch.zeros(count))


def late(strided=False, count=6000):
    """A tensor that gets this rank's values only after a delay, and later still on rank 0."""
    source, tensor = on_device(values(me(), count)), blank(count, strided)
    delay(80 if me() == 0 else 20)
    return tensor.copy_(source)


def reuse_freed_memory():
    """Overwrites, on the current stream, whatever the allocator takes to be free for it."""
    gc.collect(0)
    junk = torch.empty(6000, device=DEVICE)
    return [torch.empty(count, device=DEVICE).copy_(junk[:1]) for count in (6000, 12_000) * 8]


def finish(work, async_op):
    assert (work is not None) == async_op
    if async_op:
        work.wait()


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("async_op", [False, True])
@on_ranks
def test_every_collective(async_op, strided):
    def run(function, *arguments, **options):
        finish(function(*arguments, **options, async_op=async_op), async_op)

    def mine(count=6000):
        return blank(count, strided).copy_(values(me(), count))

    def blanks(count=6000):
        return [blank(count, strided) for _ in range(size())]

    def expect(tensors, wanted):
        same([tensor.cpu() for tensor in tensors], list(wanted))

    everyone, share = [values(rank) for rank in range(size())], 6000 // size()
    my_parts = [whole.chunk(size())[me()] for whole in everyone]

    run(dist.all_reduce, x := mine())
    run(dist.reduce, y := mine(), 1, dist.ReduceOp.MAX)
    run(dist.broadcast, z := mine(), 2)
    expect([x, y, z], [total(), everyone[-1 if me() == 1 else me()], everyone[2]])

    run(dist.all_gather, out := blanks(), mine())
    run(dist.all_gather_into_tensor, x := blank(6000 * size(), strided), mine())
    expect([*out, x], [*everyone, torch.cat(everyone)])

    run(dist.reduce_scatter_tensor, x := blank(share, strided), mine())
    run(dist.reduce_scatter, y := blank(share, strided), list(mine().chunk(size())))
    expect([x, y], [sum(my_parts)] * 2)

    run(dist.all_to_all_single, x := blank(6000, strided), mine())
    run(dist.all_to_all, out := blanks(share), list(mine().chunk(size())))
    expect([x, *out], [torch.cat(my_parts), *my_parts])

    run(dist.gather, mine(), (out := blanks()) if me() == 0 else None, 0)
    run(dist.scatter, x := blank(6000, strided), out if me() == 0 else None, 0)
    expect([x], [values(me())])


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("async_op", [False, True])
@on_ranks
def test_a_call_follows_the_current_stream_and_the_stream_follows_it(async_op, strided):
    with torch.Stream(DEVICE):
        finish(dist.all_reduce(tensor := late(strided), async_op=async_op), async_op)
        same(tensor.cpu(), total())


@on_ranks
def test_a_wait_orders_whichever_stream_is_current():
    work = dist.all_reduce(tensor := late(strided=True), async_op=True)
    with torch.Stream(DEVICE):
        work.wait()
        same(tensor.cpu(), total())


@on_ranks
def test_neither_a_call_nor_its_wait_holds_up_the_host_or_another_stream():
    tensor, other = on_device(values(me())), on_device(values(7))
    if me() != 0:
        dist.recv(torch.zeros(1), 0)  # so rank 0's call cannot finish until rank 0 says so
        return dist.all_reduce(tensor)
    work = dist.all_reduce(tensor, async_op=True)
    same(other.cpu(), values(7))
    with pytest.raises(dist.DistBackendError, match="timed out"):
        work.wait(timedelta(milliseconds=10))
    work.wait()
    outcome = work.get_future_result()
    assert work.get_future().done() and not work.is_completed() and not outcome.done()
    for peer in range(1, size()):
        dist.send(torch.zeros(1), peer)
    work.wait(timedelta(seconds=LIMIT))
    assert work.is_completed() and outcome.wait() == 0
    same(tensor.cpu(), total())


@on_ranks
def test_futures_order_their_callbacks_and_their_waiters():
    copy = blank()
    future = dist.all_reduce(late(strided=True), async_op=True).get_future()
    same(future.then(lambda done: copy.copy_(done.value()[0])).wait().cpu(), total())
    same(dist.all_reduce(late(), async_op=True).get_future().wait()[0].cpu(), total())


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("handle", ["waited for", "waited for elsewhere", "dropped"])
@on_ranks
def test_memory_is_not_reused_under_a_call(handle, strided):
    out = blank(6000 * size(), strided)
    work = dist.all_gather_into_tensor(out, late(strided), async_op=True)  # frees its input
    if handle == "waited for":
        work.wait()
    elif handle == "waited for elsewhere":
        with torch.Stream(DEVICE):
            work.wait()
    reuse_freed_memory()
    del work
    reuse_freed_memory()
    dist.barrier()
    same(out.cpu(), torch.cat([values(rank) for rank in range(size())]))


@on_ranks
def test_a_wait_lets_go_of_the_input_at_once():
    tensor = late()
    before = tensor._use_count()
    work = dist.all_gather_into_tensor(blank(6000 * size()), tensor, async_op=True)
    assert tensor._use_count() > before
    work.wait()
    assert tensor._use_count() == before


@on_ranks
def test_long_messages_of_a_batch_go_round_a_ring():
    before, after = (me() - 1) % size(), (me() + 1) % size()
    received = [blank(LONG), blank(LONG, strided=True)]
    ring = [dist.P2POp(dist.isend, late(count=LONG), after) for _ in received]
    ring += [dist.P2POp(dist.irecv, tensor, before) for tensor in received]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    same([tensor.cpu() for tensor in received], [values(before, LONG)] * 2)


@on_ranks
def test_long_sends_hold_up_no_collective():
    message = on_device(values(me(), LONG))
    sent = [dist.isend(message, 1) for _ in range(2) if me() == 0]
    dist.all_reduce(tensor := late(), async_op=True).wait()
    same(tensor.cpu(), total())
    for _ in range(2 if me() == 1 else 0):
        dist.recv(message, 0)
        same(message.cpu(), values(0, LONG))
    for work in sent:
        work.wait(timedelta(seconds=LIMIT))


@on_ranks
def test_coalesced_collectives_have_one_handle():
    tensors = [blank().copy_(values(me())), late()]
    with dist._coalescing_manager(device=DEVICE, async_ops=True) as manager:
        for tensor in tensors:
            dist.all_reduce(tensor)
    manager.wait()
    same([tensor.cpu() for tensor in tensors], [total()] * 2)


@pytest.mark.parametrize("async_op", [False, True])
@on_ranks
def test_a_captured_call_replays(async_op):
    source, tensor, result = blank(), blank(strided=True), blank()

    def step():
        finish(dist.all_reduce(tensor.copy_(source), async_op=async_op), async_op)
        result.copy_(tensor)

    replay = captured(step)
    for factor in (1, 2, 3):
        source.copy_(factor * values(me()))
        replay()
        same(result.cpu(), factor * total())
    dist.barrier()


@on_ranks
def test_a_groups_first_call_cannot_be_captured():
    group, tensor = dist.new_group(), blank()

    def step():
        tensor[:1].copy_(tensor[1:2])
        with pytest.raises(RuntimeError, match="cannot be captured"):
            dist.all_reduce(tensor, group=group)

    captured(step)
    dist.destroy_process_group(group)


@pytest.mark.parametrize("async_op", [False, True])
@on_ranks
def test_int8_all_reduce(async_op):
    always = quantised.Quantiser(least_bytes=0)
    finish(quantised.all_reduce(tensor := late(), async_op=async_op, quantiser=always), async_op)
    assert 0 < (tensor.cpu() - total()).abs().max() < 0.02 * total().max()


@on_ranks
def test_mistakes_of_all_ranks_leave_the_group_usable():
    with pytest.raises(ValueError, match="Move them to one device"):
        dist.all_gather_into_tensor(torch.zeros(6000 * size()), blank())
    with pytest.raises(ValueError, match="times as many"):
        dist.all_gather_into_tensor(blank(), blank())
    torch.accelerator.current_stream().synchronize()
    dist.all_reduce(tensor := late())
    same(tensor.cpu(), total())


@on_ranks
def test_a_failure_on_the_device_is_raised_by_the_next_wait_or_call():
    group = dist.new_group()
    dist.all_reduce(blank(), group=group)
    tensor = late(count=6000 + (me() == 2))
    with pytest.raises(dist.DistBackendError, match="rank 2"):
        dist.all_reduce(tensor, group=group, async_op=True).wait(timedelta(seconds=LIMIT))
    with pytest.raises(dist.DistBackendError, match="rank 2"):
        dist.barrier(group)
    dist.destroy_process_group(group)
    torch.accelerator.current_stream().synchronize()


@pytest.mark.parametrize("async_op", [False, True])
@on_ranks
def test_destroying_a_group_lets_the_device_finish(async_op):
    group = dist.new_group()
    dist.all_reduce(blank(), group=group)
    dist.all_reduce(tensor := late(), group=group, async_op=async_op)
    dist.destroy_process_group(group)
    same(tensor.cpu(), total())


def start_with_a_message():
    """The last rank takes no part, so the others cannot be attaching to the device now."""
    if me() == 0:
        dist.send(late(), 1)
    if me() == 1:
        dist.recv(tensor := blank(), 0)
        same(tensor.cpu(), values(0))
    dist.barrier()


def lose_the_last_rank(how):
    last = size() - 1
    if me() == last:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(dist.DistBackendError, match=f"rank {last}"):
        dist.all_reduce(blank(), async_op=True).wait(timedelta(seconds=LIMIT))
    assert tutti.culprit() == last
    tutti.recover() if how == "recover" else dist.shrink_group([last])
    start_with_a_message()
    dist.all_reduce(tensor := late())
    same(tensor.cpu(), total())
    dist.barrier()


@pytest.mark.parametrize("how", ["recover", "shrink_group"])
def test_a_group_with_a_device_id_goes_on_twice_without_a_killed_rank(how):
    with Job(5, join_bound) as ranks:
        ranks.run(start_with_a_message)
        ranks.run(lose_the_last_rank, how, ranks=range(4))
        ranks.run(lose_the_last_rank, how, ranks=range(3))


@needs_kernels
@on_ranks
def test_ddp_gives_the_gradients_of_one_process():
    torch.manual_seed(0)
    inputs, model = on_device(torch.randn(size(), 8, 16)), torch.nn.Linear(16, 4).to(DEVICE)
    expected = torch.autograd.grad(model(inputs).square().mean(), model.weight)[0]
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    parallel(inputs[me()]).square().mean().backward()
    torch.testing.assert_close(model.weight.grad, expected)


@pytest.mark.parametrize("last_is_async", [False, True])
@on_ranks
def test_queued_calls_on_one_tensor_chain(last_is_async):
    for strided_first in (False, True):
        x = on_device(torch.ones(40, 60))
        views = [x.t(), x, x.t()] if strided_first else [x, x.t(), x]
        delay(40 if me() == 0 else 0)
        works = [dist.all_reduce(view, async_op=True) for view in views[:2]]
        finish(dist.all_reduce(views[2], async_op=last_is_async), last_is_async)
        for work in works:
            work.wait()
        same(x.cpu(), torch.full((40, 60), 27.0))


@pytest.mark.parametrize("given_to", ["call", "wait"])
@on_ranks
def test_a_longer_timeout_replaces_the_groups(given_to):
    group, options, long = dist.new_group(), dist.AllreduceOptions(), timedelta(seconds=60)
    dist.all_reduce(x := on_device(torch.ones(4)), group=group)
    same(x.cpu(), torch.full((4,), 3.0))
    time.sleep(0.7) if me() == 0 else group.set_timeout(timedelta(seconds=0.2))
    if given_to == "call":
        options.timeout = long
        group.allreduce([x], options).wait()
    else:
        group.allreduce([x], options).wait(long)
    same(x.cpu(), torch.full((4,), 9.0))
    dist.destroy_process_group(group)


def join_as_gloo(rank, count, folder, timeout):
    os.environ["TUTTI_REPLACE_GLOO"] = "1"
    backend = "cpu:gloo,simulated:gloo" if SIMULATED else "gloo"
    store, patience = f"file://{folder}/store", timedelta(seconds=timeout)
    dist.init_process_group(backend, store, patience, count, rank)
    return ()


def meet_the_hosts_tensors():
    """Rank 0 passes tensors on the host, which only a call that goes through it can meet."""

    def mine():
        return values(0) if me() == 0 else late(strided=me() == 2)

    for async_op in False, True:
        work = dist.all_reduce(tensor := mine(), async_op=async_op)
        finish(work, async_op)
        same(tensor.cpu(), total())
    works = [dist.isend(mine(), (me() + 1) % 3), dist.irecv(got := blank(), (me() - 1) % 3)]
    assert all(work.wait() for work in works)
    same(got.cpu(), values((me() - 1) % 3))


def test_in_place_of_gloo_tensors_travel_through_the_host():
    with Job(3, join_as_gloo) as ranks:
        ranks.run(meet_the_hosts_tensors)
