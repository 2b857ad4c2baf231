"""Every call of torch.distributed, on awkward inputs, against values computed locally."""

import functools

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from ranks import on_ranks
from tensors import COMPLEXES, LAYOUTS, MOVED_ONLY, OPS, REALS, Inputs, me, same, size

import tutti


def call(function, *arguments, wait):
    work = function(*arguments, async_op=wait)
    if wait:
        work.wait()


def all_reduce(x, run):
    run(dist.all_reduce, tensor := x.mine(), x.op)
    same(tensor, x.reduced())


def all_reduce_coalesced(x, run):
    run(dist.all_reduce_coalesced, tensors := [x.mine(0, 1), x.mine(1)], x.op)
    same(tensors, [x.reduced(0, 1), x.reduced(1)])


def reduce(x, run):
    root = size() - 1
    run(dist.reduce, tensor := x.mine(), root, x.op, None)
    same(tensor, x.reduced() if me() == root else x.value(me()))


def reduce_scatter(x, run):
    parts = [x.mine(part) for part in range(size())]
    run(dist.reduce_scatter, out := x.blank(), parts, x.op)
    same([out, *parts], [x.reduced(me()), *(x.value(me(), part) for part in range(size()))])


def reduce_scatter_tensor(x, run):
    whole = torch.cat([x.value(me(), part) for part in range(size())])
    run(dist.reduce_scatter_tensor, out := x.blank(), source := x.place(whole), x.op)
    same([out, source], [x.reduced(me()), whole])


def broadcast(x, run):
    run(dist.broadcast, tensor := x.mine(), 1)
    same(tensor, x.value(1))


def all_gather(x, run):
    run(dist.all_gather, out := [x.blank() for _ in range(size())], x.mine())
    same(out, x.everyone())


def all_gather_into_tensor(x, run):
    run(dist.all_gather_into_tensor, out := x.blank(x.rows * size()), x.mine())
    same(out, torch.cat(x.everyone()))


def gather(x, run):
    out = [x.blank() for _ in range(size())] if me() == 1 else None
    run(dist.gather, x.mine(), out, 1)
    if out:
        same(out, x.everyone())


def gather_single(x, run):
    run(dist.gather_single, x.mine(), out := x.blank(x.rows * size()), 1)
    if me() == 1:
        same(out, torch.cat(x.everyone()))


def scatter(x, run):
    parts = [x.mine(part) for part in range(size())] if me() == 1 else None
    run(dist.scatter, out := x.blank(), parts, 1)
    same(out, x.value(1, me()))


def all_to_all(x, run):
    parts = [x.mine(part) for part in range(size())]
    run(dist.all_to_all, out := [x.blank() for _ in range(size())], parts)
    same(out, x.everyone(me()))


def all_to_all_single(x, run):
    whole = torch.cat([x.value(me(), part) for part in range(size())])
    run(dist.all_to_all_single, out := x.blank(len(whole)), x.place(whole))
    same(out, torch.cat(x.everyone(me())))


def batch_isend_irecv(x, _):
    left, right, out = (me() - 1) % size(), (me() + 1) % size(), [x.blank(), x.blank()]
    operations = [dist.P2POp(dist.isend, x.mine(part), right) for part in (0, 1)]
    operations += [dist.P2POp(dist.irecv, tensor, left) for tensor in out]
    for work in dist.batch_isend_irecv(operations):
        work.wait()
    same(out, [x.value(left, 0), x.value(left, 1)])


REDUCTIONS = [all_reduce, all_reduce_coalesced, reduce, reduce_scatter, reduce_scatter_tensor]
MOVES = [broadcast, all_gather, all_gather_into_tensor, gather, scatter, all_to_all]
MOVES += [all_to_all_single, batch_isend_irecv] + [gather_single] * hasattr(dist, "gather_single")


def check(operation, x, wait=False):
    try:
        operation(x, functools.partial(call, wait=wait))
        x.check_gaps()
    except Exception as error:
        raise AssertionError(f"with {x}, async_op={wait}") from error


@pytest.mark.parametrize("operation", REDUCTIONS)
@on_ranks
def test_every_reduction_of_every_type(operation):
    for name, (_, dtypes) in OPS.items():
        for dtype in dtypes:
            check(operation, Inputs(dtype, op_name=name))


@pytest.mark.parametrize("operation", MOVES)
@on_ranks
def test_every_type_moves(operation):
    for dtype in REALS + COMPLEXES + MOVED_ONLY:
        check(operation, Inputs(dtype))


