"""TUTTI_REPLACE_GLOO: a stand-in for Gloo's class.

Every version of PyTorch makes its Gloo groups by calling that class, as do vLLM and torchft.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
from datetime import timedelta
from typing import Any

from _tutti_plugin import c10d, choose_flight_recorder, load_backend, making
from _tutti_plugin.imports import after_import

VLLM_COMMUNICATOR = "tutti.vllm_communicator.TuttiCommunicator"
_HOMES = ("torch._C._distributed_c10d", "torch.distributed.distributed_c10d", "torch.distributed")
# `tutti run --replace-gloo` gives Gloo this transport, so that it fails in a Python without Tutti.
_NO_TRANSPORT = "REPLACED_BY_TUTTI"

_real: Any = getattr(c10d(), "ProcessGroupGloo", None)
_has_replaced_a_group = False


def _announce(rank: int) -> None:
    global _has_replaced_a_group
    if rank == 0 and not _has_replaced_a_group:
        print("tutti: TUTTI_REPLACE_GLOO is set, so Tutti serves Gloo's groups.", file=sys.stderr)
    _has_replaced_a_group = True


class _StandIn(type):
    def __call__(
        cls,
        store: object,
        rank: int,
        size: int,
        timeout: Any = None,
        enable_reconfigure: bool = False,
        options: Any = None,
    ) -> object:
        if cls is not ProcessGroupGloo:
            raise TypeError(f"TUTTI_REPLACE_GLOO cannot replace {cls}, which is derived from Gloo.")
        if isinstance(timeout, int | float):
            timeout = timedelta(seconds=timeout)
        if timeout is not None and not isinstance(timeout, timedelta):
            options = timeout
        if options is not None:
            timeout = options._timeout
            enable_reconfigure |= getattr(options, "enable_reconfigure", False)
        # Gloo spreads its traffic over all that are listed.
        if interfaces := os.environ.get("GLOO_SOCKET_IFNAME"):
            os.environ.setdefault("TUTTI_INTERFACE", interfaces.split(",")[0])
        group = making.get() or {}
        if (group.get("group_rank"), group.get("group_size")) != (rank, size):
            group = {}  # another backend is making a helper of its own
        backend = load_backend().create(
            store,
            rank,
            size,
            timeout,
            members=group.get("global_ranks_in_group"),
            name=group.get("group_name", ""),
            reconfigurable=enable_reconfigure,
            like_gloo=True,
        )
        _announce(rank)
        return backend

    def __instancecheck__(cls, instance: object) -> bool:
        return issubclass(type(instance), cls)

    def __subclasscheck__(cls, other: type) -> bool:
        return other in (cls, _real) or other.__name__ == "ProcessGroupTutti"

    def __getattr__(cls, name: str) -> Any:
        """Gloo's options and devices can still be made."""
        return getattr(_real, name)


class ProcessGroupGloo(metaclass=_StandIn):
    pass


def _give_vllm_our_communicator(cpu: Any) -> None:
    """With VLLM_TARGET_DEVICE=cpu, or a VLLM_PLUGINS without us, it skips our platform."""
    cpu.CpuPlatform.get_device_communicator_cls = classmethod(lambda _: VLLM_COMMUNICATOR)


@functools.cache
def replace() -> None:
    if _real is None:
        raise RuntimeError(
            "TUTTI_REPLACE_GLOO is set, but this PyTorch was built without Gloo, and refuses its "
            'groups. Unset the variable, and name the backend "tutti".'
        )
    for home in _HOMES:
        vars(importlib.import_module(home))["ProcessGroupGloo"] = ProcessGroupGloo
    choose_flight_recorder("gloo")
    after_import("vllm.platforms.cpu", _give_vllm_our_communicator)
    if os.environ.get("GLOO_DEVICE_TRANSPORT") == _NO_TRANSPORT:
        del os.environ["GLOO_DEVICE_TRANSPORT"]
