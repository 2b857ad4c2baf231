"""Creates the backend of a process group. Its ranks find each other through PyTorch's store."""

from __future__ import annotations

import json
import math
import os
import secrets
import signal
import time
from collections.abc import Callable
from pathlib import Path

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store, _DistributedBackendOptions

from tutti import _core, _recovery, _shim


def _host() -> str:
    """What ranks must have in common to meet on a Unix socket, and be allowed to."""
    kernel = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{kernel} {os.readlink('/proc/self/ns/net')} {os.environ.get('TUTTI_HOST', '')}"


class _Introduction:
    """Gives the ranks of a new group an id to meet under, and tells them each other's hosts.

    The store may hold keys of an earlier group, or of an attempt that crashed half-way. So nothing
    is believed unless its key has a random word from this attempt: each guest asks with its own,
    and rank 0 answers with the group's.
    """

    def __init__(self, store: Store, rank: int, size: int, timeout: float) -> None:
        self.store = PrefixStore("tutti", store)
        self.rank, self.size, self.timeout = rank, size, timeout
        self.deadline = time.monotonic() + timeout

    def lead(self) -> tuple[bytes, list[str]]:
        name, hosts = secrets.token_hex(16), {0: _host()}
        answered: set[str] = set()

        def missing() -> list[int]:
            for guest in range(1, self.size):
                if guest in hosts:
                    continue
                if host := self._peek(f"{name}/host/{guest}"):
                    hosts[guest] = host
                elif (word := self._peek(f"ask/{guest}")) and word not in answered:
                    self.store.set(f"{word}/name", name)
                    answered.add(word)
            return [guest for guest in range(self.size) if guest not in hosts]

        self._await(missing)
        meeting, roster = _core.unique_id(None), [hosts[rank] for rank in range(self.size)]
        self.store.set(f"{name}/hosts", json.dumps([meeting.hex(), roster]))
        return meeting, roster

    def follow(self) -> tuple[bytes, list[str]]:
        word = secrets.token_hex(16)
        self.store.set(f"ask/{self.rank}", word)
        self._await(lambda: [] if self.store.check([f"{word}/name"]) else [0])
        name = self.store.get(f"{word}/name").decode()
        self.store.set(f"{name}/host/{self.rank}", _host())

        def missing() -> list[int]:
            if self.store.check([f"{name}/hosts"]):
                return []
            if time.monotonic() < self.deadline:
                return [0]
            guests = range(1, self.size)
            return [rank for rank in guests if not self.store.check([f"{name}/host/{rank}"])] or [0]

        self._await(missing)
        meeting, roster = json.loads(self.store.get(f"{name}/hosts"))
        return bytes.fromhex(meeting), roster

    def _peek(self, key: str) -> str | None:
        return self.store.get(key).decode() if self.store.check([key]) else None

    def _await(self, missing: Callable[[], list[int]]) -> None:
        """Polls, since Ctrl-C does not interrupt the store's own wait."""
        began = time.monotonic()
        while True:
            now = time.monotonic()
            if not (ranks := missing()):
                return
            if now >= self.deadline:
                raise dist.DistBackendError(
                    f"rank {self.rank} of {self.size}: set-up timed out after {self.timeout:g} s "
                    f"waiting for rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}. "
                    "Check that every rank creates the same groups in the same order."
                )
            time.sleep(min(0.05, 1e-4 + (now - began) / 8))


def _timeout(options: _DistributedBackendOptions) -> float:
    """The group's timeout in seconds. TUTTI_TIMEOUT takes the place of PyTorch's default."""
    seconds = options.timeout.total_seconds()
    if options.timeout == dist.default_pg_timeout and (text := os.environ.get("TUTTI_TIMEOUT")):
        try:
            seconds = float(text)
        except ValueError:
            raise ValueError(f'TUTTI_TIMEOUT is "{text}". Set it to a number of seconds.') from None
    return seconds if seconds > 0 else math.inf


def create(options: _DistributedBackendOptions) -> object:
    shim = _shim.load()
    rank, size, timeout = options.group_rank, options.group_size, _timeout(options)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        shim.watch_ctrl_c()
    if backend := _recovery.without_store(options.global_ranks_in_group, timeout):
        return backend
    introduction = _Introduction(options.store, rank, size, timeout)
    meeting, hosts = introduction.lead() if rank == 0 else introduction.follow()
    local_size = hosts.count(hosts[rank])
    return shim.join(meeting, rank, size, local_size, f"group {options.group_id}", timeout)
