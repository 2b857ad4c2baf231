"""Collectives and messages on NumPy arrays, and on anything else that speaks DLPack."""

from __future__ import annotations

import math
import os
import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from tutti import _core
from tutti._memory import as_numpy
from tutti._window import Window


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


Array = SupportsDLPack | bytes | bytearray | memoryview
Op = Literal["sum", "product", "min", "max", "average", "and", "or", "xor"]
Shape = tuple[int, ...]
A = TypeVar("A", bound=Array)
T = TypeVar("T")


class Envelope(NamedTuple):
    """Where a message came from, and how many elements it had."""

    source: int
    tag: int
    length: int


class Request:
    """An operation that advances by itself. Leave its arrays alone until it has finished."""

    def __init__(self, request: _core.Request) -> None:
        self._request = request

    def test(self, timeout: float = 0) -> bool:
        """Wait at most `timeout` seconds, and say whether it has finished. Raises its failure.

        A finite `timeout` that is longer than the communicator's replaces that for this request.
        """
        return self._request.finish_within(timeout)

    def wait(self) -> Envelope | None:
        """Wait until it has finished. A receive returns its envelope."""
        self._request.finish_within(math.inf)
        result = self._request.result
        return Envelope(*result) if result else None


def unique_id() -> bytes:
    """An id for `init`. Make it on rank 0's host, and keep it from strangers: it holds a secret."""
    return _core.unique_id(None)


def seconds_or_default(timeout: float | None) -> float:
    if timeout is not None and not timeout > 0:
        raise ValueError(f"the timeout is {timeout}, but must be positive; math.inf means never")
    return timeout or 0


def init(
    *,
    job: str | None = None,
    id: bytes | None = None,
    table: str | os.PathLike[str] | None = None,
    rank: int | None = None,
    size: int | None = None,
    name: str | None = None,
    timeout: float | None = None,
    setup_timeout: float | None = None,
    rendezvous: str | None = None,
    secret: str | None = None,
    host: str | None = None,
    local_size: int | None = None,
) -> Communicator:
    """Join the job that `tutti run`, torchrun, mpirun or srun started, or else be a job of one.

    Ranks that no launcher started, such as threads, meet by passing the same `job` name or `id`,
    with their `rank` and the `size`; or the same rank `table`, with their `rank`. Errors quote
    the `name`. `timeout` is in seconds without progress, and also limits the wait for all ranks to
    arrive unless there is a `setup_timeout`.

    Across hosts, `rendezvous` is rank 0's "host" or "host:port", and peers must know the `secret`.
    Ranks with different `host` labels share no memory. `local_size` counts the ranks on this host.
    """
    if job is not None and id is not None:
        raise ValueError("pass a job name or an id, not both")
    meeting = id if job is None else _core.unique_id(job)
    if table is not None and rank is None:
        raise ValueError("pass this process's rank with the table")
    if table is None and len({meeting is None, rank is None, size is None}) != 1:
        raise ValueError("pass all of job, rank and size, or none of them; an id stands for job")
    limits = seconds_or_default(timeout), seconds_or_default(setup_timeout)
    path = None if table is None else os.fspath(table)
    options = name, *limits, rendezvous, secret, host, local_size or 0
    return Communicator(_core.join(meeting, path, rank or 0, size or 0, *options, False))


def _id_of(meeting: str | bytes) -> bytes:
    return _core.unique_id(meeting) if isinstance(meeting, str) else meeting


def join(
    meeting: str | bytes,
    *,
    name: str | None = None,
    timeout: float | None = None,
    setup_timeout: float | None = None,
    rendezvous: str | None = None,
    secret: str | None = None,
    host: str | None = None,
) -> Communicator:
    """Wait for a group that grows under `meeting`, a name or an id, and become one of its ranks.

    The other arguments are as for `init`.
    """
    limits = seconds_or_default(timeout), seconds_or_default(setup_timeout)
    options = name, *limits, rendezvous, secret, host, 0
    return Communicator(_core.join(_id_of(meeting), None, 0, 0, *options, True))


