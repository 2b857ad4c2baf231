"""Runs quantised_race on shared memory, and between network namespaces."""

import os
import secrets
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "scripts"))
from hosts import can_isolate, hosts  # noqa: E402

__all__ = ["can_isolate", "on_one_host", "on_two_hosts"]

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
    with hosts(2, rate=rate, isolate=True) as pair:
        counter = f"/sys/class/net/{pair[0].interface}/statistics/tx_bytes"
        command = [str(programs / "quantised_race"), *["--sent", counter] * sent, *map(str, sizes)]
        job = {
            "WORLD_SIZE": str(2 * each),
            "LOCAL_WORLD_SIZE": str(each),
            "MASTER_ADDR": pair[0].ipv4,
            "MASTER_PORT": "29500",
            "TUTTI_SECRET": secrets.token_hex(16),
        }
        ranks = [
            subprocess.Popen(
                [*pair[rank // each].prefix, *command],
                env={**os.environ, **job, "RANK": str(rank), "LOCAL_RANK": str(rank % each)},
                stdout=subprocess.PIPE,
                text=True,
            )
            for rank in range(2 * each)
        ]
        outputs = [rank.communicate()[0] for rank in ranks]
    for rank in ranks:
        if rank.returncode != 0:
            raise subprocess.CalledProcessError(rank.returncode, command)
    return _parse(outputs[0])
