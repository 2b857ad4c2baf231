"""Runs a function on every rank of a job, under a time limit."""

import contextlib
import inspect
import multiprocessing.connection
import os
import runpy
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from datetime import timedelta

import torch
import torch.distributed as dist

LIMIT = 120  # seconds; only a hang takes so long


def join_torch(rank, size, folder, timeout):
    store = f"file://{folder}/store"
    dist.init_process_group("tutti", store, timedelta(seconds=timeout), size, rank)
    dist.barrier()
    return ()


def _serve(pipe, join, *seat):
    os.setpgid(0, 0)  # so that the rank's own children end with it
    signal.signal(signal.SIGINT, signal.default_int_handler)
    joined = None
    while True:
        function, arguments = pipe.recv()
        try:
            joined = join(*seat) if joined is None else joined
            pipe.send((True, function(*joined, *arguments)))
        except BaseException:
            pipe.send((False, traceback.format_exc()))


class Job:
    """Forked ranks. They join when given their first function, and again after one has failed."""

    def __init__(self, size, join=join_torch, timeout=LIMIT):
        self.size, self.join, self.timeout = size, join, timeout
        self.processes, self.pipes = [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self, function, *arguments):
        if not self.processes:
            self._fork()
        for pipe in self.pipes:
            with contextlib.suppress(ConnectionError):  # a test has killed that rank
                pipe.send((function, arguments))

    def results(self, ranks=None):
        deadline, values = time.monotonic() + LIMIT, {}
        pending = {self.pipes[rank]: rank for rank in ranks or range(self.size)}
        try:
            while pending:
                ready = multiprocessing.connection.wait(pending, deadline - time.monotonic())
                assert ready, f"ranks {list(pending.values())} hang"
                passed, value = ready[0].recv()
                assert passed, f"on rank {pending[ready[0]]}:\n{value}"
                values[pending.pop(ready[0])] = value
        except BaseException:
            self.stop()
            raise
        return [values[rank] for rank in sorted(values)]

    def run(self, function, *arguments, ranks=None):
        """Returns the function's value on each of `ranks`, by default all."""
        self.start(function, *arguments)
        return self.results(ranks)

    def stop(self):
        for process, pipe in zip(self.processes, self.pipes, strict=True):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.join()
            pipe.close()
        if self.processes:
            self.folder.cleanup()
        self.processes, self.pipes = [], []

    def _fork(self):
        self.folder = tempfile.TemporaryDirectory()
        context = multiprocessing.get_context("fork")
        for rank in range(self.size):
            ours, theirs = context.Pipe()
            seat = (rank, self.size, self.folder.name, self.timeout)
            self.processes.append(context.Process(target=_serve, args=(theirs, self.join, *seat)))
            self.processes[-1].start()
            self.pipes.append(ours)
            theirs.close()


def on_ranks(function):
    """Makes a test of a function that runs on every rank of the `job` fixture.

    The function's arguments come from `parametrize`, after any that the job's ranks supply.
    """
    names = [name for name in inspect.signature(function).parameters if name != "comm"]

    def test(job, **arguments):
        job.run(function, *(arguments[name] for name in names))

    keyword = inspect.Parameter.KEYWORD_ONLY
    test.__signature__ = inspect.Signature([inspect.Parameter(n, keyword) for n in ["job", *names]])
    # Pickle finds a function by its name, which is about to be the test's.
    test.body, function.__qualname__ = function, f"{function.__qualname__}.body"
    return test


def rank_0_first(start):
    """Returns start(), which the other ranks call only after rank 0 has: there it is pending."""
    if dist.get_rank() != 0:
        dist.recv(torch.zeros(1), 0, tag=99)
        return start()
    result = start()
    for other in range(1, dist.get_world_size()):
        dist.send(torch.zeros(1), other, tag=99)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _run_as_main(rank, size, port, script, arguments):
    seat = {"RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in seat.items()})
    sys.argv, sys.path[:0] = [str(script), *arguments], [str(script.parent)]
    with tempfile.TemporaryFile("w+") as printed:
        sys.stdout = open(printed.fileno(), "w", buffering=1, closefd=False)
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit as end:
            assert not end.code
        printed.seek(0)
        return printed.read()


def _only_seat(rank, size, folder, timeout):
    return rank, size


def run_script(size, script, *arguments):
    """What it prints on so many ranks. Being forked, they need not import PyTorch again."""
    with Job(size, _only_seat) as job:
        return "".join(job.run(_run_as_main, free_port(), script, arguments))


def interrupt_when_waiting():
    """Presses Ctrl-C in this process. It comes from a thread, which needs the GIL to be free."""
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
