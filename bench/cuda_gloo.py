"""Gloo's all-reduce of CUDA tensors, with the sizes and in the format of cuda_race.

Gloo copies through the host and cannot be captured, so its ranks are processes and the host times
each call, until the stream has finished it.
"""

import argparse
import os
import statistics
import tempfile
import time

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import start_processes

SIZES = (8, 1 << 10, 32 << 10, 1 << 20, 64 << 20, 256 << 20)


def race(rank: int, options: argparse.Namespace, store: str) -> None:
    dist.init_process_group("gloo", f"file://{store}", None, options.ranks, rank)
    for size in (size for size in SIZES if size <= options.most_mib << 20):
        tensor, times = torch.empty(size // 4, device=options.device), []
        for _ in range(31 if size <= 1 << 20 else 3):
            tensor.fill_(rank + 1)[0].item()  # reading a value waits for the stream
            dist.barrier()
            start = time.perf_counter()
            dist.all_reduce(tensor)
            if tensor.is_cuda:
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
            if not (tensor == sum(range(options.ranks + 1))).all():
                raise RuntimeError("Gloo gave a wrong sum")
        dist.all_reduce(slowest := torch.tensor(statistics.median(times)), dist.ReduceOp.MAX)
        if rank == 0:
            print(f"gloo {options.ranks} {size} {float(slowest) * 1e6:.2f}", flush=True)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description="Time Gloo's all-reduce of CUDA tensors.")
    parser.add_argument("ranks", type=int)
    parser.add_argument("most_mib", type=int, nargs="?", default=256)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        arguments = options, f"{folder}/store"
        start_processes(race, arguments, options.ranks, start_method="fork")  # type: ignore[no-untyped-call]


if __name__ == "__main__":
    main()
