"""One-sided access to the other ranks' arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import DTypeLike, NDArray

from tutti import _core
from tutti._memory import as_numpy

if TYPE_CHECKING:
    from tutti._communicator import Array

A = TypeVar("A", bound="Array")


class Window:
    """An array on each rank, which the others read and write without its help.

    Offsets and sizes count elements, as if the arrays were flat. This rank's calls take effect at
    each peer in order, so a wait that takes a signal sees the puts before it.
    """

    def __init__(self, core: _core.Window, array: Array) -> None:
        self._core = core
        self._array = array

    def __enter__(self) -> Window:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Shut the peers out of this rank's array, without waiting for them. Their calls fail."""
        self._core.close()

    def size(self, peer: int) -> int:
        """How many elements the peer's array has."""
        return self._core.size(peer)

    def view(self, peer: int, dtype: DTypeLike | None = None) -> NDArray[Any] | None:
        """The peer's array itself, flat, or `None` unless it is in shared memory on this host.

        Nothing checks its use, which must end before the peer closes its window.
        """
        data = self._core.view(peer)
        if data is None:
            return None
        return data.view(as_numpy(self._array).dtype if dtype is None else dtype)

    def put(self, data: Array, peer: int, offset: int = 0, *, signal: bool = False) -> None:
        """Write `data` to the peer's array, and then perhaps signal. `data` is free on return."""
        self._core.put(data, peer, offset, signal)

    def get(self, out: A, peer: int, offset: int = 0) -> A:
        """Fill `out` from the peer's array, and return it."""
        self._core.get(out, peer, offset)
        return out

    def fetch_add(self, value: int, peer: int, offset: int = 0) -> int:
        """Add to one of the peer's 64-bit integers atomically, and return what it held."""
        return self._core.fetch_add(value, peer, offset)

    def signal(self, peer: int) -> None:
        """Let one wait of the peer's for this rank return."""
        self._core.signal(peer)

    def wait(self, peer: int) -> None:
        """Take one of the peer's signals, and wait for it if need be."""
        self._core.wait(peer)

    def flush(self, peer: int | None = None) -> None:
        """Return when the earlier puts to this peer, or to all, have landed."""
        if peer is not None and peer < 0:
            raise ValueError(f"{peer} is not a rank; None means all")
        self._core.flush(-1 if peer is None else peer)