@pytest.mark.parametrize("operation", REDUCTIONS + MOVES)
@on_ranks
def test_every_size_and_layout(operation):
    for wait in (False, True):
        for rows in (0, 1, 30_011):
            check(operation, Inputs(rows=rows), wait)
        for layout in LAYOUTS:
            check(operation, Inputs(torch.bfloat16, 3001, layout), wait)
    with torch.inference_mode():
        check(operation, Inputs(layout="strided"))


@on_ranks
def test_views_of_distinct_values_keep_their_places_and_their_gaps():
    values = torch.arange(size() * 48).reshape(size(), 6, 8)
    for view in (lambda t: t[::2, 1:5], lambda t: t.T, lambda t: t[:, 3], lambda t: t.T[1::3]):
        got, want = values[me()].clone(), values[me()].clone()
        dist.all_gather(parts := [view(-got) for _ in range(size())], view(got))
        same(parts, [view(value) for value in values])
        dist.all_reduce(view(got))
        view(want).copy_(view(values.sum(0)))
        same(got, want)


@on_ranks
def test_uneven_lists():
    x, rows = Inputs(), [2 * rank for rank in range(size())]
    dist.all_gather(out := [x.blank(n) for n in rows], x.mine(0, rows[me()]))
    same(out, [x.value(rank, 0, n) for rank, n in enumerate(rows)])
    dist.reduce_scatter(out := x.blank(rows[me()]), [x.mine(*part) for part in enumerate(rows)])
    same(out, x.reduced(me(), rows[me()]))
    x.check_gaps()


@pytest.mark.parametrize("kind", ["uneven", "idle", "skewed", "even on rank 0"])
@on_ranks
def test_all_to_all_with_splits(kind):
    rows = {
        "uneven": lambda source, target: 1 + source + 3 * target,
        "idle": lambda source, target: 4 * source * target,
        "skewed": lambda source, target: 100_003 if (source, target) == (0, 1) else 1,
        "even on rank 0": lambda source, target: 1 + source * target,
    }[kind]
    x = Inputs()
    want = [x.value(rank, me(), rows(rank, me())) for rank in range(size())]
    parts = [x.mine(rank, rows(me(), rank)) for rank in range(size())]
    dist.all_to_all(out := [x.blank(len(part)) for part in want], parts)
    same(out, want)
    splits = [list(map(len, want)), list(map(len, parts))]
    out = x.blank(sum(splits[0]))
    dist.all_to_all_single(out, torch.cat(parts), *([] if "on" in kind and me() == 0 else splits))
    same(out, torch.cat(want))


@pytest.mark.parametrize("shift", [0, 1], ids=["own place", "another place"])
@on_ranks
def test_input_and_output_share_memory(shift):
    x, place = Inputs(), (me() + shift) % size()
    want = [x.reduced(part) for part in range(size())]
    whole = torch.cat([x.value(me(), part) for part in range(size())])
    dist.reduce_scatter_tensor(whole.chunk(size())[place], whole)
    dist.all_gather_into_tensor(whole, whole.chunk(size())[place])
    same(whole, torch.cat(want))

    parts = [x.mine(part) for part in range(size())]
    dist.reduce_scatter(parts[place], parts)
    dist.all_gather(parts, parts[place])
    same(parts, want)

    parts = [x.mine(part) for part in range(size())]
    dist.all_to_all(out := parts[shift:] + parts[:shift], parts)
    same(out, x.everyone(me()))


@on_ranks
def test_scalars_parameters_and_views():
    dist.all_reduce(scalar := torch.tensor(me()))
    assert scalar == sum(range(size()))
    x = Inputs(layout="strided")
    dist.all_reduce(parameter := torch.nn.Parameter(x.mine()))
    same(parameter.data, x.reduced())
    dist.all_gather_into_tensor(out := torch.empty(3 * size()), torch.tensor(1.0 * me()).expand(3))
    same(out, torch.arange(1.0 * size()).repeat_interleave(3))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@on_ranks
def test_sums_are_in_rank_order_and_rounded_once(dtype):
    for count in (257, 300_007):
        seeds = [torch.Generator().manual_seed(rank) for rank in range(size())]
        values = [torch.randn(count, generator=seed).to(dtype) for seed in seeds]
        dist.all_reduce(tensor := values[me()].clone())
        same(tensor, functools.reduce(torch.add, [value.float() for value in values]).to(dtype))


@pytest.mark.parametrize("sparse_dims", [1, 2])
@pytest.mark.parametrize("op_name", ["SUM", "AVG"])
@on_ranks
def test_sparse_all_reduce(sparse_dims, op_name):
    x = Inputs(op_name=op_name)
    dist.all_reduce(tensor := x.mine().to_sparse(sparse_dims), x.op)
    same(tensor.to_dense(), x.reduced())
    dist.all_reduce(tensor := (x.mine() * (me() == 1)).to_sparse(sparse_dims))
    same(tensor.to_dense(), x.value(1))


