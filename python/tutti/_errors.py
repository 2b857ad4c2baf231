"""The exceptions that stand for the library's statuses."""


class Error(RuntimeError):
    """A failure in the library. `rank` is the rank that it blames, if any."""

    rank: int | None = None


class MismatchError(Error):
    """The ranks made different calls."""


class PeerLostError(Error):
    """A rank died, or left too early."""


class TimedOutError(Error):
    """A call made no progress for as long as the communicator's timeout."""


class AbortedError(Error):
    """A rank aborted or closed the communicator, or was interrupted."""


class ExcludedError(Error):
    """A shrink has left this rank out. The job goes on without it, if at all."""


# By tutti_status. A bad argument is Python's own ValueError.
_CLASSES: dict[int, type[Exception]] = {
    1: ValueError,
    3: MismatchError,
    4: PeerLostError,
    5: TimedOutError,
    6: AbortedError,
    7: AbortedError,
    13: ExcludedError,
}


def from_status(status: int, message: str, rank: int) -> Exception:
    error = _CLASSES.get(status, Error)(message)
    if isinstance(error, Error) and rank >= 0:
        error.rank = rank
    return error
