"""TUTTI_REPLACE_GLOO, and the habits of programs that were written for Gloo."""

import os
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import LIMIT, Job, on_ranks

import tutti
from tutti import _shim

CPU = torch.device("cpu")
TUTTI = Path(sys.executable).parent / "tutti"
REPORTS = """
import torch, torch.distributed as dist
{}
dist.init_process_group()
dist.all_reduce(tensor := torch.ones(1), group=dist.new_group([1, 0]))
print("served by", dist.group.WORLD._get_backend(tensor.device).name(), tensor.item(), flush=True)
dist.destroy_process_group()
"""


def run(flags=(), first="", code=0, **variables):
    command = [TUTTI, "run", "-l", "-n", "2", *flags, "--", sys.executable, "-c"]
    done = subprocess.run(
        [*command, REPORTS.format(first)],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=LIMIT,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_without_the_switch_gloo_serves():
    output = run(first="assert dist.is_backend_available('tutti')")
    assert output.count("served by gloo 2.0") == 2 and "tutti" not in output


@pytest.mark.parametrize(
    "how",
    [
        {"flags": ["--replace-gloo"]},
        {"TUTTI_REPLACE_GLOO": "1", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"},
        {"first": "import os; os.environ['TUTTI_REPLACE_GLOO'] = '1'"},
        {"TUTTI_REPLACE_GLOO": "1", "TORCH_DISTRIBUTED_DEBUG": "DETAIL"},
    ],
    ids=["flag", "autoload off", "set late", "debug wrapper"],
)
def test_the_switch_takes_effect_and_rank_zero_says_so_once(how):
    output = run(**how)
    assert output.count("served by tutti 2.0") == 2
    assert re.findall(r"\[(\d)\].*Tutti serves", output) == ["0"]


def test_a_switch_that_cannot_take_effect_is_an_error(tmp_path):
    assert "Set it to 1 or 0" in run(code=1, TUTTI_REPLACE_GLOO="yes")
    late = "import os; from torch.distributed import ProcessGroupGloo as Gloo; "
    late += "os.environ['TUTTI_REPLACE_GLOO'] = '1'; Gloo(dist.HashStore(), 0, 1)"
    assert "set too late" in run(first=late, code=1)
    # This is as if the ranks' Python lacked the package.
    (tmp_path / "_tutti_plugin.py").write_text("autoload = autoload_anyway = int")
    output = run(["--replace-gloo"], code=1, PYTHONPATH=str(tmp_path))
    assert "unsupported gloo device" in output and "served by" not in output


def join_as_gloo(rank, size, folder, timeout):
    os.environ["TUTTI_REPLACE_GLOO"] = "1"
    dist.init_process_group(
        "gloo", f"file://{folder}/store", timedelta(seconds=timeout), size, rank
    )
    return ()


@pytest.fixture(scope="module")
def job():
    with Job(3, join_as_gloo) as ranks:
        yield ranks


def is_tutti(group):
    return group._get_backend(CPU).name() == "tutti"


@on_ranks
def test_every_way_to_ask_for_gloo_gets_tutti():
    options = dist.ProcessGroupGloo._Options()
    options._devices = [dist.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
    options._timeout = timedelta(seconds=77)
    groups = [
        dist.new_group(backend=name, pg_options=options) for name in ("gloo", "cpu:gloo", None)
    ]
    assert all(map(is_tutti, groups)) and dist.get_backend() == "gloo"

    store = dist.PrefixStore("own", dist.distributed_c10d._get_default_store())
    backend = dist.ProcessGroupGloo(store, dist.get_rank(), 3, options)
    backend.allreduce([tensor := torch.ones(2)]).wait()
    assert tensor.tolist() == [3, 3] and backend.options._timeout.seconds == 77
    assert backend.name() == "tutti" and isinstance(backend, dist.ProcessGroupGloo)


@on_ranks
def test_groups_merge_through_a_store():
    store = dist.PrefixStore("merged", dist.distributed_c10d._get_default_store())
    merged = [dist.new_group([rank]) for rank in range(3)][dist.get_rank()].merge_remote_group(
        store, 3, timedelta(seconds=LIMIT)
    )
    merged.allreduce([tensor := torch.ones(1)]).wait()
    assert tensor == 3 and is_tutti(merged)


@on_ranks
def test_bytes_may_arrive_as_another_type():
    rank, sent = dist.get_rank(), torch.arange(6.0)
    dist.broadcast(got := sent if rank == 0 else torch.zeros(24, dtype=torch.uint8), 0)
    assert torch.equal(got.view(torch.float32), sent)
    if rank == 0:
        dist.send(sent, 1)
    elif rank == 1:
        dist.recv(got := torch.zeros(3, dtype=torch.int64), 0)
        assert torch.equal(got.view(torch.float32), sent)


@on_ranks
def test_a_rank_may_pass_several_tensors():
    rank, group = dist.get_rank(), dist.group.WORLD
    for op, expected in [(dist.ReduceOp.SUM, 33 + 3), (dist.ReduceOp.MAX, 12)]:
        tensors = [torch.full((4,), float(rank)), torch.full((8,), 10.0 + rank)[::2]]
        group.allreduce(tensors, op).wait()
        assert [tensor.tolist() for tensor in tensors] == [[expected] * 4] * 2
    options = dist.BroadcastOptions()
    options.rootRank, options.rootTensor = 2, 1
    group.broadcast(tensors := [torch.tensor([rank]), torch.tensor([10 + rank])], options).wait()
    assert [tensor.item() for tensor in tensors] == [12, 12]
    with pytest.raises(ValueError, match="Pass one shape"):
        group.allreduce([torch.ones(1), torch.ones(2)])


@on_ranks
def test_a_synchronous_call_returns_a_work():
    options = dist.AllreduceOptions()
    options.asyncOp = False
    work = dist.group.WORLD.allreduce([torch.ones(1)], options)
    assert work.is_completed() and work.wait() and work.get_future().wait()[0] == 3


@on_ranks
def test_a_monitored_barrier_names_who_is_missing():
    group = dist.new_group()
    dist.monitored_barrier(group)
    if dist.get_rank() != 1:
        with pytest.raises(RuntimeError, match="waiting for rank 1"):
            dist.monitored_barrier(group, timedelta(seconds=0.5))
    dist.barrier()


def name_tutti_beside(other):
    def create(store, rank, size, timeout):
        return dist.ProcessGroupGloo(store, rank, size, timeout)

    dist.Backend.register_backend("outside", create, devices=["cuda"])
    group = dist.new_group(backend=f"cpu:tutti,cuda:{other}")
    dist.all_reduce(tensor := torch.ones(1), group=group)
    return is_tutti(group), group._get_backend(torch.device("cuda")).name(), tensor.item()


@pytest.mark.parametrize("other", ["outside", "gloo"])
def test_another_backend_keeps_its_device(other):
    with Job(2) as ranks:
        assert ranks.run(name_tutti_beside, other) == [(True, "gloo", 2)] * 2


@pytest.mark.skipif(not (_shim.PACKAGE / "shims").exists(), reason="needs the wheel of make wheel")
def test_first_use_of_a_ready_built_backend_compiles_nothing():
    assert Path(_shim.load().__file__).is_relative_to(Path(tutti.__file__).parent)
    first = "import os, time; os.environ['CXX'] = 'none'; began = time.monotonic(); "
    first += (
        "import atexit; atexit.register(lambda: print(f'took {time.monotonic() - began:.2f} s'))"
    )
    output = run(["--replace-gloo"], first)
    print(output)
    assert "compiling" not in output and output.count("served by tutti") == 2
