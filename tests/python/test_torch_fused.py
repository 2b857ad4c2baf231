import itertools

import pytest
import torch
import torch.distributed as dist
from ranks import Job, on_ranks

import tutti
from tutti import fused


def whole(seed, *shape, dtype=torch.float32):
    """Small whole numbers, so that every type and order gives the same sums."""
    return torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@on_ranks
def test_products(dtype):
    rank, size = dist.get_rank(), dist.get_world_size()
    for (rows, n), tiles in itertools.product([(1, 7), (9, 2), (0, 3)], [0, 3]):
        inputs = [whole(r, rows * size, 2, 5, dtype=dtype) for r in range(size)]
        weights = [whole(9 + r, 5, n, dtype=dtype) for r in range(size)]
        x, w, bias = inputs[rank], weights[rank], whole(99, n, dtype=dtype)
        total = sum(a @ b for a, b in zip(inputs, weights, strict=True)) + bias
        layouts = [
            (w, False),
            (w.t(), True),
            (w.t().contiguous(), True),
            (w.t().contiguous().t(), False),
            (w.repeat(1, 2)[:, :n], False),
            (w.repeat_interleave(2, 1)[:, ::2], False),
        ]
        for weight, transposed in layouts:
            options = {"transposed": transposed, "tiles": tiles}
            assert torch.equal(fused.matmul_all_reduce(x, weight, bias, **options), total)
            share = fused.matmul_reduce_scatter(x, weight, bias, **options)
            assert torch.equal(share, total[rank * rows : (rank + 1) * rows])
            y, gathered = fused.all_gather_matmul(x, weight, return_gathered=True, **options)
            assert torch.equal(gathered, torch.cat(inputs))
            assert torch.equal(y, gathered @ w)


@on_ranks
def test_a_subgroup_keeps_its_order_and_fills_a_given_tensor():
    group = dist.new_group([0, 1])
    if dist.get_rank() > 1:
        with pytest.raises(ValueError, match="not a member"):
            fused.matmul_all_reduce(torch.ones(1, 1), torch.ones(1, 1), group=group)
        return
    layer, out, before = torch.nn.Linear(3, 4, bias=False), tutti.empty(6, 4), torch.ones(99999)
    layer.weight.data = whole(1, 4, 3)
    x = whole(2, 3, 6).t()
    work = dist.all_reduce(before, group=group, async_op=True)
    with torch.inference_mode():
        result = fused.matmul_all_reduce(x, layer.weight, transposed=True, group=group, out=out)
        assert result is out and torch.equal(out, 2 * layer(x))
    work.wait()
    assert before.eq(2).all()


@pytest.mark.parametrize("tile_rows", [0, 2])
@on_ranks
def test_callbacks(tile_rows):
    rank, size = dist.get_rank(), dist.get_world_size()
    inputs = torch.stack([whole(r, 5 * size, 3, dtype=torch.int32) for r in range(size)])
    kept = []

    def produce(rows, tile):
        kept.append((rows, tile.copy_(inputs[rank][rows])[:, 1:]))

    out = torch.empty_like(inputs[0])
    fused.produce_all_reduce(produce, out, dist.ReduceOp.MAX, tile_rows=tile_rows)
    assert torch.equal(out, inputs.amax(0))
    fused.produce_reduce_scatter(produce, out[:5], tile_rows=tile_rows)
    assert torch.equal(out[:5], inputs.sum(0).chunk(size)[rank])
    assert all(torch.equal(view, inputs[rank][rows, 1:]) for rows, view in kept)

    seen = torch.zeros_like(inputs).flatten(0, 1)
    fused.all_gather_consume(
        inputs[rank], lambda rows, tile: seen[rows].add_(tile), tile_rows=tile_rows
    )
    assert torch.equal(seen, inputs.flatten(0, 1))


@on_ranks
def test_mistakes_of_all_ranks_leave_the_group_usable():
    x, w = torch.ones(5, 3), torch.ones(3, 2)
    for error, words, call in [
        (ValueError, "Check `transposed`", lambda: fused.matmul_all_reduce(x, w.t())),
        (ValueError, "equal parts", lambda: fused.matmul_reduce_scatter(x, w)),
        (ValueError, "bias", lambda: fused.matmul_all_reduce(x, w, torch.ones(3))),
        (ValueError, "`out`", lambda: fused.all_gather_matmul(x, w, out=torch.ones(5, 2))),
        (ValueError, "gradients", lambda: fused.matmul_all_reduce(x, torch.nn.Parameter(w))),
        (ValueError, "dense CPU", lambda: fused.matmul_all_reduce(x.to("meta"), w)),
        (TypeError, "types", lambda: fused.matmul_all_reduce(x, w.half())),
        (TypeError, "float32", lambda: fused.matmul_all_reduce(x.double(), w.double())),
        (ZeroDivisionError, "zero", lambda: fused.produce_all_reduce(lambda *_: 1 / 0, x)),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert fused.matmul_all_reduce(x, w).eq(3 * dist.get_world_size()).all()


def _write_to_a_consumed_tile():
    with torch.inference_mode(), pytest.raises(ValueError, match="wrote to its tile"):
        fused.all_gather_consume(torch.ones(4), lambda _, tile: tile.zero_())


def test_a_consumed_tile_must_be_left_as_it_is():
    with Job(1) as job:
        job.run(_write_to_a_consumed_tile)


def _fail_in_the_second_tile():
    def produce(rows, tile):
        if dist.get_rank() == 1 and rows.start == 1:
            raise OSError("the disk is full")
        tile.zero_()

    error = OSError if dist.get_rank() == 1 else dist.DistBackendError
    with pytest.raises(error, match="the disk is full"):
        fused.produce_all_reduce(produce, torch.empty(9), tile_rows=1)


def test_one_ranks_exception_reaches_its_peer():
    with Job(2) as job:
        job.run(_fail_in_the_second_tile)
