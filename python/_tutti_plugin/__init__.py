"""Makes the name "tutti" known to torch.distributed.

Every `import torch` runs this. It is apart from the `tutti` package, and loads none of it until a
group is created, so that a broken installation troubles only those who ask for the backend.
"""

from __future__ import annotations

import contextlib


def _create(options: object, backend_options: object) -> object:
    try:
        from tutti._backend import create
    except Exception as error:
        raise RuntimeError(
            f"Tutti is installed but cannot be loaded: {error}. "
            "Reinstall the package tutti-ccl, and check that nothing else is named tutti."
        ) from error
    return create(options)  # type: ignore[arg-type]


def register() -> None:
    """Add the backend to PyTorch's table."""
    import torch.distributed as dist

    dist.Backend.register_backend("tutti", _create, extended_api=True, devices=["cpu"])  # type: ignore[arg-type]


def autoload() -> None:
    """Register now, unless this PyTorch will ask when it meets the name."""
    # PyTorch would turn any exception here into a failure of `import torch`.
    with contextlib.suppress(Exception):
        import torch.distributed as dist

        if dist.is_available() and not hasattr(dist.Backend, "_ensure_backend_registered"):
            register()
