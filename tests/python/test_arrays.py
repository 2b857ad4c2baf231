"""The API over NumPy arrays and DLPack."""

import ast
import ctypes
import itertools
import math
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal as same
from ranks import Job, interrupt_when_waiting, on_ranks

import tutti

SIZE = 3
OPS = {
    "sum": np.add,
    "product": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def join(rank, size, folder, timeout):
    return (tutti.init(job=folder, rank=rank, size=size, timeout=timeout),)


@pytest.fixture
def job():
    with Job(SIZE, join) as ranks:
        yield ranks


def everyone(*shape, dtype=np.int64):
    return np.random.default_rng(0).integers(1, 12, (SIZE, *shape)).astype(dtype)


@on_ranks
def test_every_operation_and_type(comm):
    values = everyone(5, 7)
    for name, function in OPS.items():
        same(comm.all_reduce(values[comm.rank].copy(), name), function.reduce(values))
    same(comm.all_reduce(3.0 * values[comm.rank], "average"), values.sum(0))
    for code in "?bBhHiIlLefdFD":
        values = everyone(33, dtype=code)
        same(comm.all_reduce(values[comm.rank].copy()), values.sum(0, dtype=code), strict=True)


@on_ranks
def test_every_collective(comm):
    values, rank = everyone(SIZE, 4, dtype=np.complex64) * (1 + 2j), comm.rank
    mine, total, root = values[rank], values.sum(0), comm.rank == 1
    mine.flags.writeable = False
    same(comm.all_reduce(mine, out=np.empty_like(mine)), total)
    same(comm.reduce(mine, root=1, out=np.empty_like(mine)), total if root else None)
    same(comm.broadcast(mine if root else mine.copy(), 1), values[1])
    same(comm.all_gather(mine), values, strict=True)
    same(comm.gather(mine, 1), values if root else None)
    same(comm.scatter(mine if root else None, 1, out=np.empty_like(mine[0])), values[1, rank])
    same(comm.reduce_scatter(mine), total[rank], strict=True)
    same(comm.all_to_all(mine), values[:, rank], strict=True)
    comm.barrier()


@on_ranks
def test_uneven_collectives_count_rows(comm):
    ranks = np.arange(SIZE)
    rows = np.full((comm.rank, 2), comm.rank)
    same(comm.all_gather(rows, range(SIZE)), [[1, 1], [2, 2], [2, 2]])
    table = np.arange(6).reshape(3, 2)
    mine = np.split(table + 2, [0, 1])[comm.rank]
    same(comm.reduce_scatter(table + comm.rank, "max", counts=[0, 1, 2]), mine, strict=True)
    sent = np.repeat(10 * comm.rank + ranks, ranks)
    got = comm.all_to_all(sent, ranks.tolist(), [comm.rank] * SIZE)
    same(got, np.repeat(10 * ranks + comm.rank, comm.rank))


@on_ranks
def test_strided_arrays_keep_their_gaps(comm):
    values = np.arange(SIZE * 6 * 8).reshape(SIZE, 6, 8)  # distinct, and so are their sums
    for view in (lambda a: a[::2, 1:5], lambda a: a.T, lambda a: a[::-1, ::-3], lambda a: a[:0]):
        got, want = values[comm.rank].copy(), values[comm.rank].copy()
        comm.all_reduce(view(got))
        view(want)[...] = view(values.sum(0))
        same(got, want)


@on_ranks
def test_dlpack_buffers_and_shared_memory(comm):
    tensor = torch.ones(4, 6, dtype=torch.bfloat16)
    assert comm.all_reduce(tensor[:, ::2]).eq(SIZE).all() and tensor[:, 1::2].eq(1).all()
    same(comm.all_gather(torch.tensor([comm.rank])), [[0], [1], [2]])
    assert comm.broadcast(bytearray(b"rank %d" % comm.rank), 2) == b"rank 2"
    shared = tutti.empty_array((500, 100), np.float32)
    shared[:] = comm.rank
    same(comm.all_reduce(shared), np.full((500, 100), 3, np.float32), strict=True)


@on_ranks
def test_arrays_without_strides_or_alignment(comm):
    table = (ctypes.c_double * 2 * 2)((1, 2), (3, 4))
    same(comm.all_gather(comm.all_reduce(table)), [[[3, 6], [9, 12]]] * SIZE)
    assert comm.all_reduce(ctypes.c_int32(2)).value == 6
    shifted = np.frombuffer(bytearray(8001), np.float64, offset=1)
    shifted[:] = 1
    same(comm.all_reduce(shifted), np.full(1000, 3.0))


@on_ranks
def test_tensors_whose_memory_is_not_what_they_show_are_refused(comm):
    z, freed = torch.tensor([1 + 2j]), torch.ones(8)[4:]
    freed.untyped_storage().resize_(0)
    for cause, tensor in {"conjugated": z.conj(), "negated": z.conj().imag, "freed": freed}.items():
        for call in (comm.all_reduce, comm.iall_reduce, comm.all_gather, comm.recv):
            with pytest.raises(ValueError, match=cause):
                call(tensor)
    with pytest.raises(ValueError, match="single memory location"):
        comm.all_gather(torch.ones(1), out=torch.ones(1).expand(SIZE))
    comm.barrier()


@on_ranks
def test_queued_calls_on_one_array_chain(comm):
    views = [lambda a: a, lambda a: a.T, lambda a: a[:, ::2]]
    for first, second, last in itertools.product(views, repeat=3):
        got, want = np.ones((4, 6)), np.ones((4, 6))
        if comm.rank != 0:
            comm.recv_object(0)
        requests = [comm.iall_reduce(first(got)), comm.iall_reduce(second(got))]
        for peer in range(1, SIZE if comm.rank == 0 else 0):
            comm.send_object("both are pending here", peer)
        comm.all_reduce(last(got))
        assert all(request.test(60) for request in reversed(requests))
        for view in (first, second, last):
            view(want)[...] *= SIZE
        same(got, want)


@on_ranks
def test_a_refused_request_on_a_strided_array_leaves_nothing_behind(comm):
    with pytest.raises(tutti.Error, match="has no operation"):
        comm.iall_reduce(np.ones(100_000)[::2], "and")
    comm.iall_reduce((data := np.ones(4))[::2]).wait()
    same(data, [3, 1, 3, 1])


@pytest.mark.parametrize("step", [1, 2])
@on_ranks
def test_a_longer_wait_replaces_the_timeout(comm, step):
    comm.barrier()
    time.sleep(0.7) if comm.rank == 2 else comm.set_timeout(0.2)
    assert comm.iall_reduce(np.ones(4)[::step]).test(60)


@on_ranks
def test_messages_and_requests(comm):
    left, right = (comm.rank - 1) % SIZE, (comm.rank + 1) % SIZE
    receive = comm.irecv((out := np.zeros(8))[::2], tag=5)
    assert not receive.test()
    comm.barrier()
    comm.isend(np.full(100_000, comm.rank), right, 6)  # the request and its array are dropped
    comm.send(np.full(3, comm.rank + 1.0), right, 5)
    assert receive.wait() == receive.wait() == tutti.Envelope(left, 5, 3)
    same(out, [left + 1, 0] * 3 + [0, 0])
    assert comm.recv(large := np.zeros(100_000, int)).tag == 6 and (large == left).all()
    request = comm.iall_reduce(large)
    while not request.test(0.01):
        pass
    assert (large == 3).all()


@on_ranks
def test_objects(comm):
    values = [{"rank": rank, "text": "x" * 9000 * rank} for rank in range(SIZE)]
    assert comm.all_gather_object(values[comm.rank]) == values
    assert comm.broadcast_object(values[comm.rank], 1) == values[1]
    if comm.rank != 0:
        return comm.send_object(values[comm.rank], 0)
    got = [comm.recv_object(), comm.recv_object()]
    assert sorted(got, key=lambda value: value["rank"]) == values[1:]


@on_ranks
def test_split(comm):
    pair = comm.split(None if comm.rank == 1 else 0, key=-comm.rank)
    assert (pair is None) == (comm.rank == 1)
    if pair:
        with pair:
            assert pair.all_gather_object(comm.rank) == [2, 0]
        with pytest.raises(ValueError, match="closed"):
            pair.barrier()


@on_ranks
def test_subgroup(comm):
    if comm.rank != 1:
        with comm.subgroup([2, 0]) as pair:
            assert tuple(pair.all_gather_object(comm.rank)) == pair.parent_ranks == (2, 0)
    with pytest.raises(ValueError, match="7"):
        comm.subgroup([comm.rank, 7])
    comm.barrier()


@on_ranks
def test_ranks_that_force_different_algorithms_hear_of_it(comm):
    with pytest.raises(ValueError, match="fastest"):
        comm.set_algorithm("fastest")
    comm.set_algorithm("two_shot" if comm.rank == 2 else "one_shot")
    with pytest.raises(tutti.MismatchError, match="two_shot"):
        comm.all_reduce(np.ones(1000))


@on_ranks
def test_a_timeout_can_be_changed_and_check_repeats_the_failure(comm):
    if comm.rank == 0:
        comm.check()
        comm.set_timeout(0.05)
        for call in (comm.barrier, comm.check):
            with pytest.raises(tutti.TimedOutError, match="0.05 s"):
                call()


@on_ranks
def test_bad_arguments_on_all_ranks_leave_the_communicator_usable(comm):
    data = np.ones(4)
    bad_calls = {
        "got this int": lambda: comm.all_reduce(3),
        "writable": lambda: comm.all_reduce(b"text"),
        "got this .*ndarray": lambda: comm.all_reduce(np.array(["text"])),
        "NumPy cannot hold": lambda: comm.all_gather(torch.ones(1, dtype=torch.bfloat16)),
        "differ in type": lambda: comm.all_reduce(data, out=np.ones(4, int)),
        "has 3 elements, but needs 12": lambda: comm.all_gather(data, out=np.ones(3)),
        "has 4 elements, but needs 3": lambda: comm.reduce_scatter(data),
        "has 4 elements, but needs 6": lambda: comm.reduce_scatter(data, counts=[2, 2, 2]),
        "divide evenly": lambda: comm.all_to_all(data),
        "one for each rank": lambda: comm.all_to_all(data, [4, 1, -1], [1, 1, 1]),
        "any memory": lambda: comm.all_to_all(data, [2**64 - 1, 5, 0], [4, 0, 0], out=np.ones(4)),
        "not an operation": lambda: comm.all_reduce(data, "mean"),
        "only sum and average": lambda: comm.all_reduce(data + 0j, "max"),
        "the root is 3": lambda: comm.broadcast(data, 3),
        "is not a rank": lambda: comm.broadcast(data, 2**40),
        "None means any": lambda: comm.recv(data, -1),
    }
    for message, call in bad_calls.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()
        assert comm.all_reduce(np.ones(1)) == SIZE
    same(data, np.ones(4))


def offend(comm, how):
    if comm.rank == 2:
        actions = {
            "count": lambda: pytest.raises(tutti.MismatchError, comm.all_gather, np.ones(2)),
            "argument": lambda: pytest.raises(TypeError, comm.all_gather, 3),
            "abort": comm.abort,
            "close": comm.close,
            "die": lambda: os.kill(os.getpid(), signal.SIGKILL),
        }
        actions[how]()
        return None
    with pytest.raises(tutti.Error) as caught:
        comm.all_gather(np.ones(1))
    return type(caught.value), caught.value.rank


@pytest.mark.parametrize(
    ("how", "error"),
    [
        ("count", tutti.MismatchError),
        ("argument", tutti.MismatchError),
        ("abort", tutti.AbortedError),
        ("close", tutti.PeerLostError),
        ("die", tutti.PeerLostError),
    ],
)
def test_errors_blame_the_offender(job, how, error):
    job.run(tutti.Communicator.barrier)
    assert job.run(offend, how, ranks=[0, 1]) == [(error, 2)] * 2


@on_ranks
def test_ctrl_c_interrupts_a_wait(comm):
    if comm.rank == 0:
        with pytest.raises(KeyboardInterrupt):
            interrupt_when_waiting()
            comm.barrier()


def shrink_twice(comm):
    if comm.rank == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(tutti.PeerLostError):
        comm.barrier()
    with pytest.raises(ValueError, match="excludes itself"):
        comm.shrink([comm.rank])
    with comm, comm.shrink() as pair:
        assert (comm.parent_ranks, pair.parent_ranks) == ((), (1, 2))
        same(pair.all_gather(np.array(comm.rank)), [1, 2])
        if pair.rank == 1:
            alone = pair.shrink([0], abort=True)
            assert alone.parent_ranks == (1,) and alone.all_reduce(np.ones(1)) == 1


def test_shrink(job):
    job.run(tutti.Communicator.barrier)
    job.run(shrink_twice, ranks=[1, 2])


def test_grow_join_and_merge(tmp_path):
    door = tutti.unique_id()

    def rank(number):
        if number == 4:
            comm = tutti.join(str(tmp_path), timeout=60)
            assert (comm.rank, comm.parent_ranks) == (4, ())
            return comm.all_gather_object(number)
        half = tutti.init(job=f"{tmp_path} {number // 2}", rank=number % 2, size=2, timeout=60)
        with pytest.raises(tutti.TimedOutError):
            half.grow(f"{tmp_path} nobody comes {number // 2}", timeout=0.01)
        whole = half.grow(door) if number < 2 else half.merge(door)
        assert whole.parent_ranks == ((0, 1, -1, -1) if number < 2 else (-1, -1, 0, 1))
        return whole.grow(str(tmp_path), 1).all_gather_object(number)

    with ThreadPoolExecutor(5) as threads:
        assert list(threads.map(rank, range(5))) == [[0, 1, 2, 3, 4]] * 5


@pytest.mark.parametrize("victim", ["0", "2"])
def test_the_example_trains_through_a_restart(victim):
    script = Path(__file__).parents[2] / "examples" / "grow.py"
    command = [sys.executable, script, "--kill", victim, "--steps", "200"]
    output = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "step 50: rank 2 has joined" in output
    # Had it not been handed the state, its own weights would be far off.
    assert float(output.split("3 ranks ended step 200: largest error ")[1]) < 1e-3


def test_ranks_may_be_threads(tmp_path):
    def rank(number):
        with tutti.init(job=str(tmp_path), rank=number, size=SIZE, timeout=60) as comm:
            return comm.all_gather_object(number)

    with ThreadPoolExecutor(SIZE) as threads:
        assert list(threads.map(rank, range(SIZE))) == [[0, 1, 2]] * SIZE


def test_init_alone_and_with_bad_arguments(tmp_path):
    with tutti.init() as comm:
        assert (comm.rank, comm.size) == (0, 1)
    with pytest.raises(ValueError, match="all of job, rank and size"):
        tutti.init(rank=0)
    with pytest.raises(tutti.TimedOutError, match="rank 1"):
        tutti.init(job=str(tmp_path), rank=0, size=2, timeout=0.05)
    with pytest.raises(tutti.TimedOutError, match="rank 1"):
        tutti.init(job=str(tmp_path), rank=0, size=2, timeout=math.inf, setup_timeout=0.05)
    with tutti.init(name="grads") as comm, pytest.raises(ValueError, match='"grads"'):
        comm.broadcast(np.ones(1), 1)


def test_the_package_shows_only_its_public_names():
    shown = {name for name in vars(tutti) if not name.startswith("_")}
    assert shown - {"fused", "moe", "quantised"} == set(tutti.__all__)
    assert repr(tutti.PeerLostError) == "<class 'tutti.PeerLostError'>"


def test_the_stub_has_the_names_of_the_extension():
    def public(thing):
        return {name for name in dir(thing) if not name.startswith("_")}

    stub = ast.parse(Path(tutti.__file__).with_name("_core.pyi").read_text()).body
    declared = {node.target.id for node in stub if isinstance(node, ast.AnnAssign)}
    assert declared | {node.name for node in stub if hasattr(node, "name")} == public(tutti._core)
    for node in stub:
        if isinstance(node, ast.ClassDef):
            assert {method.name for method in node.body} == public(getattr(tutti._core, node.name))
