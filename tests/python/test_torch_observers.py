"""Durations, abort hooks and PyTorch's flight recorder."""

import json
import os
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import Job, on_ranks, rank_0_first

CPU = torch.device("cpu")
needs_hooks = pytest.mark.skipif(
    not hasattr(dist.distributed_c10d, "FlightRecorderHook"), reason="needs a later PyTorch"
)


@pytest.fixture(scope="module")
def job():
    with Job(2) as ranks:
        yield ranks


@on_ranks
def test_a_duration_ends_with_the_call_and_not_with_the_wait():
    group = dist.new_group()
    untimed = dist.all_reduce(torch.ones(1), group=group, async_op=True)
    untimed.wait()
    with pytest.raises(RuntimeError, match="not timed"):
        untimed._get_duration()

    def start():
        time.sleep(0.05 * dist.get_rank())
        return dist.all_reduce(torch.ones(1), group=group, async_op=True)

    group._enable_collectives_timing()
    work = rank_0_first(start)
    work.get_future().wait()
    duration = work._get_duration()
    time.sleep(0.05)
    work.wait()
    assert work._get_duration() == duration > (40 if dist.get_rank() == 0 else 0)

    options = dist.AllreduceOptions()
    options.asyncOp = False
    assert group.allreduce([torch.ones(1)], options)._get_duration() > 0


@on_ranks
def test_looking_on_does_not_start_the_timeout_of_an_early_receive():
    group = dist.new_group()
    group._enable_collectives_timing()
    if dist.get_rank() == 0:
        group._get_backend(CPU)._set_default_timeout(timedelta(seconds=0.2))
        outcome = dist.irecv(got := torch.zeros(1), 1, group).get_future_result()
        assert outcome.wait() == 0 and got == 1
    else:
        time.sleep(0.7)
        dist.send(torch.ones(1), 0, group)
    dist.barrier()


@needs_hooks
@pytest.mark.parametrize("blocking", [False, True])
@on_ranks
def test_abort_hooks_run_before_a_failure_is_raised(blocking):
    group, ran = dist.new_group(), []
    backend = group._get_backend(CPU)
    backend.register_abort_hook(1, lambda: ran.append(1))
    backend.register_abort_hook(2, lambda: ran.append(2))
    backend.unregister_abort_hook(2)
    with pytest.raises(ValueError):
        group.allreduce([torch.ones(1), torch.ones(2)])
    dist.barrier(group)
    dist.barrier()
    assert not ran
    with pytest.raises(dist.DistBackendError):
        work = dist.all_reduce(torch.ones(1 + dist.get_rank()), group=group, async_op=not blocking)
        work.wait()
    assert set(ran) == {1}


def record(folder):
    os.environ.update(TORCH_FR_BUFFER_SIZE="100", TORCH_FR_DUMP_TEMP_FILE=f"{folder}/trace_")
    group = dist.new_group(backend="tutti", timeout=timedelta(seconds=60))
    group._enable_collectives_timing()
    dist.all_reduce(torch.ones(3), group=group)
    dist.all_reduce(torch.ones(5), group=group, async_op=True).get_future_result().wait()
    entries = json.loads(torch._C._distributed_c10d._dump_fr_trace_json(backend="tutti"))["entries"]
    assert [entry["input_sizes"] for entry in entries] == [[[3]], [[5]]]
    assert entries[0]["state"] == "completed" and entries[0]["duration_ms"] > 0
    with pytest.raises(dist.DistBackendError):
        dist.all_reduce(torch.ones(1 + dist.get_rank()), group=group)


@needs_hooks
def test_the_flight_recorder_sees_calls_end_and_dumps_on_a_failure(tmp_path):
    with Job(2) as job:
        job.run(record, tmp_path)
    assert len(list(tmp_path.glob("trace_*"))) == 2
