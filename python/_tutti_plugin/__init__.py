"""Makes Tutti known to PyTorch and vLLM.

Every `import torch` runs this. It is apart from the `tutti` package, and loads none of it until a
group is created, so that a broken installation troubles only those who ask for the backend.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import os
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from _tutti_plugin.imports import after_import

# The arguments of the call with which PyTorch is making a group on this thread, if it is.
making: ContextVar[dict[str, Any] | None] = ContextVar("making", default=None)


def c10d() -> Any:
    return importlib.import_module("torch.distributed.distributed_c10d")


def load_backend() -> ModuleType:
    try:
        return importlib.import_module("tutti._backend")
    except Exception as error:
        raise RuntimeError(
            f"Tutti is installed but cannot be loaded: {error}. "
            "Reinstall the package tutti-ccl, and check that nothing else is named tutti."
        ) from error


def replaces_gloo() -> bool:
    value = os.environ.get("TUTTI_REPLACE_GLOO") or "0"
    if value not in ("0", "1"):
        raise ValueError(f'TUTTI_REPLACE_GLOO is "{value}". Set it to 1 or 0.')
    return value == "1"


def wants_flight_recorder() -> bool:
    return any(map(os.environ.get, ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")))


def choose_flight_recorder(backend: str) -> None:
    """PyTorch's takes a traceback on every call, which doubles the time of a small one.

    Tutti keeps its own ring of last calls for its errors, so that recorder is on by request.
    """
    unrecorded: set[str] = getattr(c10d(), "_FR_SELF_RECORDING_BACKENDS", set())
    if wants_flight_recorder():
        unrecorded.discard(backend)
    else:
        unrecorded.add(backend)


def _create(options: Any, backend_options: object) -> object:
    return load_backend().create(
        options.store,
        options.group_rank,
        options.group_size,
        options.timeout,
        members=options.global_ranks_in_group,
        name=options.group_id,
        reconfigurable=getattr(options, "enable_reconfigure", False),
    )


@functools.cache
def _keep_backends_apart() -> None:
    """A group holds one backend of each type, and all from outside PyTorch have the same type.

    So Tutti takes Gloo's, by which ShardedTensor also knows a group for the CPU. Where Gloo serves
    another device of the group, the second of the two takes the outside one.
    """
    process_group = c10d().ProcessGroup
    kinds, add = process_group.BackendType, process_group._register_backend

    @functools.wraps(add)
    def add_apart(group: Any, device: Any, backend_type: Any, backend: Any = None) -> None:
        with contextlib.suppress(RuntimeError):  # a backend need not have a name
            if backend is not None and backend.name() in ("tutti", "gloo"):
                others = [group._get_backend(other) for other in group._device_types]
                rivals = {other.name() for other in others if other is not backend}
                if backend.name() == "tutti" or "tutti" in rivals:
                    backend_type = kinds.CUSTOM if rivals & {"tutti", "gloo"} else kinds.GLOO
                # With any outside backend registered, older versions leave "cpu:gloo" without one.
                if group._get_backend_name() == "undefined":
                    group._set_default_backend(backend_type)
        add(group, device, backend_type, backend)

    process_group._register_backend = add_apart


def register() -> None:
    """Add the backend to PyTorch's table."""
    # Unlike is_available(), counting leaves CUDA usable in a forked child.
    has_cuda = importlib.import_module("torch.cuda").device_count() > 0
    table = c10d().Backend
    table.register_backend(
        "tutti", _create, extended_api=True, devices=["cpu", "cuda"] if has_cuda else ["cpu"]
    )
    table.backend_type_map["tutti"] = c10d().ProcessGroup.BackendType.GLOO
    choose_flight_recorder("tutti")
    _keep_backends_apart()


def _replace_gloo_if_asked() -> None:
    if replaces_gloo():
        importlib.import_module("_tutti_plugin.gloo").replace()


def _refuse_gloo_if_replaced(gloo: Any) -> None:
    construct = gloo.__init__

    def construct_unless_replaced(*arguments: object, **keywords: object) -> None:
        if replaces_gloo():
            raise RuntimeError(
                "TUTTI_REPLACE_GLOO was set too late to replace this use of Gloo's class. Set it "
                "before PyTorch is imported."
            )
        construct(*arguments, **keywords)

    gloo.__init__ = construct_unless_replaced


@functools.cache
def _watch_new_groups() -> None:
    if c10d().is_gloo_available():
        _refuse_gloo_if_replaced(c10d().ProcessGroupGloo)
    make = c10d()._new_process_group_helper
    signature = inspect.signature(make)

    @functools.wraps(make)
    def make_watched(*arguments: object, **keywords: object) -> object:
        given = signature.bind(*arguments, **keywords).arguments
        _replace_gloo_if_asked()  # a script may have set the variable since it imported PyTorch
        if "tutti" in str(given.get("backend")).lower():
            register()  # versions before 2.14 do not look for entry points
        before = making.set(given)
        try:
            return make(*arguments, **keywords)
        finally:
            making.reset(before)

    c10d()._new_process_group_helper = make_watched
    vars(importlib.import_module("torch.distributed"))["is_tutti_available"] = lambda: True


def autoload() -> None:
    """PyTorch calls this at the end of its import, which fails if this does."""
    if not importlib.import_module("torch.distributed").is_available():
        return
    with contextlib.suppress(*[] if replaces_gloo() else [Exception]):
        _watch_new_groups()
    _replace_gloo_if_asked()


def autoload_anyway() -> None:
    """For the start of an interpreter that has TUTTI_REPLACE_GLOO: PyTorch's call can be off."""
    after_import("torch", lambda _: autoload())


def vllm_platform() -> str | None:
    """An outside platform beats vLLM's own, so this one must leave a GPU's alone."""
    if replaces_gloo() and importlib.import_module("vllm.platforms").cpu_platform_plugin():
        return "tutti.vllm_platform.TuttiPlatform"
    return None
