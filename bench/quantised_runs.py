"""Runs quantised_race on shared memory, and between network namespaces."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from on_hosts import Host, run_on_two_hosts

# By the bytes of the float32 values, then by way.
Table = dict[int, dict[str, float]]


def _parse(output: str) -> Table:
    print(output, end="", flush=True)
    (_, *ways), *rows = (line.split() for line in output.splitlines())
    return {int(size): dict(zip(ways, map(float, row), strict=True)) for size, *row in rows}


def on_one_host(programs: Path, sizes: Sequence[int]) -> Table:
    command = [str(programs / "tutti"), "run", "-n2", "--", str(programs / "quantised_race")]
    return _parse(subprocess.check_output([*command, *map(str, sizes)], text=True))


def on_two_hosts(
    programs: Path, sizes: Sequence[int], rate: str | None, each: int = 1, sent: bool = False
) -> Table:
    """With `each` ranks on a host. `sent` counts the bytes that leave the first, not the time."""

    def command(first: Host) -> list[str]:
        counter = f"/sys/class/net/{first.interface}/statistics/tx_bytes"
        return [str(programs / "quantised_race"), *["--sent", counter] * sent, *map(str, sizes)]

    return _parse(run_on_two_hosts(command, rate, each))
