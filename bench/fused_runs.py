"""Runs fused_race on two ranks, each on a core of its own."""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "scripts"))
from hosts import hosts  # noqa: E402

KINDS = ("all_reduce", "reduce_scatter", "all_gather")
ROWS = (1, 4, 16, 64, 256, 1024, 4096, 16384)

Shape = tuple[int, int, int]  # m, k, n


@dataclass(frozen=True)
class Pair:
    program: Path
    cores: Sequence[str]
    places: Sequence[Sequence[str]]  # the start of each rank's command

    def race(self, kind: str, seconds: float, shapes: Sequence[Shape]) -> list[dict[str, float]]:
        """A row of figures for each shape."""
        command = [str(self.program), kind, "float32", str(seconds)]
        command += [",".join(map(str, shape)) for shape in shapes]
        ranks = [
            subprocess.Popen(
                [*place, f"RANK={rank}", "WORLD_SIZE=2", "taskset", "-c", core, *command],
                stdout=subprocess.PIPE,
                text=True,
            )
            for rank, (place, core) in enumerate(zip(self.places, self.cores, strict=True))
        ]
        outputs = [rank.communicate()[0] for rank in ranks]
        for rank in ranks:
            if rank.returncode != 0:
                raise subprocess.CalledProcessError(rank.returncode, command)
        print(outputs[0], end="", flush=True)
        header, *rows = (line.split() for line in outputs[0].splitlines())
        return [dict(zip(header, map(float, row), strict=True)) for row in rows]

    def worst_ratio(self, kind: str) -> float:
        """The fused call's time over the separate calls', at the worst number of rows."""
        return max(row["ratio"] for row in self.race(kind, 1, [(m, 1024, 1024) for m in ROWS]))

    def hidden(self, kind: str, rows: int = 1024, width: int = 2048) -> float:
        """The share of the transfer that is hidden, where the product takes as long as it does."""

        # The extent that the transfer does not depend on sets the product's time.
        def run(m: int, extent: int) -> dict[str, float]:
            k, n = (width, extent) if kind == "all_gather" else (extent, width)
            return self.race(kind, 0, [(m, k, n)])[0]

        # A product that is shorter cannot hide all of the transfer, and a longer one flatters.
        extent = 1024
        for m in (rows // 4, rows, rows, rows, rows):
            row = run(m, extent)
            balance = row["separate"] / row["transfer"] - 1  # from more rounds than "product"
            if m == rows and abs(balance - 1) <= 0.1:
                return row["hidden"]
            extent = max(round(extent / balance / 16), 1) * 16
        sys.exit("The product's time varies too much. Run this on an idle machine.")


def on_one_host(program: Path, cores: Sequence[str]) -> Pair:
    place = ["env", "LOCAL_WORLD_SIZE=2", f"TUTTI_JOB_ID=fused-{os.getpid()}"]
    return Pair(program, cores, [place, place])


@contextmanager
def on_two_hosts(program: Path, cores: Sequence[str], rate: str) -> Iterator[Pair]:
    with hosts(2, rate=rate, isolate=True) as pair:
        job = ["LOCAL_WORLD_SIZE=1", f"MASTER_ADDR={pair[0].ipv4}", "MASTER_PORT=29500"]
        job.append(f"TUTTI_SECRET={secrets.token_hex(16)}")
        yield Pair(program, cores, [[*host.prefix, "env", *job] for host in pair])
