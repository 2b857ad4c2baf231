"""One rank of a training program that asks for Gloo. frameworks_race.py runs it."""

from __future__ import annotations

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

WIDTH, LAYERS, ROWS, STEPS = 2560, 4, 16, 9  # a layer fills one of DDP's buckets of 25 MiB


def seconds(step: Callable[[], object]) -> float:
    dist.barrier()
    began = time.perf_counter()
    step()
    dist.barrier()
    return time.perf_counter() - began


def time_buckets() -> tuple[float, float]:
    """What reducing the buckets adds to the products between them, which keep every core busy."""
    wrapped = nn.parallel.DistributedDataParallel(perceptron(), gradient_as_bucket_view=True)
    for _ in range(2):  # DDP settles on its buckets in the second step
        wrapped(torch.ones(1, WIDTH)).sum().backward()
    buckets: list[Any] = [parameter.grad for parameter in wrapped.parameters()]
    square = torch.ones(1024, 1024)

    def step(reduces: bool) -> None:
        works = []
        for bucket in buckets:
            square @ square
            works += [dist.all_reduce(bucket, async_op=True)] if reduces else []
        for work in works:
            work.wait()

    added = []
    for _ in range(3 * STEPS):
        for bucket in buckets:
            bucket.fill_(1 + dist.get_rank())
        added.append(seconds(lambda: step(True)) - seconds(lambda: step(False)))
        if not all(bucket.eq(3).all() for bucket in buckets):
            raise RuntimeError("a sum is wrong")
    return statistics.median(added), 3


def perceptron() -> nn.Sequential:
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS)))


def time_training(kind: str) -> tuple[float, float]:
    layers = perceptron()
    model: nn.Module = layers
    if kind == "ddp":
        model = nn.parallel.DistributedDataParallel(layers)
    else:
        mesh = init_device_mesh("cpu", (2,))
        for module in [*layers, layers]:
            fully_shard(module, mesh=mesh)
    optimiser = torch.optim.SGD(model.parameters(), 0.01)
    inputs = torch.randn(2, ROWS, WIDTH)[dist.get_rank()]

    def step() -> None:
        optimiser.zero_grad()
        model(inputs).square().mean().backward()
        optimiser.step()

    times = [seconds(step) for _ in range(2 + STEPS)]
    return statistics.median(times[2:]), model(inputs).sum().item()


def main() -> None:
    dist.init_process_group("gloo")
    step, output = time_buckets() if sys.argv[1] == "buckets" else time_training(sys.argv[1])
    if dist.get_rank() == 0:
        print("RESULT", json.dumps({"rate": 1 / step, "output": output}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
