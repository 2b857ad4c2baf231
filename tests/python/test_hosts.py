"""Jobs on several hosts. Without the privilege to make namespaces, the hosts share loopback."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hosts import can_isolate, hosts
from ranks import LIMIT, free_port

PROGRAM = [sys.executable, str(Path(__file__).with_name("host_ranks.py"))]
isolated = pytest.mark.skipif(not can_isolate(), reason="needs network namespaces")


@contextlib.contextmanager
def started(commands):
    """Gives the processes, and ends them and their children afterwards."""
    with contextlib.ExitStack() as stack:
        processes = []
        for command in commands:
            process = subprocess.Popen(
                command, stdout=subprocess.PIPE, text=True, start_new_session=True
            )
            processes.append(stack.enter_context(process))
            stack.callback(end, process)
        yield processes


def end(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)


def reports(processes):
    """What the ranks print until they end, in the order of their ranks."""
    lines = [line for one in processes for line in one.communicate(timeout=LIMIT)[0].splitlines()]
    return sorted(map(json.loads, lines), key=lambda report: report["rank"])


def expect_hosts(processes, layout):
    expected = [{"rank": rank, "hosts": layout} for rank in range(len(layout))]
    assert reports(processes) == expected
    assert [process.returncode for process in processes] == [0] * len(processes)


def start(machines, layout, seat_of, scenario="collectives"):
    """layout[rank] is the index of that rank's host."""

    def command(index):
        seats = [seat_of(rank) for rank, host in enumerate(layout) if host == index]
        seats = [{"environment": {}, "options": {}, **seat} for seat in seats]
        return [*machines[index].prefix, *PROGRAM, scenario, json.dumps(seats)]

    return started(map(command, range(len(machines))))


def like_torchrun(address, layout, **options):
    port = free_port()

    def seat_of(rank):
        variables = {"RANK": rank, "WORLD_SIZE": len(layout), "MASTER_ADDR": address}
        variables |= {"LOCAL_WORLD_SIZE": layout.count(layout[rank]), "MASTER_PORT": port}
        return {"environment": {k: str(v) for k, v in variables.items()}, "options": options}

    return seat_of


LAYOUTS = {
    "2x2": [0, 0, 1, 1],
    "3+1": [0, 0, 0, 1],
    "interleaved": [0, 1, 2, 0, 1],
    "8x4": [rank // 4 for rank in range(32)],
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_collectives(layout):
    with hosts(max(layout) + 1) as machines:
        with start(machines, layout, like_torchrun(machines[0].ipv4, layout)) as job:
            expect_hosts(job, layout)


@isolated
@pytest.mark.parametrize("ipv4", [True, False], ids=["both IP versions", "IPv6 only"])
def test_an_id_leads_to_its_host(ipv4):
    layout = [0, 1, 2, 2]
    with hosts(3, ipv4=ipv4, own_name_is_loopback=True) as machines:
        make = [sys.executable, "-c", "import tutti; print(tutti.unique_id().hex())"]
        options = {
            "id": subprocess.check_output([*machines[0].prefix, *make], text=True),
            "size": 4,
        }
        with start(machines, layout, lambda rank: {"options": {**options, "rank": rank}}) as job:
            expect_hosts(job, layout)


@isolated
def test_the_name_of_rank_zeros_host_may_be_loopback_there():
    layout = [0, 0, 1, 2]
    with hosts(3, own_name_is_loopback=True) as machines:
        with start(machines, layout, like_torchrun("host0", layout)) as job:
            expect_hosts(job, layout)


@isolated
def test_hosts_of_one_name_are_told_apart():
    layout = [0, 0, 1, 1]
    with hosts(2) as machines:
        for host in machines:
            subprocess.run([*host.prefix, "hostname", "twin"], check=True)
        with start(machines, layout, like_torchrun(machines[0].ipv4, layout)) as job:
            expect_hosts(job, layout)


@isolated
def test_the_variables_of_srun():
    layout = [0, 0, 1, 1, 2]
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "5"}
    step |= {"SLURM_STEP_NODELIST": "host[0-2]", "SLURM_STEP_TASKS_PER_NODE": "2(x2),1"}

    def seat_of(rank):
        own = {"SLURM_PROCID": str(rank), "SLURM_NODEID": str(layout[rank])}
        return {"environment": step | own}

    with hosts(3) as machines, start(machines, layout, seat_of) as job:
        expect_hosts(job, layout)


@pytest.mark.parametrize("ipv4", [True, pytest.param(False, marks=isolated)], ids=["IPv4", "IPv6"])
def test_a_written_rank_table(ipv4, tmp_path):
    layout, table = [0, 1, 1], str(tmp_path / "table.json")
    with hosts(2, ipv4=ipv4) as machines:
        first, second = (host.ipv4 or f"[{host.ipv6}]" for host in machines)
        listed = f"{first},{second if can_isolate() else '127.0.0.2'}:2"
        write = ["table", "--hosts", listed, "--port", str(free_port()), "-o", table]
        subprocess.run([sys.executable, "-m", "tutti", *write], check=True)
        with start(machines, layout, lambda r: {"options": {"table": table, "rank": r}}) as job:
            expect_hosts(job, layout)


@contextlib.contextmanager
def busy_job(**options):
    """Two hosts of two ranks in a loop of collectives. Gives hosts, processes and ranks' pids."""
    layout = LAYOUTS["2x2"]
    with hosts(2) as machines:
        seat_of = like_torchrun(machines[0].ipv4, layout, **options)
        with start(machines, layout, seat_of, "until_failure") as job:
            ready = [json.loads(process.stdout.readline()) for process in job for _ in range(2)]
            yield machines, job, {report["rank"]: report["pid"] for report in ready}


@pytest.mark.parametrize("victim", [0, 2, 3])
def test_a_killed_rank_is_named_on_every_host(victim):
    with busy_job() as (_, job, pids):
        killed = time.monotonic()
        os.kill(pids[victim], signal.SIGKILL)
        survivors = reports(job)
    assert len(survivors) == 3
    for report in survivors:
        assert report["error"] == "PeerLostError"
        assert re.search(rf"\brank {victim}\b", report["message"].split(":", 1)[1]), report
        assert report["time"] - killed < 10  # not the timeout, however busy the machine


@isolated
def test_a_cut_link_ends_in_a_timeout_that_names_far_ranks():
    with busy_job(timeout=5, setup_timeout=LIMIT) as (machines, job, _):
        machines[1].cut()
        failures = reports(job)
    assert [report["error"] for report in failures] == ["TimedOutError"] * 4
    for report in failures:
        far = "[23]" if report["rank"] < 2 else "[01]"
        assert re.search(rf"waiting for ranks? {far}\b", report["message"]), report


@isolated
def test_a_rank_delivers_over_a_slow_link_before_its_host_goes():
    with hosts(2, rate="10mbit") as machines:
        seat_of = like_torchrun(machines[0].ipv4, [0, 1], timeout=10, setup_timeout=LIMIT)
        with start(machines, [0, 1], seat_of, "broadcast_and_leave") as job:
            job[0].wait(LIMIT)
            machines[0].cut()
            expect_hosts(job, [0, 1])
