"""Prints the times that `tutti show` predicts beside those that `tutti bench` measures.

The hosts are network namespaces on links of 1 Gbit/s, which needs root. The model gets that rate,
and as its cost of a send the measured time of the smallest all-reduce between two ranks.
"""

import argparse
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "scripts"))

from hosts import Host, can_isolate, hosts  # noqa: E402

SIZES = ["-b", "64", "-e", "16M", "-f", "64"]
# The collective, the hosts, and the ranks on each.
CASES = [
    ("all_reduce", 2, 1),
    ("all_reduce", 2, 2),
    ("all_reduce", 4, 1),
    ("all_gather", 2, 2),
    ("all_to_all", 2, 2),
]
MICROSECONDS = {"µs": 1, "ms": 1e3, "s": 1e6}


def measure(tutti: Path, collective: str, made: list[Host], each: int) -> dict[int, float]:
    """Microseconds, out of place, by the bytes of a rank's larger buffer."""
    size = len(made) * each
    with ExitStack() as stack:
        ranks = []
        for rank in range(size):
            job = {"RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": each}
            variables = {name: str(value) for name, value in job.items()}
            variables |= {"MASTER_ADDR": made[0].ipv4, "MASTER_PORT": "29500"}
            variables |= {"TUTTI_JOB_ID": f"model-{os.getpid()}", "TUTTI_TIMEOUT": "20"}
            command = [*made[rank // each].prefix, str(tutti), "bench", collective, *SIZES]
            process = subprocess.Popen(
                command, env=os.environ | variables, stdout=subprocess.PIPE, text=True
            )
            ranks.append(stack.enter_context(process))
        table = ranks[0].communicate()[0]
    if any(rank.returncode != 0 for rank in ranks):
        sys.exit(f"{collective} failed, or gave a wrong result")
    rows = [line.split() for line in table.splitlines() if line and not line.startswith("#")]
    return {int(row[0]): float(row[5]) for row in rows}


def predict(tutti: Path, collective: str, layout: str, block: int, overhead: float) -> float:
    call = [collective, "--hosts", layout, "--bytes", str(block), "--time"]
    network = ["--network-bandwidth=0.125", "--network-latency=0", f"--network-overhead={overhead}"]
    text = subprocess.check_output([str(tutti), "show", *call, *network], encoding="utf-8")
    ((number, unit),) = re.findall(r"predicts (\S+) (\w+)\.", text)
    return float(number) * MICROSECONDS[unit]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tutti", type=Path, default=ROOT / "build" / "release" / "bin" / "tutti")
    tutti = parser.parse_args().tutti
    if not can_isolate():
        sys.exit("This needs network namespaces. Run it as root, with iproute2.")

    overhead = None
    print(f"{'collective':<12}{'hosts':>6}{'bytes':>10}{'measured':>11}{'model':>11}{'ratio':>7}")
    for collective, count, each in CASES:
        with hosts(count, rate="1gbit") as made:
            times = measure(tutti, collective, made, each)
        overhead = overhead or times[min(times)]
        layout = f"{count}x{each}"
        for size, measured in times.items():
            block = size if collective == "all_reduce" else size // (count * each)
            model = predict(tutti, collective, layout, block, overhead)
            figures = f"{measured:>11.1f}{model:>11.1f}{measured / model:>7.2f}"
            print(f"{collective:<12}{layout:>6}{size:>10}{figures}", flush=True)


if __name__ == "__main__":
    main()