@on_ranks
def test_messages_match_by_tag_and_source():
    x, left, right = Inputs(), (me() - 1) % size(), (me() + 1) % size()
    sends = [dist.isend(x.mine(part), right, tag=tag) for part, tag in enumerate([0, 2**31 - 1])]
    assert dist.recv(second := x.blank(), tag=2**31 - 1) == left
    dist.recv(first := x.blank(), left)
    same([first, second], [x.value(left, 0), x.value(left, 1)])
    assert all(work.wait() for work in sends)


@on_ranks
def test_objects():
    want = [{"rank": rank, "bytes": bytes(50_000 * rank)} for rank in range(size())]
    dist.all_gather_object(out := [None] * size(), want[me()])
    assert out == want
    dist.scatter_object_list(out := [None], want if me() == 1 else None, 1)
    assert out == [want[me()]]


@on_ranks
def test_coalesced_calls():
    x, cpu = Inputs(), torch.device("cpu")
    out = [[x.blank(2), x.blank(5)] for _ in range(size())]
    dist.all_gather_coalesced(out, [x.mine(0, 2), x.mine(1, 5)])
    same(out, [[x.value(rank, 0, 2), x.value(rank, 1, 5)] for rank in range(size())])
    for device in (None, cpu):
        with dist._coalescing_manager(device=device, async_ops=True) as manager:
            for tensor in (tensors := [x.mine(0), x.mine(1)]):
                dist.all_reduce(tensor)
        manager.wait()
        same(tensors, [x.reduced(0), x.reduced(1)])
    with dist._coalescing_manager(device=cpu):
        dist.irecv(out := x.blank(), (me() - 1) % size())
        dist.isend(x.mine(), (me() + 1) % size())
    same(out, x.value((me() - 1) % size()))


@on_ranks
def test_functional_collectives():
    n, world = size(), dist.group.WORLD
    values = [torch.arange(6.0 * n) * (rank + 1) for rank in range(n)]
    mine, total = values[me()], sum(values)
    column = torch.cat([value.chunk(n)[me()] for value in values])
    same(funcol.all_reduce(mine, "sum", world) + 0, total)
    same(funcol.broadcast(mine, 1, world) + 0, values[1])
    same(funcol.all_to_all_single(mine, None, None, world) + 0, column)
    wholes = funcol.all_gather_into_tensor_coalesced([mine, 2 * mine], world)
    same([whole + 0 for whole in wholes], [torch.cat(values), 2 * torch.cat(values)])
    parts = funcol.reduce_scatter_tensor_coalesced([mine, 2 * mine], "sum", [0, 0], world)
    same([part + 0 for part in parts], [total.chunk(n)[me()], 2 * total.chunk(n)[me()]])
    with funcol.allow_inflight_collective_as_graph_input_ctx():
        dist.all_reduce(tensor := mine.clone())
        same(funcol.wait_tensor(tensor), total)
    assert torch._C._distributed_c10d._get_work_registry_size() == 0


def is_shared(tensor):
    with open("/proc/self/maps") as maps:
        for line in maps:
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            if start <= tensor.data_ptr() < end:
                return "memfd:" in line
    return False


def test_empty_gives_an_ordinary_tensor_in_shared_memory():
    tensor = tutti.empty(2, 3, dtype=torch.bfloat16)
    assert (tensor.shape, tensor.dtype, tensor.stride()) == ((2, 3), torch.bfloat16, (3, 1))
    assert is_shared(tensor) and not is_shared(torch.empty(6))
    assert [tutti.empty(shape).shape for shape in ((), (0, 2))] == [(), (0, 2)]
    with pytest.raises(RuntimeError, match="negative"):
        tutti.empty(-1)


def test_a_data_loaders_workers_change_only_their_own_copy_of_a_shared_tensor():
    rows = tutti.empty(4, 1024).fill_(1)
    loader = torch.utils.data.DataLoader(
        rows,
        batch_size=4,
        num_workers=1,
        multiprocessing_context="fork",
        collate_fn=lambda batch: sum(row.mul_(0.5).mean().item() for row in batch),
    )
    assert [*loader, *loader] == [2, 2]
    assert rows.eq(1).all()


@on_ranks
def test_the_backend_allocates_shared_tensors():
    cpu = torch.device("cpu")
    backend = dist.group.WORLD._get_backend(cpu)
    assert backend.supports_tensor_alloc(cpu)
    tensor = backend.allocate_tensor(50_000, dtype=torch.float32, device=cpu).fill_(1)
    dist.all_reduce(tensor)
    assert is_shared(tensor) and (tensor == size()).all()
