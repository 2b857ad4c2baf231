"""Train a classifier with DistributedDataParallel.

tutti run -n 2 -- python examples/torch_ddp.py
torchrun --standalone --nproc-per-node 2 examples/torch_ddp.py
"""

import argparse
import time

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

CLASSES = 3


def spirals(count: int) -> tuple[Tensor, Tensor]:
    """Points on interleaved spirals, and which spiral each lies on."""
    labels, radius = torch.randint(CLASSES, (count,)), 0.1 + torch.rand(count)
    angle = 2 * torch.pi * labels / CLASSES + 5 * radius + 0.2 * torch.randn(count)
    return torch.stack([radius * angle.cos(), radius * angle.sin()], dim=1), labels


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a classifier with DDP.")
    parser.add_argument("--backend", default="tutti")
    parser.add_argument("--steps", type=int, default=500)
    options = parser.parse_args()

    dist.init_process_group(options.backend)  # nothing else here knows about Tutti
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(rank)  # each rank draws its own data

    layers = nn.Linear(2, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, CLASSES)
    model = DistributedDataParallel(nn.Sequential(*layers))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    began = time.perf_counter()
    for _ in range(options.steps):
        points, labels = spirals(64)
        torch.autograd.backward(nn.functional.cross_entropy(model(points), labels))
        optimizer.step()
        optimizer.zero_grad()
    rate = options.steps / (time.perf_counter() - began)

    points, labels = spirals(1000)
    correct = (model.module(points).argmax(dim=1) == labels).sum()
    dist.all_reduce(correct)
    if rank == 0:
        accuracy = int(correct) / (size * len(labels))
        print(f"{size} ranks on {options.backend}: accuracy {accuracy:.3f}, {rate:.0f} steps/s")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
