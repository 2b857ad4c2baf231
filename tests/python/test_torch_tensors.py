"""Tensors as they really come: aliased, lazily negated, freed, or saved for a backward pass."""

import pytest
import torch
import torch.distributed as dist
from ranks import Job, on_ranks, rank_0_first
from tensors import me, same, size

from tutti import fused, quantised

AVG = dist.ReduceOp.AVG
EVERY_BYTE = quantised.Quantiser(least_bytes=0)


@pytest.fixture(scope="module")
def job():
    with Job(3) as ranks:
        yield ranks


def finish(work):
    if work is not None:
        work.wait()


VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.t(),
    "every other": lambda x: x[:, ::2],
    "negated": torch._neg_view,
}


@pytest.mark.parametrize("second", VIEWS)
@pytest.mark.parametrize("first", VIEWS)
@on_ranks
def test_queued_calls_on_one_tensor_chain(first, second):
    views = [VIEWS[first], VIEWS[second], VIEWS[first]]
    for last_blocks in (False, True):
        x, want = torch.ones(4, 6), torch.ones(4, 6)
        works = rank_0_first(lambda x=x: [dist.all_reduce(v(x), async_op=True) for v in views[:2]])
        works.append(dist.all_reduce(views[2](x), async_op=not last_blocks))
        for work in reversed(works):
            finish(work)
        for view in views:
            view(want).mul_(size())
        same(x, want)


@on_ranks
def test_fused_and_quantised_calls_follow_a_queued_one():
    def queued():
        x = torch.ones(4, 6).t()
        rank_0_first(lambda: dist.all_reduce(x, async_op=True))
        return x

    same(fused.matmul_all_reduce(queued(), torch.ones(4, 1)), torch.full((6, 1), 36.0))
    for async_op in (False, True):
        finish(quantised.all_reduce(x := queued(), async_op=async_op, quantiser=EVERY_BYTE))
        torch.testing.assert_close(x, torch.full((6, 4), 9.0))


@pytest.mark.filterwarnings("ignore:.*will be deprecated")
@pytest.mark.parametrize("async_op", [False, True])
@on_ranks
def test_a_tensor_that_is_listed_twice_is_reduced_once(async_op):
    for views in (lambda x: [x, x], lambda x: [x[:4], x[6:], x[2:7]], lambda x: [x[::2], x]):
        finish(dist.all_reduce_coalesced(views(x := torch.ones(8)), async_op=async_op))
        same(x, torch.full((8,), 3.0))


@on_ranks
def test_every_call_of_a_list_reads_the_values_from_before():
    first, second = torch.zeros(size()), torch.zeros(size())
    first[0] = 10 + me()
    with dist._coalescing_manager():
        dist.all_gather_into_tensor(first, torch.tensor([float(me())]))
        dist.all_gather_into_tensor(second, first[:1])
    same([first, second], [torch.arange(3.0), torch.arange(10.0, 13.0)])


@on_ranks
def test_of_outputs_that_overlap_the_last_stays():
    x = torch.zeros(4)
    dist.all_gather([x[::2], torch.zeros(2), x[:2]], torch.full((2,), me() + 1.0))
    same(x, torch.tensor([3.0, 3, 1, 0]))


def freed(*shape, step=1, left=0):
    tensor = torch.ones(2, *shape)[1, ::step]
    tensor.untyped_storage().resize_(left)
    return tensor


def sparse_with_freed_values():
    tensor = torch.ones(4).to_sparse()
    tensor._values().untyped_storage().resize_(0)
    return tensor


@on_ranks
def test_freed_storage_is_refused_by_name():
    ones, levels = torch.ones, torch.ones(4, dtype=torch.int8)
    for call in [
        lambda: dist.all_reduce(freed(4)),
        lambda: dist.all_reduce(freed(4, left=28)),
        lambda: dist.all_reduce(freed(4, step=2), async_op=True),
        lambda: dist.all_reduce(sparse_with_freed_values()),
        lambda: dist.broadcast(freed(4), 0),
        lambda: dist.all_gather_into_tensor(freed(12), ones(4)),
        lambda: dist.reduce_scatter_tensor(ones(4), freed(12)),
        lambda: dist.isend(freed(4), (me() + 1) % size()),
        lambda: quantised.all_reduce(freed(4)),
        lambda: quantised.dequantised_all_reduce(ones(4), levels, freed(4)),
        lambda: fused.matmul_all_reduce(ones(2, 4), freed(4, 4)),
        lambda: fused.matmul_all_reduce(ones(2, 4), ones(4, 4), out=freed(2, 4)),
        lambda: fused.all_gather_consume(freed(4), print),
    ]:
        with pytest.raises(ValueError, match="storage has been freed or shrunk"):
            call()
    dist.barrier()