def _or_any(number: int | None) -> int:
    if number is not None and number < 0:
        raise ValueError(f"{number} is not a rank or a tag; None means any")
    return -1 if number is None else number


class Communicator:
    """One rank's place in a group. Every rank makes the same collective calls in the same order.

    Where `out` is optional, reductions work in place and the others return a new NumPy array.
    """

    def __init__(self, core: _core.Communicator) -> None:
        self._core = core
        self._run = core.run
        self.rank = core.rank()
        self.size = core.size()
        self.hosts = tuple(core.host(rank) for rank in range(self.size))
        parents = tuple(core.parent_rank(rank) for rank in range(self.size))
        self.parent_ranks = parents if parents[self.rank] >= 0 else ()

    def __repr__(self) -> str:
        return f"<tutti.Communicator: rank {self.rank} of {self.size}>"

    def __enter__(self) -> Communicator:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Leave the group, without waiting for anyone. Unfinished requests fail."""
        self._core.close()

    def abort(self, reason: str = "no reason given") -> None:
        """Fail all current and later calls, on every rank."""
        self._core.abort(reason)

    def check(self) -> None:
        """Raise the failure that ended the communicator, if there is one."""
        self._core.check()

    def set_timeout(self, timeout: float) -> None:
        """Give this rank's later calls so many seconds without progress. `math.inf` is never."""
        self._core.set_timeout(seconds_or_default(timeout))

    def set_algorithm(self, algorithm: str) -> None:
        """Force an algorithm, such as "one_shot", on all ranks. "auto" returns to the table."""
        self._core.set_algorithm(algorithm)

    def window(self, array: Array) -> Window:
        """Open `array` to one-sided access. All ranks call, each with its own, of any length."""
        return Window(self._core.window(array), array)

    def split(self, color: int | None, key: int = 0) -> Communicator | None:
        """Form a group of the ranks with this colour, ordered by key. `None` joins no group."""
        child = self._core.split(-1 if color is None else color, key)
        return Communicator(child) if child else None

    def subgroup(self, ranks: Iterable[int]) -> Communicator:
        """Form a group of these ranks, in this order. Only they call, all with the same list."""
        return Communicator(self._core.subgroup(list(ranks)))

    def shrink(
        self,
        exclude: Iterable[int] = (),
        *,
        abort: bool = False,
        without_majority: bool = False,
        timeout: float | None = None,
    ) -> Communicator:
        """Agree with the other ranks on who is left, and form a group of those, in their order.

        Ranks that have ended are left out, as are those in `exclude`, which need not call, and any
        that have not called after `timeout` seconds. `abort` first fetches the others out of their
        calls. The new group's `parent_ranks` says who is in it. This one must still be closed.

        `without_majority` goes on even if most ranks are out of reach, and may be going on too.
        """
        exclude = list(exclude)
        if self.rank in exclude:
            raise ValueError(f"rank {self.rank} excludes itself. Close the communicator instead.")
        child = self._core.shrink(exclude, abort, without_majority, seconds_or_default(timeout))
        assert child is not None
        return Communicator(child)

    def grow(
        self,
        meeting: str | bytes,
        count: int | None = None,
        *,
        timeout: float | None = None,
        rendezvous: str | None = None,
    ) -> Communicator:
        """Form a group of these ranks, followed by those that `join` or `merge` under `meeting`.

        That is a name, or an id from rank 0's host. It waits `timeout` seconds for `count` ranks,
        or for whoever comes first. This group goes on working, whether that succeeds or not.
        """
        if count is not None and count < 1:
            raise ValueError(f"the count is {count}, but must be positive")
        seconds = seconds_or_default(timeout)
        return Communicator(self._core.grow(_id_of(meeting), count or 0, seconds, rendezvous))

    def merge(
        self, meeting: str | bytes, *, timeout: float | None = None, rendezvous: str | None = None
    ) -> Communicator:
        """Form a group with another that grows under `meeting`. Its ranks come first."""
        seconds = seconds_or_default(timeout)
        return Communicator(self._core.merge(_id_of(meeting), 0, seconds, rendezvous))

    # Collectives

    def barrier(self) -> None:
        """Return once every rank has called."""
        self._run(_core.BARRIER, None, None, None, 0, 0, None, None)

    def all_reduce(self, data: A, op: Op = "sum", *, out: A | None = None) -> A:
        """Combine all ranks' arrays, element by element, on every rank."""
        out = data if out is None else out
        self._run(_core.ALL_REDUCE, data, out, op, 0, 0, None, None)
        return out

    def iall_reduce(self, data: Array, op: Op = "sum", *, out: Array | None = None) -> Request:
        """Start `all_reduce`."""
        out = data if out is None else out
        return Request(self._core.start(_core.ALL_REDUCE, data, out, op, 0, 0, None, None))

    def reduce(self, data: A, op: Op = "sum", root: int = 0, *, out: A | None = None) -> A | None:
        """Combine all ranks' arrays on the root. The others get `None`."""
        out = data if out is None else out
        self._run(_core.REDUCE, data, out, op, root, 0, None, None)
        return out if root == self.rank else None

    def broadcast(self, data: A, root: int = 0) -> A:
        """Copy the root's array into every other rank's."""
        self._run(_core.BROADCAST, data, data, None, root, 0, None, None)
        return data

    @overload
    def all_gather(self, data: Array, counts: Sequence[int] | None = None) -> NDArray[Any]: ...
    @overload
    def all_gather(self, data: Array, counts: Sequence[int] | None = None, *, out: A) -> A: ...
    def all_gather(self, data: Array, counts: Any = None, *, out: Any = None) -> Any:
        """Stack all ranks' arrays, or concatenate them if rank r has `counts[r]` rows."""
        kind = _core.ALL_GATHER if counts is None else _core.ALL_GATHER_V
        if out is None:
            out = self._new(
                kind, data, lambda s: (self.size, *s) if counts is None else (sum(counts), *s[1:])
            )
        self._run(kind, data, out, None, 0, 0, None, counts)
        return out

    @overload
    def gather(self, data: Array, root: int = 0) -> NDArray[Any] | None: ...
    @overload
    def gather(self, data: Array, root: int = 0, *, out: A | None) -> A | None: ...
    def gather(self, data: Array, root: int = 0, *, out: Any = None) -> Any:
        """Stack all ranks' arrays on the root. The others get `None`."""
        if out is None and root == self.rank:
            out = self._new(_core.GATHER, data, lambda shape: (self.size, *shape))
        self._run(_core.GATHER, data, out, None, root, 0, None, None)
        return out if root == self.rank else None

    def scatter(self, data: Array | None, root: int = 0, *, out: A) -> A:
        """Give rank r the root's `data[r]`. The others' `data` is ignored."""
        self._run(_core.SCATTER, data, out, None, root, 0, None, None)
        return out

    @overload
    def reduce_scatter(
        self, data: Array, op: Op = "sum", *, counts: Sequence[int] | None = None
    ) -> NDArray[Any]: ...
    @overload
    def reduce_scatter(
        self, data: Array, op: Op = "sum", *, counts: Sequence[int] | None = None, out: A
    ) -> A: ...
    def reduce_scatter(
        self, data: Array, op: Op = "sum", *, counts: Any = None, out: Any = None
    ) -> Any:
        """Give rank r the combination of all ranks' `data[r]`, or of the next `counts[r]` rows."""
        kind = _core.REDUCE_SCATTER if counts is None else _core.REDUCE_SCATTER_V
        if out is None:
            out = self._new(
                kind, data, lambda s: s[1:] if counts is None else (counts[self.rank], *s[1:])
            )
        self._run(kind, data, out, op, 0, 0, counts, None)
        return out

    @overload
    def all_to_all(
        self,
        data: Array,
        send_counts: Sequence[int] | None = None,
        recv_counts: Sequence[int] | None = None,
    ) -> NDArray[Any]: ...
    @overload
    def all_to_all(
        self,
        data: Array,
        send_counts: Sequence[int] | None = None,
        recv_counts: Sequence[int] | None = None,
        *,
        out: A,
    ) -> A: ...
    def all_to_all(
        self, data: Array, send_counts: Any = None, recv_counts: Any = None, *, out: Any = None
    ) -> Any:
        """Send the r-th part of `data` to rank r. Parts are equal, or have so many rows."""
        even = send_counts is None and recv_counts is None
        kind = _core.ALL_TO_ALL if even else _core.ALL_TO_ALL_V
        if out is None:
            out = self._new(
                kind, data, lambda s: s if recv_counts is None else (sum(recv_counts), *s[1:])
            )
        self._run(kind, data, out, None, 0, 0, send_counts, recv_counts)
        return out

    # Messages

    def send(self, data: Array, dest: int, tag: int = 0) -> None:
        """Send an array. A large one may wait for its receive."""
        self._run(_core.SEND, data, None, None, dest, tag, None, None)

    def recv(self, out: Array, source: int | None = None, tag: int | None = None) -> Envelope:
        """Receive into `out`, which may be longer than the message. `None` matches any."""
        result = self._run(_core.RECV, None, out, None, _or_any(source), _or_any(tag), None, None)
        assert result is not None
        return Envelope(*result)

    def isend(self, data: Array, dest: int, tag: int = 0) -> Request:
        """Start `send`."""
        return Request(self._core.start(_core.SEND, data, None, None, dest, tag, None, None))

    def irecv(self, out: Array, source: int | None = None, tag: int | None = None) -> Request:
        """Start `recv`."""
        peer, label = _or_any(source), _or_any(tag)
        return Request(self._core.start(_core.RECV, None, out, None, peer, label, None, None))

    # Python objects, which travel pickled

    def broadcast_object(self, value: T, root: int = 0) -> T:
        """Return the root's value on every rank."""
        data = self._pickled(_core.BROADCAST, value) if root == self.rank else b""
        length = self.broadcast(np.array(len(data), np.int64), root)
        received = self.broadcast(data or bytearray(int(length)), root)
        return value if root == self.rank else pickle.loads(received)

    def all_gather_object(self, value: T) -> list[T]:
        """Return every rank's value, in rank order."""
        data = self._pickled(_core.ALL_GATHER, value)
        lengths = self.all_gather(np.array(len(data), np.int64))
        parts = np.split(self.all_gather(data, lengths.tolist()), lengths.cumsum()[:-1])
        return [pickle.loads(part.data) for part in parts]

    def send_object(self, value: object, dest: int, tag: int = 0) -> None:
        """Send a value to `recv_object`."""
        data = pickle.dumps(value)
        self.send(np.array(len(data), np.int64), dest, tag)
        self.send(data, dest, tag)

    def recv_object(self, source: int | None = None, tag: int | None = None) -> Any:
        """Return a value from `send_object`."""
        length = np.zeros((), np.int64)
        envelope = self.recv(length, source, tag)
        data = bytearray(int(length))
        self.recv(data, envelope.source, envelope.tag)
        return pickle.loads(data)

    # A rank that fails before its collective must still tell the others.

    def _pickled(self, kind: int, value: object) -> bytes:
        try:
            return pickle.dumps(value)
        except Exception:
            self._core.refuse(kind)
            raise

    def _new(self, kind: int, data: Any, reshape: Callable[[Shape], Shape]) -> NDArray[Any]:
        try:
            if not isinstance(data, np.ndarray):
                data = as_numpy(data)
            return np.empty(reshape(data.shape), data.dtype)
        except Exception:
            self._core.refuse(kind)
            raise
