"""tutti.quantised. The library's own tests hold the arithmetic to its bound."""

import copy
import os
import signal

import pytest
import torch
import torch.distributed as dist
from ranks import Job, interrupt_when_waiting, on_ranks
from tensors import me, size
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from tutti import quantised
from tutti.quantised import Quantiser

ALWAYS = Quantiser(least_bytes=0)


@pytest.fixture(scope="module")
def job():
    with Job(3) as ranks:
        yield ranks


def noise(rank, *shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(rank)) * 2 - 1


def assert_rounded(result, exact, most):
    assert most / 50 < (result.double() - exact).abs().max() <= most


def assert_same_on_all_ranks(tensor):
    first = tensor.clone()
    dist.broadcast(first, 0)
    assert torch.equal(first, tensor)


@pytest.mark.parametrize("async_op", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@on_ranks
def test_collectives_on_strided_tensors(dtype, async_op):
    def run(function, *arguments):
        work = function(*arguments, async_op=async_op, quantiser=ALWAYS)
        assert work.wait() if async_op else work is None

    inputs = [noise(rank, 301, 300).to(dtype).t() for rank in range(size())]
    exact = sum(x.double() for x in inputs)

    total = inputs[me()].clone()
    run(quantised.all_reduce, total)
    assert_rounded(total, exact, 2.01 * 3 / 254 + 3 / 256)
    assert_same_on_all_ranks(total)

    part = torch.empty(100, 301, dtype=dtype)
    run(quantised.reduce_scatter_tensor, part, inputs[me()], dist.ReduceOp.AVG)
    assert_rounded(part, exact.chunk(3)[me()] / 3, 1 / 254 + 1 / 256)

    whole = torch.empty(900, 301, dtype=dtype)
    run(quantised.all_gather_into_tensor, whole, inputs[me()])
    assert_rounded(whole, torch.cat(inputs).double(), 1 / 254 + 1 / 256)


@pytest.mark.parametrize("format", [torch.float8_e4m3fn, torch.float8_e5m2])
@on_ranks
def test_fp8_rounds_as_pytorch_does(format):
    values = noise(0, 64) * 100
    values[0] = torch.finfo(format).max  # so that the scale is 1
    whole = torch.empty(3, 64)
    quantised.all_gather_into_tensor(whole, values, quantiser=Quantiser(format, least_bytes=0))
    assert torch.equal(whole, values.to(format).float().expand(3, 64))


@on_ranks
def test_a_quantiser_remembers_and_its_copy_does_not():
    def through(quantiser, *values):
        whole = torch.empty(3, 2)
        quantised.all_gather_into_tensor(whole, torch.tensor(values), quantiser=quantiser)
        return whole[0].tolist()

    delayed = Quantiser(delayed=True, least_bytes=0)
    assert through(delayed, 508.0, 5.0) == [508, 4]
    assert through(copy.deepcopy(delayed), 127.0, 5.0) == [127, 5]
    assert through(delayed, 127.0, 5.0) == [128, 4]
    fed_back = Quantiser(error_feedback=True, least_bytes=0)
    assert [through(fed_back, 127.0, 0.375)[1] for _ in range(3)] == [0, 1, 0]


@pytest.mark.parametrize("rows", [0, 3, 1000])
@on_ranks
def test_int8_with_scales_and_offsets(rows):
    def operands(rank):
        codes = (noise(rank, 40, rows) * 127).to(torch.int8).t()
        return codes, noise(rank, 40).half(), noise(rank + 9, 1, 40).half()

    for pick in (lambda s, o: (s, o), lambda s, o: (s[0], None), lambda s, o: (s[:1], o)):
        expected = torch.zeros(rows, 40)
        for rank in range(size()):
            codes, *both = operands(rank)
            scale, offset = pick(*both)
            expected += (codes.float() + (0 if offset is None else offset.float())) * scale.float()
        codes, *both = operands(me())
        output = torch.empty(rows, 40, dtype=torch.float16)
        quantised.dequantised_all_reduce(output, codes, *pick(*both), async_op=True).wait()
        assert torch.equal(output, expected.half())


@on_ranks
def test_asynchronous_calls_keep_their_order_and_their_tensors():
    expected, plain = noise(me(), 300_000), torch.ones(5)
    works = []
    for _ in range(4):
        works.append(quantised.all_reduce(noise(me(), 300_000), async_op=True))
        dist.all_reduce(plain, async_op=True)
    quantised.all_reduce(expected)
    dist.barrier()
    assert plain.tolist() == [81] * 5
    assert all(torch.equal(work.get_future().wait()[0], expected) for work in works)


@on_ranks
def test_mistakes_leave_the_group_usable():
    x, codes = torch.ones(4), torch.ones(4, dtype=torch.int8)
    with pytest.raises(TypeError, match="must be float32"):
        quantised.all_reduce(x.double())
    with pytest.raises(dist.DistBackendError, match="only the sum and the average"):
        quantised.all_reduce(x, dist.ReduceOp.MAX, async_op=True)
    with pytest.raises(ValueError, match="a row of 4"):
        quantised.dequantised_all_reduce(x, codes, torch.ones(2))
    with pytest.raises(ValueError, match="the format"):
        Quantiser(torch.int16)
    with pytest.raises(ValueError, match="the block"):
        Quantiser(block=0)
    with pytest.raises(ValueError, match='"tutti"'):
        quantised.all_reduce(x, group=dist.new_group(backend="gloo"))
    quantised.all_reduce(x, group=dist.new_group([0, 2]))
    assert x.tolist() == [1 if me() == 1 else 2] * 4


def differ_in_block():
    quantiser = Quantiser(block=64 if me() == 1 else 32)
    with pytest.raises(dist.DistBackendError, match="rank 1 called .* blocks of 64"):
        quantised.all_reduce(torch.ones(300_000), async_op=True, quantiser=quantiser).wait()


def interrupt_a_wait():
    if me() == 0:
        work = quantised.all_reduce(torch.ones(300_000), async_op=True)
        interrupt_when_waiting()
        with pytest.raises(KeyboardInterrupt):
            work.wait()
        dist.destroy_process_group()


def outlive_a_peer():
    if me() == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    future = quantised.all_reduce(torch.ones(300_000), async_op=True).get_future()
    with pytest.raises(RuntimeError, match="rank 2 died"):
        future.wait()
    dist.destroy_process_group()


@pytest.mark.parametrize("body", [differ_in_block, interrupt_a_wait, outlive_a_peer])
def test_failures_end_an_asynchronous_call(body):
    with Job(3) as ranks:
        ranks.run(dist.barrier)
        ranks.run(body, ranks=[0, 1])


@on_ranks
def test_the_ddp_hook_feeds_errors_back():
    """With the same gradient in every step, the mean of the quantised ones tends to it."""

    def worst_error(quantiser):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(9, 30, sparse=True), nn.Linear(30, 50), nn.Linear(50, 9))
        plain = copy.deepcopy(model)
        wrapped = DistributedDataParallel(model, bucket_cap_mb=0.002)
        wrapped.register_comm_hook(quantised.HookState(quantiser=quantiser), quantised.ddp_hook)
        words, steps, mean = torch.arange(9).view(3, 3), 40, 0
        plain(words).square().mean().backward()
        for _ in range(steps):
            wrapped.zero_grad()
            wrapped(words[me()]).square().mean().backward()
            mean = mean + model[1].weight.grad / steps
        assert_same_on_all_ranks(model[1].weight.grad)
        torch.testing.assert_close(model[0].weight.grad.to_dense(), plain[0].weight.grad.to_dense())
        return (mean - plain[1].weight.grad).abs().max() / plain[1].weight.grad.abs().max()

    without = worst_error(Quantiser(least_bytes=0))
    assert without < 0.02
    assert worst_error(Quantiser(least_bytes=0, error_feedback=True)) < without / 5
