"""How the ranks of a new process group find each other through PyTorch's store."""

from __future__ import annotations

import json
import os
import secrets
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

from tutti import _core

# A longer one between two polls means that the job was suspended, which is nobody's fault.
_LONGEST_GAP = 0.5
_SAME_GROUPS = "Check that every rank creates the same groups in the same order."

# A global rank, or a handle in a reconfiguration.
Member = int | str


def _host() -> str:
    """What ranks must have in common to meet on a Unix socket, and be allowed to."""
    kernel = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    network, label = os.readlink("/proc/self/ns/net"), os.environ.get("TUTTI_HOST", "")
    return f"{kernel} {network} {os.geteuid()} {label}"


class Outcome(NamedTuple):
    """A random word that only this group has, the id to meet under, and each rank's host."""

    word: str
    id: bytes
    hosts: list[str]


class Introduction:
    """Gives the ranks of a new group an id to meet under, and tells them each other's hosts.

    PyTorch names groups by counting them, so ranks that list different members may have one name.
    Keys therefore hold global ranks, and each rank posts the members that it was given.

    The store may also hold keys of an earlier group, or of an attempt that crashed half-way. So
    nothing is believed unless it has a random word from this attempt: each guest asks with its own,
    and the first member answers with the group's. `world_word` is that of the default group, if
    Tutti made it. It vouches for the post of a member who will never answer.

    Whoever reaches the store can read it. So the id, which holds the group's secret, is sealed for
    each guest, with a key from that guest's reply.
    """

    def __init__(
        self, store: Store, members: Sequence[Member], rank: int, timeout: float, world_word: str
    ) -> None:
        self.store = PrefixStore("tutti", store)
        self.members, self.me = list(members), members[rank]
        self.timeout = self.time_left = timeout
        self.public_key, self.private_key = _core.key_pair()
        self.post = {"word": secrets.token_hex(16), "members": self.members, "world": world_word}
        self._put(f"post/{self.me}", self.post)

    def meet(self) -> Outcome:
        return self._lead() if self.me == self.members[0] else self._follow()

    def _lead(self) -> Outcome:
        word, hosts = str(self.post["word"]), {self.me: _host()}
        answered: set[str] = set()
        meeting = _core.unique_id(None)

        def missing() -> list[Member]:
            # Only the leader of another list answers a leader.
            if answer := self._peek(f"{word}/answer"):
                self._reply_to(answer)
            for guest in self.members:
                if guest in hosts:
                    continue
                if reply := self._peek(f"{word}/reply/{guest}"):
                    self._compare(guest, reply)
                    hosts[guest] = reply["host"]
                    sealed = _core.seal(meeting, bytes.fromhex(reply["key"]))
                    self.store.set(f"{word}/id/{guest}", sealed.hex())
                elif (post := self._post_of(guest)) and post["word"] not in answered:
                    self._put(f"{post['word']}/answer", {**self.post, "rank": self.me})
                    answered.add(post["word"])
            return [guest for guest in self.members if guest not in hosts]

        self._await(missing)
        roster = [hosts[member] for member in self.members]
        self._put(f"{word}/outcome", {"hosts": roster})
        return Outcome(word, meeting, roster)

    def _follow(self) -> Outcome:
        first, asked = self.members[0], f"{self.post['word']}/answer"

        def unanswered() -> list[Member]:
            self._post_of(first)
            return [] if self._has(asked) else [first]

        self._await(unanswered)
        answer = self._peek(asked)
        word = answer["word"]
        self._reply_to(answer)

        def missing() -> list[Member]:
            if self._has(f"{word}/outcome"):
                return []
            if self.time_left > 0:
                return [first]
            guests = self.members[1:]
            return [guest for guest in guests if not self._has(f"{word}/reply/{guest}")] or [first]

        self._await(missing)
        outcome = self._peek(f"{word}/outcome")
        if "failure" in outcome:
            self._fail(outcome["failure"])
        sealed = bytes.fromhex(self.store.get(f"{word}/id/{self.me}").decode())
        return Outcome(word, _core.unseal(sealed, self.private_key), outcome["hosts"])

    def _reply_to(self, answer: dict[str, Any]) -> None:
        reply = {"members": self.members, "host": _host(), "key": self.public_key.hex()}
        self._put(f"{answer['word']}/reply/{self.me}", reply)
        self._compare(answer["rank"], answer)

    def _post_of(self, member: Member) -> Any:
        """The member's post, if any. Fails if that is of this attempt and cannot be agreed with."""
        post = self._peek(f"post/{member}")
        if post and self.post["world"] and post["world"] == self.post["world"]:
            self._compare(member, post)
            if "failure" in post:
                self._fail(post["failure"])
        return post

    def _compare(self, member: Member, said: dict[str, Any]) -> None:
        if said["members"] != self.members:
            self._fail(
                f"the ranks disagree on the group's members: rank {self.me} lists {self.members}, "
                f"but rank {member} lists {said['members']}. {_SAME_GROUPS}"
            )

    def _fail(self, cause: str) -> NoReturn:
        """Tells the guests that wait for this rank, and those that are yet to come."""
        self._put(f"{self.post['word']}/outcome", {"failure": cause})
        self._put(f"post/{self.me}", {**self.post, "failure": cause})
        raise dist.DistBackendError(f"rank {self.me}: set-up: {cause}")

    # A store that is written in Python need not have `check`, and `get` waits for a key that is
    # missing. So a counter beside each key says whether it is there.

    def _put(self, key: str, value: object) -> None:
        self.store.set(key, json.dumps(value))
        self.store.add(f"{key}/count", 1)

    def _has(self, key: str) -> bool:
        return self.store.add(f"{key}/count", 0) > 0

    def _peek(self, key: str) -> Any:
        return json.loads(self.store.get(key)) if self._has(key) else None

    def _await(self, missing: Callable[[], list[Member]]) -> None:
        """Polls, since Ctrl-C does not interrupt the store's own wait."""
        began = last = time.monotonic()
        while True:
            now = time.monotonic()
            self.time_left -= min(now - last, _LONGEST_GAP)
            last = now
            if not (ranks := missing()):
                return
            if self.time_left <= 0:
                raise dist.DistBackendError(
                    f"rank {self.me}: set-up timed out after {self.timeout:g} s waiting for "
                    f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}. {_SAME_GROUPS}"
                )
            time.sleep(min(0.05, 1e-4 + (now - began) / 8))
