"""Train through a rank that is killed, started again, and handed the current state.

python examples/grow.py --ranks 4 --kill 0
"""

import argparse
import multiprocessing
import os
import signal
import sys

import numpy as np
from numpy.typing import NDArray

import tutti

TRUTH = np.linspace(-1, 1, 32)


def gradient(weights: NDArray[np.float64], dice: np.random.Generator) -> NDArray[np.float64]:
    """Of a linear model's squared error, on a batch of this rank's own."""
    points = dice.normal(size=(64, len(TRUTH)))
    return points.T @ (points @ (weights - TRUTH)) / len(points)


def catch_up(comm: tutti.Communicator, step: int, weights: NDArray[np.float64]) -> int:
    """All take the state of a rank that is furthest ahead. A newcomer is at step -1."""
    steps = comm.all_gather(np.array([step])).ravel()
    # Into a copy, since a call that fails leaves its output unspecified.
    weights[:] = comm.broadcast(weights.copy(), int(steps.argmax()))
    return int(steps.max())


def train(born_as: int | None, meeting: bytes, door: bytes, options: argparse.Namespace) -> None:
    """`born_as` is None for the process that takes a dead one's place."""
    if born_as is None:
        comm, step = tutti.join(door), -1
    else:
        comm, step = tutti.init(id=meeting, rank=born_as, size=options.ranks), 0
    weights, dice = np.zeros_like(TRUTH), np.random.default_rng()

    while True:
        try:
            if comm.size < options.ranks:
                # A job that cannot wait would pass a short timeout, and try again some steps later.
                grown = comm.grow(door, options.ranks - comm.size)
                comm.close()
                comm = grown
            step = catch_up(comm, step, weights)
            if born_as is None:
                print(f"step {step}: rank {comm.rank} has joined", flush=True)
            while step < options.steps:
                if born_as == options.kill and step == options.steps // 4:
                    os.kill(os.getpid(), signal.SIGKILL)
                weights -= 0.05 * comm.all_reduce(gradient(weights, dice), "average")
                step += 1
            break
        except tutti.PeerLostError:
            with comm:
                comm = comm.shrink()

    if born_as is None:
        error = np.abs(weights - TRUTH).max()
        print(f"{comm.size} ranks ended step {step}: largest error {error:.5f}")
    comm.close()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train through a rank that is killed.")
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--kill", type=int, default=0, help="the rank that dies")
    parser.add_argument("--steps", type=int, default=400)
    options = parser.parse_args()
    if options.ranks < 2 or not 0 <= options.kill < options.ranks or options.steps < 1:
        parser.error("give at least 2 ranks and 1 step, and kill one of the ranks")

    ids = tutti.unique_id(), tutti.unique_id()
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=train, args=(r, *ids, options)) for r in range(options.ranks)]
    for rank in ranks:
        rank.start()
    ranks[options.kill].join()
    ranks[options.kill] = fork.Process(target=train, args=(None, *ids, options))
    ranks[options.kill].start()
    for rank in ranks:
        rank.join()
    sys.exit(any(rank.exitcode for rank in ranks))


if __name__ == "__main__":
    main()
