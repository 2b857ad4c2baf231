"""Time dispatch plus weighted combine, routing included, against Transformers' own method."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
import torch.distributed as dist
from figure import Figure
from on_hosts import can_isolate, run_on_two_hosts
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.multiprocessing.spawn import start_processes

from tutti import moe

HIDDEN, EXPERTS, TOP_K, DTYPE = 7168, 64, 8, torch.bfloat16
# By the tokens of a rank: the rounds, and the calls that each contestant makes in a round.
REPEATS = {1: (5, 40), 128: (5, 3), 2048: (3, 1)}
LINK_BYTES_PER_SECOND = 1e9 / 8
OURS, ON_GLOO, ON_TUTTI, LINK = "tutti.moe", "on Gloo", "on Tutti", "the link"

Layer = Callable[[Tensor, Tensor, Tensor], Tensor]
Results = dict[str, dict[str, float]]  # microseconds, by the tokens of a rank and by contestant


@dataclass
class Experts:
    """They return their rows. While `marks`, each first multiplies by its index plus one."""

    num_experts: int
    marks: bool = False

    def forward(self, rows: Tensor, local_experts: Tensor, _weights: object = None) -> Tensor:
        if not self.marks:
            return rows
        return rows.mul_(local_experts + dist.get_rank() * self.num_experts + 1)


def ours(experts: Experts) -> Layer:
    def layer(tokens: Tensor, choices: Tensor, weights: Tensor) -> Tensor:
        routing = moe.Routing(choices, EXPERTS)
        rows = routing.dispatch(tokens)
        if experts.marks:
            experts.forward(rows, torch.repeat_interleave(routing.expert_counts).unsqueeze(1))
        return routing.combine(rows, weights)

    return layer


def transformers_method() -> Any:
    from transformers.distributed.expert_parallel import AllToAllEP

    return AllToAllEP


def theirs(experts: Experts, backend: str) -> Layer:
    groups = dist.new_group(backend=backend), dist.new_subgroups(1, backend=backend)[0]
    meshes = (DeviceMesh.from_group(cast(dist.ProcessGroup, group), "cpu") for group in groups)
    return cast(Layer, transformers_method()(experts, *meshes))


def choose(tokens: int) -> Tensor:
    """All ranks' choices, which every rank draws alike."""
    return torch.rand(dist.get_world_size(), tokens, EXPERTS).topk(TOP_K).indices


def link_us(choices: Tensor) -> float:
    """Each token that the other host wants crosses once, and back. Both directions run at once."""
    is_for_second = choices.reshape(2, -1, TOP_K) >= EXPERTS // 2
    crossing = max(is_for_second[0].any(1).sum(), (~is_for_second[1]).any(1).sum())
    return 2 * int(crossing) * HIDDEN * DTYPE.itemsize / LINK_BYTES_PER_SECOND * 1e6


def checked_us(layer: Layer, tokens: Tensor, choices: Tensor, marked: bool = False) -> float:
    """The slowest rank's time for one call."""
    weights = torch.rand(choices.shape).softmax(-1).to(DTYPE)[dist.get_rank()]
    choices = choices[dist.get_rank()]
    dist.barrier()
    began = time.perf_counter()
    result = layer(tokens, choices, weights)
    slowest = torch.tensor(time.perf_counter() - began)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    factors = (weights.float() * (choices + 1 if marked else 1)).sum(1, keepdim=True)
    if not torch.allclose(result.float(), tokens * factors, rtol=0.02):
        raise RuntimeError(f"a result for {len(tokens)} tokens is wrong")
    return slowest.item() * 1e6


@torch.no_grad()
def race(sizes: list[int], on_link: bool) -> Results:
    torch.manual_seed(0)
    experts = Experts(EXPERTS // dist.get_world_size())
    layers = {OURS: ours(experts)}
    if not on_link:
        layers |= {ON_GLOO: theirs(experts, "gloo"), ON_TUTTI: theirs(experts, "tutti")}
    own = torch.Generator().manual_seed(1 + dist.get_rank())
    results: Results = {}
    for size in sizes:
        tokens = torch.randn(size, HIDDEN, generator=own).to(DTYPE)
        # The first call warms up, and shows that each row reaches the expert that it chose.
        experts.marks = True
        for layer in layers.values():
            checked_us(layer, tokens, choose(size), marked=True)
        experts.marks = False
        times: dict[str, list[float]] = {name: [] for name in [*layers, *[LINK] * on_link]}
        rounds, calls = REPEATS[size]
        for _ in range(rounds):
            batches = [choose(size) for _ in range(calls)]
            for name, layer in layers.items():
                times[name] += [checked_us(layer, tokens, choices) for choices in batches]
            if on_link:
                times[LINK] += map(link_us, batches)
        results[str(size)] = {name: statistics.median(all_us) for name, all_us in times.items()}
    return results


def run_rank(rank: int, ranks: int, sizes: list[int], folder: Path | None) -> None:
    """Without a `folder` to meet in, it is one of the ranks on two hosts."""
    torch.set_num_threads(1)
    meeting = f"file://{folder}/store" if folder else "env://"
    dist.init_process_group("tutti", meeting, rank=rank, world_size=ranks)
    results = json.dumps(race(sizes, on_link=folder is None))
    dist.barrier()
    dist.destroy_process_group()
    if folder is None:
        print(results)
    elif rank == 0:
        (folder / "results").write_text(results)


def shown(title: str, text: str) -> Results:
    results: Results = json.loads(text)
    print(f"{title}, microseconds")
    print("".join(f"{cell:>14}" for cell in ("tokens a rank", *next(iter(results.values())))))
    for size, us in results.items():
        print(f"{size:>14}" + "".join(f"{value:>14.0f}" for value in us.values()))
    print(flush=True)
    return results


def on_one_host(ranks: int, sizes: list[int]) -> Iterator[Figure]:
    transformers_method()  # imported once, before the ranks fork
    with tempfile.TemporaryDirectory() as folder:
        start_processes(run_rank, (ranks, sizes, Path(folder)), ranks, start_method="fork")  # type: ignore[no-untyped-call]
        results = shown(f"{ranks} ranks", Path(folder, "results").read_text())
    for size, us in results.items():
        for name, target in (ON_GLOO, 5), (ON_TUTTI, 2):
            title = f"{ranks} ranks, {size} tokens: speed over Transformers' method {name}"
            yield Figure(title, us[name] / us[OURS], "x", ">=", target)


def on_two_hosts(sizes: list[int]) -> Iterator[Figure]:
    if not can_isolate():
        yield Figure("link: network namespaces, which need root", 0, "", ">", 0)
        return
    command = [sys.executable, __file__, "--as-host", "--tokens", *map(str, sizes)]
    output = run_on_two_hosts(lambda _first: command, "1gbit", each=2)
    for size, us in shown("2 hosts of 2 ranks, 1 Gbit/s", output).items():
        title = f"1 Gbit/s, {size} tokens: time over that of the distinct rows"
        yield Figure(title, us[OURS] / us[LINK], "x", "<=", 1.15)


def main() -> int:
    places = ("2", "4", "link")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=places, default=places, help="ranks, or link")
    parser.add_argument("--tokens", nargs="+", type=int, choices=REPEATS, default=list(REPEATS))
    parser.add_argument("--as-host", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_host:
        run_rank(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), options.tokens, None)
        return 0
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    figures: list[Figure] = []
    for place in options.only:
        sizes = options.tokens
        figures += on_two_hosts(sizes) if place == "link" else on_one_host(int(place), sizes)
    print(*figures, sep="\n")
    return int(any(figure.missed() for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
