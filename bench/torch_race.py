"""Time torch.distributed.all_reduce on Tutti and on Gloo, in turn, in the same processes."""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import cast

import torch
import torch.distributed as dist
from on_hosts import run_on_two_hosts
from torch.multiprocessing.spawn import start_processes

import tutti

SIZES = (8, 128, 1 << 10, 8 << 10, 32 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20, 64 << 20)
DTYPES = (torch.float32, torch.bfloat16)
ROUNDS = 5
GLOO, TUTTI, SHARED, NOTHING = "Gloo", "Tutti", "Tutti, tutti.empty", "does nothing"

Results = dict[tuple[torch.dtype, int], dict[str, float]]  # microseconds, by contestant


def median_us(tensor: torch.Tensor, group: dist.ProcessGroup, expected: int) -> float:
    """The input is rewritten and the ranks are lined up before each call; neither is timed."""
    token, times = torch.zeros(1), []
    for _ in range(max(2, min(40, (32 << 20) // tensor.nbytes))):
        tensor.fill_(1)
        dist.all_reduce(token, group=group)
        start = time.perf_counter()
        dist.all_reduce(tensor, group=group)
        times.append(time.perf_counter() - start)
    if not (tensor == expected).all():
        raise RuntimeError(f"{dist.get_backend(group)} gave a wrong sum")
    return statistics.median(times) * 1e6


def race(ranks: int) -> Results:
    groups = (dist.new_group(backend=name) for name in ("gloo", "tutti", "fake"))
    gloo, ours, nothing = (cast(dist.ProcessGroup, group) for group in groups)
    results: Results = {}
    for dtype in DTYPES:
        for size in SIZES:
            tensor = torch.empty(size // dtype.itemsize, dtype=dtype)
            contestants = {
                GLOO: (tensor, gloo, ranks),
                TUTTI: (tensor, ours, ranks),
                SHARED: (tutti.empty(tensor.shape, dtype=dtype), ours, ranks),
            }
            if size == SIZES[0]:
                contestants[NOTHING] = (tensor, nothing, 1)
            rounds = [[median_us(*each) for each in contestants.values()] for _ in range(ROUNDS)]
            medians = map(statistics.median, zip(*rounds, strict=True))
            results[dtype, size] = dict(zip(contestants, medians, strict=True))
    return results


def name_of(size: int) -> str:
    scale = (size.bit_length() - 1) // 10
    return f"{size >> 10 * scale} {('B', 'KiB', 'MiB')[scale]}"


def print_table(results: Results, title: str) -> None:
    print(f"{title}, microseconds a call")
    columns = ("type", "size", GLOO, TUTTI, "ratio", "tutti.empty", "ratio", NOTHING)
    print("".join(f"{column:>13}" for column in columns))
    for (dtype, size), us in results.items():
        cells = [str(dtype).removeprefix("torch."), name_of(size), f"{us[GLOO]:.1f}"]
        for name in (TUTTI, SHARED):
            cells += [f"{us[name]:.1f}", f"{us[GLOO] / us[name]:.1f}"]
        cells += [f"{us[NOTHING]:.1f}"] if NOTHING in us else []
        print("".join(f"{cell:>13}" for cell in cells))


def plot(results: Results, title: str, path: Path) -> None:
    from matplotlib.figure import Figure
    from plots import BLUE, GREY, ORANGE, declutter, save

    figure = Figure(figsize=(10, 4.2), layout="constrained")
    figure.suptitle(f"{title}. Lower is better; the labels are Gloo's time over Tutti's.")
    panels = figure.subplots(1, len(DTYPES), sharey=True, squeeze=False)[0]
    for axes, dtype in zip(panels, DTYPES, strict=True):
        rows = [results[dtype, size] for size in SIZES]
        styles = ((GLOO, GREY, "o-"), (TUTTI, BLUE, "o-"), (SHARED, ORANGE, ".--"))
        for name, color, style in styles:
            axes.loglog(SIZES, [us[name] for us in rows], style, color=color, label=name, ms=4)
        for size, us in zip(SIZES, rows, strict=True):
            ratio = us[GLOO] / us[TUTTI]
            label = f"{ratio:.0f}×" if ratio >= 10 else f"{ratio:.1f}×"
            axes.text(size / 1.4, us[GLOO] * 1.5, label, color=BLUE, ha="center", size=9)
        ticks = [8, 1 << 10, 32 << 10, 1 << 20, 64 << 20]
        axes.set_xticks(ticks, [name_of(size) for size in ticks])
        axes.set_yticks(
            [10**n for n in range(1, 6)], ["10 µs", "100 µs", "1 ms", "10 ms", "100 ms"]
        )
        axes.set(
            title=str(dtype).removeprefix("torch."), xlabel="size of the tensor", xlim=(1.5, None)
        )
        axes.margins(y=0.08)
        declutter(axes)
    panels[0].set_ylabel("time a call")
    panels[0].legend(frameon=False, loc="upper left")
    save(figure, path)


def run_rank(rank: int, options: argparse.Namespace, meeting: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("tutti", meeting, rank=rank, world_size=options.ranks)
    results = race(options.ranks)
    dist.barrier()
    dist.destroy_process_group()
    if rank != 0:
        return
    version, cores = torch.__version__.partition("+")[0], len(os.sched_getaffinity(0))
    title = f"all_reduce in PyTorch {version}, {options.ranks} ranks on {cores} cores"
    print_table(results, title)
    if options.plot:
        plot(results, title, options.plot)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2, choices=range(2, 129), metavar="N")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="also draw the result")
    parser.add_argument("--tcp", action="store_true", help="Tutti too uses loopback TCP")
    parser.add_argument(
        "--hosts", action="store_true", help="2 ranks in two network namespaces; Tutti encrypts"
    )
    parser.add_argument("--as-host", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.hosts:
        command = ["env", "GLOO_SOCKET_IFNAME=eth0", sys.executable, __file__, "--as-host"]
        return print(run_on_two_hosts(lambda _first: command, None, each=1), end="")
    if options.as_host:
        return run_rank(int(os.environ["RANK"]), options, "env://")
    if options.tcp:
        os.environ["TUTTI_TRANSPORT"] = "tcp"
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        arguments = options, f"file://{folder}/store"
        start_processes(run_rank, arguments, options.ranks, start_method="fork")  # type: ignore[no-untyped-call]


if __name__ == "__main__":
    main()
