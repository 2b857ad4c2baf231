"""Gives DDP and FSDP2 buffers that peers can reach, so that their collectives copy nothing."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from _tutti_plugin.imports import after_import
from tutti import _shim


def _share_ddp_buckets(method: str) -> None:
    """`method` is one in which DDP may allocate its buckets."""
    plain = getattr(DistributedDataParallel, method)

    @functools.wraps(plain)
    def sharing(model: Any, *arguments: Any, **keywords: Any) -> Any:
        if (
            model.device_type != "cpu"
            or torch.compiler.is_compiling()
            or not _shim.backend_of(model.process_group)
        ):
            return plain(model, *arguments, **keywords)
        # The variable speaks for NCCL's groups too, so only a model that needs it sets it.
        os.environ.setdefault("DDP_DISABLE_COMM_MEM", "0")
        # Each forked DataLoader worker would otherwise copy all buckets.
        _shim.load().allocate_scratch(not model.gradient_as_bucket_view)
        try:
            return plain(model, *arguments, **keywords)
        finally:
            _shim.load().allocate_scratch(False)

    setattr(DistributedDataParallel, method, sharing)


def _share_fsdp_buffers(collectives: Any) -> None:
    allocate = collectives.DefaultAllocMixin.allocate

    @functools.wraps(allocate)
    def allocate_shared(
        comm: object, size: Sequence[int], *, dtype: torch.dtype, device: torch.device
    ) -> Any:
        # A compiler or a mode, such as that of fake tensors, must see the allocation.
        is_watched = torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0
        if is_watched or device.type != "cpu":
            return allocate(comm, size, dtype=dtype, device=device)
        return _shim.load().pooled_tensor(math.prod(size), dtype)

    collectives.DefaultAllocMixin.allocate = allocate_shared


@functools.cache
def share_buffers() -> None:
    _share_ddp_buckets("_ddp_init_helper")
    _share_ddp_buckets("_pre_forward")
    after_import("torch.distributed.fsdp._fully_shard._fsdp_collectives", _share_fsdp_buffers)
    os.register_at_fork(before=_shim.load().free_kept_buffers)