@on_ranks
def test_lazily_conjugated_and_negated_tensors_count_as_what_they_show():
    z, w = torch.tensor([1 + 2j]), torch.tensor([1 + 2j])
    dist.group.WORLD.allreduce([z.conj()]).wait()
    dist.all_reduce(w.conj().imag if me() == 1 else w.imag.neg_())
    same([z, w], [torch.tensor([3 + 6j]), torch.tensor([1 + 6j if me() == 1 else 1 - 6j])])

    def minus(*shape):
        return torch._neg_view(torch.ones(shape))

    product = fused.matmul_all_reduce(minus(2, 4), minus(3, 4).t(), minus(3))
    same(product, torch.full((2, 3), 11.0))
    fused.all_gather_consume(minus(2), lambda _, tile: same(tile, -torch.ones_like(tile)))
    with pytest.raises(ValueError, match="`out` is lazily negated"):
        fused.produce_all_reduce(print, minus(2))


@on_ranks
def test_other_backends_still_get_lazy_tensors_resolved():
    gloo, negated = dist.new_group(backend="gloo"), torch._neg_view(torch.ones(3))
    dist.all_to_all_single(out := torch.zeros(3), negated, group=gloo)
    dist.broadcast(copy := negated if me() == 0 else torch.zeros(3), 0, gloo)
    same([out, copy], [-torch.ones(3)] * 2)
    dist.destroy_process_group(gloo)


WRITERS = {
    "sum": lambda out, **group: dist.all_reduce(out, **group),
    "average": lambda out, **group: dist.all_reduce(out, AVG, **group),
    "coalesced": lambda out, **group: dist.all_reduce_coalesced([out], **group),
    "reduce": lambda out, **group: dist.reduce(out, 0, **group),
    "reduce to an average": lambda out, **group: dist.reduce(out, 0, AVG, **group),
    "broadcast": lambda out, **group: dist.broadcast(out, 0, **group),
    "gather a list": lambda out, **group: dist.all_gather([*out.chunk(3)], torch.ones(1), **group),
    "all_gather": lambda out, **group: dist.all_gather_into_tensor(out, torch.ones(1), **group),
    "reduce_scatter": lambda out, **group: dist.reduce_scatter_tensor(out, torch.ones(9), **group),
    "all_to_all": lambda out, **group: dist.all_to_all_single(out, torch.ones(3), **group),
    "gather": lambda out, **group: dist.gather(
        torch.ones(1), [*out.chunk(3)] if me() == 0 else None, 0, **group
    ),
}


@pytest.mark.filterwarnings("ignore:.*will be deprecated")
@on_ranks
def test_outputs_advance_their_version_where_gloos_do():
    def advanced(group):
        outputs = {name: torch.ones(3) for name in WRITERS}
        for name, write in WRITERS.items():
            write(outputs[name], group=group)
        return {name for name, out in outputs.items() if out._version != 0}

    gloo = dist.new_group(backend="gloo")
    assert advanced(None) == advanced(gloo) > {"all_gather"}
    dist.destroy_process_group(gloo)
    with torch.inference_mode():
        untracked = torch.zeros(3)
    WRITERS["all_gather"](untracked)
    same(untracked, torch.ones(3))


@on_ranks
def test_a_backward_pass_notices_an_overwritten_output():
    for write in (
        lambda out: dist.all_to_all([*out.chunk(3)], [*torch.ones(3, 1).chunk(3)]),
        lambda out: quantised.all_gather_into_tensor(out, torch.ones(1, 1)),
        lambda out: fused.matmul_all_reduce(torch.ones(3, 2), torch.ones(2, 1), out=out),
        lambda out: fused.produce_all_reduce(lambda _, tile: tile.zero_(), out),
    ):
        loss = (torch.ones(3, 1, requires_grad=True) * (saved := torch.ones(3, 1))).sum()
        write(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("op", [dist.ReduceOp.SUM, AVG], ids=["SUM", "AVG"])
@on_ranks
def test_sparse_sums_have_the_bits_of_dense_ones(dtype, op):
    generator = torch.Generator().manual_seed(me())
    dense = torch.randn(5, 7, 3, generator=generator) * (torch.rand(5, 7, 1) < 0.6)
    dense[0, 0] = torch.tensor([(256, 1, 1)[me()], 40_000, (40_000, 40_000, -40_000)[me()]])
    dense = dense.to(dtype)
    dist.all_reduce(sparse := dense.to_sparse(2), op)
    dist.all_reduce(dense, op)
    same(sparse.to_dense(), dense)
    dist.all_reduce(nothing := torch.zeros(4, 0, dtype=dtype).to_sparse(), op)
    assert nothing._nnz() == 0
