"""Makes the name "tutti" known to torch.distributed.

Every `import torch` runs this. It is apart from the `tutti` package, and loads none of it until a
group is created, so that a broken installation troubles only those who ask for the backend.
"""

from __future__ import annotations

import contextlib
import importlib
import os
from typing import Any


def _create(options: Any, backend_options: object) -> object:
    try:
        from tutti._backend import create
    except Exception as error:
        raise RuntimeError(
            f"Tutti is installed but cannot be loaded: {error}. "
            "Reinstall the package tutti-ccl, and check that nothing else is named tutti."
        ) from error
    return create(options)


def register() -> None:
    """Add the backend to PyTorch's table."""
    c10d: Any = importlib.import_module("torch.distributed.distributed_c10d")
    c10d.Backend.register_backend("tutti", _create, extended_api=True, devices=["cpu", "cuda"])

    # PyTorch's flight recorder takes a traceback on every call, which doubles the time of a small
    # one. Tutti keeps its own ring of last calls for its errors, so the recorder is on by request.
    if not any(map(os.environ.get, ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"))):
        getattr(c10d, "_FR_SELF_RECORDING_BACKENDS", set[str]()).add("tutti")


def autoload() -> None:
    """Teach a PyTorch that has no entry points for backends to register this one when named."""
    # PyTorch would turn any exception here into a failure of `import torch`.
    with contextlib.suppress(Exception):
        c10d: Any = importlib.import_module("torch.distributed.distributed_c10d")
        if hasattr(c10d.Backend, "_ensure_backend_registered"):
            return
        parse = c10d.BackendConfig.__init__

        # Not at once: with any plug-in registered, these versions leave a group such as
        # "cpu:gloo" without a default backend.
        def register_and_parse(self: object, backend: str) -> None:
            if "tutti" in str(backend).lower():
                register()
            parse(self, backend)

        c10d.BackendConfig.__init__ = register_and_parse
