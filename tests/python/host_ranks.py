"""The ranks of one host, for test_hosts.py. Each prints one line of JSON for each report.

usage: host_ranks.py SCENARIO SEATS, where a seat has a rank's "environment" and init "options".
"""

import json
import os
import signal
import sys
import time
import traceback

import numpy as np

import tutti


def report(**facts):
    os.write(1, f"{json.dumps(facts)}\n".encode())


def collectives(comm):
    rank, size = comm.rank, comm.size
    for count in (0, 1, 1000, 300_001):
        ramp = np.arange(count, dtype=np.int64)
        total = comm.all_reduce(ramp + rank)
        assert np.array_equal(total, size * ramp + sum(range(size)))
        last = comm.broadcast(ramp * rank, root=size - 1)
        assert np.array_equal(last, ramp * (size - 1))
    square = np.arange(size * size * 50).reshape(size, size, 50)
    assert np.array_equal(comm.all_gather(square[rank].copy()).reshape(square.shape), square)
    assert np.array_equal(comm.all_to_all(square[rank].copy()), square[:, rank])
    assert np.array_equal(comm.reduce_scatter(square[rank].copy()).ravel(), square.sum(0)[rank])

    letter = np.empty(100_000, np.int32)
    sent = comm.isend(np.full_like(letter, rank), (rank + 1) % size)
    comm.recv(letter, (rank - 1) % size)
    sent.wait()
    assert (letter == (rank - 1) % size).all()

    with comm.split(rank % 2) as half:
        assert half.all_gather(np.array([rank])).ravel().tolist() == [*range(rank % 2, size, 2)]
    comm.barrier()
    report(rank=rank, hosts=comm.hosts)


def broadcast_and_leave(comm):
    data = comm.broadcast(np.full(1 << 20, 7 - comm.rank, np.uint8), root=0)
    assert (data == 7).all()
    report(rank=comm.rank, hosts=comm.hosts)


def until_failure(comm):
    data = np.zeros(1000, np.float32)
    comm.barrier()
    report(rank=comm.rank, pid=os.getpid())
    try:
        while True:
            comm.all_reduce(data)
    except tutti.Error as error:
        kind = type(error).__name__
        report(rank=comm.rank, error=kind, message=str(error), time=time.monotonic())


def be_rank(scenario, environment, options):
    signal.alarm(120)
    os.environ.update(environment)
    if "id" in options:
        options["id"] = bytes.fromhex(options["id"])
    try:
        with tutti.init(**options) as comm:
            scenario(comm)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    seats = json.loads(sys.argv[2])
    for seat in seats:
        if os.fork() == 0:
            be_rank(globals()[sys.argv[1]], **seat)
    sys.exit(any([os.wait()[1] for _ in seats]))
