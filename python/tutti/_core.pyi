from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

ALL_REDUCE: int
REDUCE: int
BROADCAST: int
ALL_GATHER: int
ALL_GATHER_V: int
REDUCE_SCATTER: int
REDUCE_SCATTER_V: int
ALL_TO_ALL: int
ALL_TO_ALL_V: int
GATHER: int
SCATTER: int
BARRIER: int
SEND: int
RECV: int

class Request:
    @property
    def result(self) -> tuple[int, int, int] | None: ...
    def finish_within(self, seconds: float, /) -> bool: ...

class Communicator:
    def run(
        self,
        kind: int,
        source: object,
        target: object,
        op: str | None,
        peer: int,
        tag: int,
        send_rows: Sequence[int] | None,
        recv_rows: Sequence[int] | None,
        /,
    ) -> tuple[int, int, int] | None: ...
    def start(
        self,
        kind: int,
        source: object,
        target: object,
        op: str | None,
        peer: int,
        tag: int,
        send_rows: Sequence[int] | None,
        recv_rows: Sequence[int] | None,
        /,
    ) -> Request: ...
    def refuse(self, kind: int, /) -> None: ...
    def split(self, color: int, key: int, /) -> Communicator | None: ...
    def subgroup(self, ranks: Sequence[int], /) -> Communicator: ...
    def shrink(
        self, exclude: Sequence[int], abort: bool, without_majority: bool, timeout: float, /
    ) -> Communicator | None: ...
    def grow(
        self, id: bytes, count: int, timeout: float, rendezvous: str | None, /
    ) -> Communicator: ...
    def merge(
        self, id: bytes, count: int, timeout: float, rendezvous: str | None, /
    ) -> Communicator: ...
    def abort(self, reason: str, /) -> None: ...
    def check(self) -> None: ...
    def set_timeout(self, seconds: float, /) -> None: ...
    def set_algorithm(self, algorithm: str, /) -> None: ...
    def close(self) -> None: ...
    def rank(self) -> int: ...
    def size(self) -> int: ...
    def host(self, rank: int, /) -> int: ...
    def parent_rank(self, rank: int, /) -> int: ...

def join(
    id: bytes | None,
    table: str | None,
    rank: int,
    size: int,
    name: str | None,
    timeout: float,
    setup_timeout: float,
    rendezvous: str | None,
    secret: str | None,
    host: str | None,
    local_size: int,
    is_newcomer: bool,
    /,
) -> Communicator: ...
def unique_id(name: str | None, /) -> bytes: ...
def key_pair() -> tuple[bytes, bytes]: ...
def seal(id: bytes, public_key: bytes, /) -> bytes: ...
def unseal(sealed: bytes, private_key: bytes, /) -> bytes: ...
def allocate(bytes: int, /) -> NDArray[np.uint8]: ...
def version() -> str: ...
