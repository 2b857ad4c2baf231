"""Train with DistributedDataParallel, and go on when a rank is killed.

python examples/torch_recover.py --ranks 4 --kill 0

It starts its own ranks, because torchrun ends a job as soon as one of them dies.
"""

import argparse
import multiprocessing
import os
import signal
import socket
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch_ddp import CLASSES, spirals

import tutti


def catch_up(step: int, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Some ranks may have finished the step that failed on the others. All take their state."""
    steps = [0] * dist.get_world_size()
    dist.all_gather_object(steps, step)
    state = [model.state_dict(), optimizer.state_dict()]
    dist.broadcast_object_list(state, steps.index(max(steps)))
    model.load_state_dict(state[0])
    optimizer.load_state_dict(state[1])
    return max(steps)


def train(born_as: int, port: int, options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(born_as)
    dist.init_process_group("tutti", f"tcp://127.0.0.1:{port}", None, options.ranks, born_as)
    layers = nn.Linear(2, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, CLASSES)
    model = nn.Sequential(*layers)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    step = 0
    parallel: nn.Module
    while True:
        try:
            step = catch_up(step, model, optimizer)
            parallel = DistributedDataParallel(model)  # a wrapper belongs to one group
            while step < options.steps:
                if born_as == options.kill and step == options.steps // 4:
                    os.kill(os.getpid(), signal.SIGKILL)
                points, labels = spirals(64)
                optimizer.zero_grad()
                torch.autograd.backward(nn.functional.cross_entropy(parallel(points), labels))
                optimizer.step()
                step += 1
            dist.barrier()
            break
        except RuntimeError:  # DDP passes on a DistBackendError as its base class
            if tutti.culprit() is None:
                raise
        parallel = model  # drops the wrapper, and with it its hooks on the parameters
        lost = tutti.recover()
        if dist.get_rank() == 0:
            print(f"step {step}: lost ranks {lost}, and {dist.get_world_size()} go on", flush=True)

    if dist.get_rank() == 0:
        points, labels = spirals(3000)
        accuracy = (model(points).argmax(dim=1) == labels).float().mean()
        print(f"{dist.get_world_size()} ranks ended step {step}: accuracy {accuracy:.3f}")
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train on through a killed rank.")
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--kill", type=int, default=0, help="the rank that dies")
    parser.add_argument("--steps", type=int, default=400)
    options = parser.parse_args()
    if options.ranks < 2 or not 0 <= options.kill < options.ranks:
        parser.error("give at least 2 ranks, and kill one of them")

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=train, args=(r, port, options)) for r in range(options.ranks)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    sys.exit(any(rank.exitcode for r, rank in enumerate(ranks) if r != options.kill))


if __name__ == "__main__":
    main()
