"""Runs a benchmark's ranks on two network namespaces."""

import os
import secrets
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "scripts"))
from hosts import Host, can_isolate, hosts  # noqa: E402

__all__ = ["Host", "can_isolate", "run_on_two_hosts"]


def run_on_two_hosts(command_for: Callable[[Host], list[str]], rate: str | None, each: int) -> str:
    """Gives rank 0's output. `command_for` is told the first host; a host has `each` ranks."""
    with hosts(2, rate=rate, isolate=True) as pair:
        command = command_for(pair[0])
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
    return outputs[0]
