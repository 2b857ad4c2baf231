"""Collective communication between the ranks of a job.

With PyTorch, call `torch.distributed.init_process_group("tutti")`; it needs no import of this
package. Without it, start from `tutti.init()`.
"""

from tutti._communicator import Array, Communicator, Envelope, Op, Request, init, join, unique_id
from tutti._core import version as _version
from tutti._errors import (
    AbortedError,
    Error,
    ExcludedError,
    MismatchError,
    PeerLostError,
    TimedOutError,
)
from tutti._groups import process_group
from tutti._memory import empty, empty_array
from tutti._recovery import SHRINK_WITHOUT_MAJORITY, culprit, recover
from tutti._window import Window

__version__ = _version()

__all__ = [
    "SHRINK_WITHOUT_MAJORITY",
    "AbortedError",
    "Array",
    "Communicator",
    "Envelope",
    "Error",
    "ExcludedError",
    "MismatchError",
    "Op",
    "PeerLostError",
    "Request",
    "TimedOutError",
    "Window",
    "culprit",
    "empty",
    "empty_array",
    "init",
    "join",
    "process_group",
    "recover",
    "unique_id",
]

# Tracebacks and pickles then have the names that are promised.
for _error in (Error, *Error.__subclasses__()):
    _error.__module__ = __name__
