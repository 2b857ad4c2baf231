"""Jobs that real launchers start, mostly on several hosts, with no set-up for Tutti."""

import subprocess
import sys
from pathlib import Path

import pytest
from hosts import can_isolate, hosts
from ranks import LIMIT, free_port
from run import install
from test_hosts import expect_hosts, isolated, started

PROGRAM = str(Path(__file__).with_name("launched.py"))


def test_torchrun_on_two_nodes():
    with hosts(2, own_name_is_loopback=can_isolate()) as machines:
        master = machines[0].name if can_isolate() else machines[0].ipv4
        torchrun = ["env", f"PYTHONPATH={Path(PROGRAM).parent}"]
        torchrun += [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
        torchrun += [
            "--nproc-per-node=2",
            "--start-method=fork",  # so that the ranks need not import PyTorch again
            "--run-path",
            f"--master-addr={master}",
            f"--master-port={free_port()}",
        ]
        with started(
            [*host.prefix, *torchrun, f"--node-rank={node}", PROGRAM]
            for node, host in enumerate(machines)
        ) as job:
            expect_hosts(job, [0, 0, 1, 1])


def mpirun(mpi, machines):
    """Starts three ranks: on two hosts, neither of them its own, or else all on this one."""
    command = [*machines[2].prefix, str(install(mpi) / "bin" / "mpiexec"), "-n", "3"]
    if mpi == "openmpi":
        command += ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    if not can_isolate():
        return [*command, "env", "TUTTI_TRANSPORT=tcp"]
    shell = machines[0].remote_shell
    if mpi == "openmpi":
        return [*command, "--prtemca", "plm_ssh_agent", shell, "-H", "host1:2,host0:1"]
    return [*command, "-launcher", "rsh", "-launcher-exec", shell, "-hosts", "host1:2,host0:1"]


@pytest.mark.parametrize("mpi_init", ["never", "before", "after"])
@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_mpirun(mpi, mpi_init):
    library = min(install(mpi).glob("lib/libmpi.so.*"))
    with hosts(3) as machines:
        command = [*mpirun(mpi, machines), sys.executable, PROGRAM, mpi_init, str(library)]
        with started([command]) as job:
            expect_hosts(job, [0, 0, 1] if can_isolate() else [0, 1, 2])


def on_this_host(launcher, *flags):
    """Starts two ranks."""
    mpi = "openmpi" if launcher == "prterun" else "mpich"
    if mpi == "openmpi":
        flags += ("--allow-run-as-root", "--map-by", ":OVERSUBSCRIBE", "--bind-to", "none")
    return [str(install(mpi) / "bin" / launcher), *flags, "-n", "2"]


def test_prterun_makes_one_job():
    with started([[*on_this_host("prterun"), sys.executable, PROGRAM, "never", ""]]) as job:
        expect_hosts(job, [0, 0])


PRINT_SIZE = [sys.executable, "-c", "import os, tutti; os.write(1, b'%d ' % tutti.init().size)"]
INHERITED = ["env", "RANK=0", "WORLD_SIZE=1"]


@pytest.mark.parametrize(
    ("before", "launcher", "remedy"),
    [
        ([], ["mpiexec", "-pmi-port"], "without -pmi-port"),
        (INHERITED, ["mpiexec"], "unset RANK and WORLD_SIZE"),
        (INHERITED, ["prterun"], "unset RANK and WORLD_SIZE"),
    ],
)
def test_a_launchers_rank_is_never_alone_by_accident(before, launcher, remedy):
    command = [*before, *on_this_host(*launcher), *PRINT_SIZE]
    result = subprocess.run(command, capture_output=True, text=True, timeout=LIMIT)
    assert result.returncode != 0
    assert remedy in result.stderr
    assert "1" not in result.stdout.split()


def test_each_rank_of_a_launcher_may_start_a_job_of_its_own():
    alone = [sys.executable, "-m", "tutti", "run", "-n", "1", "--"]
    command = [*INHERITED, *on_this_host("mpiexec"), *alone, *PRINT_SIZE]
    assert subprocess.check_output(command, text=True, timeout=LIMIT).split() == ["1", "1"]


@isolated
def test_without_the_launchers_service_the_error_names_the_setting():
    with hosts(3) as machines:
        command = [*mpirun("mpich", machines), "env", "-u", "PMI_FD"]
        command += [sys.executable, "-c", "import tutti; tutti.init()"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=LIMIT)
    assert result.returncode != 0
    assert "TUTTI_RENDEZVOUS" in result.stderr
