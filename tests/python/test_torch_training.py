"""DDP, FSDP and tensor parallelism must train a model as one process does."""

import copy
import os
from pathlib import Path

import pytest
import torch
import torch._dynamo  # noqa: F401  optimisers load it; here it is loaded once for all ranks
import torch.distributed as dist
from ranks import Job, on_ranks
from tensors import me, size
from torch import nn
from torch.distributed._shard import sharded_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

from tutti import _shim

VOCABULARY = 101  # so that shards are uneven


@pytest.fixture(scope="module", params=[3, 4], ids="{} ranks".format)
def job(request):
    with Job(request.param) as ranks:
        yield ranks


def ddp(model, **options):
    model[1].weight.data += me()  # DDP must replace this with rank 0's weights
    return DistributedDataParallel(model, bucket_cap_mb=0.01, **options)


def ddp_unused(model):
    model[0].spare = nn.Linear(3, 3)
    return ddp(model, find_unused_parameters=True, gradient_as_bucket_view=True)


def ddp_sparse(model):
    model[0].sparse = True
    return ddp(model)


def ddp_compressed(model):
    wrapped = ddp(model)
    wrapped.register_comm_hook(None, fp16_compress_hook)
    return wrapped


def fsdp(model, mesh=None):
    for module in (model[1], model[3], model):
        fully_shard(module, mesh=mesh or init_device_mesh("cpu", (size(),)))
    return model


def fsdp_hybrid(model):
    shape = (2, 2) if size() == 4 else (size(), 1)
    return fsdp(model, init_device_mesh("cpu", shape, mesh_dim_names=("copy", "shard")))


def tensor_parallel(model):
    plan = {"1": ColwiseParallel(), "3": RowwiseParallel()}
    return parallelize_module(model, init_device_mesh("cpu", (size(),)), plan)


def train(model, shard, shards):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, foreach=False)
    for step in range(3):
        pairs = torch.randint(VOCABULARY, (24, 2), generator=torch.Generator().manual_seed(step))
        inputs, labels = pairs.chunk(shards)[shard].unbind(1)
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        return model(torch.arange(VOCABULARY)) + 0


@pytest.mark.parametrize(
    "wrap", [ddp, ddp_unused, ddp_sparse, ddp_compressed, fsdp, fsdp_hybrid, tensor_parallel]
)
@on_ranks
def test_training_matches_one_process(wrap):
    torch.manual_seed(0)
    layers = nn.Embedding(VOCABULARY, 24), nn.Linear(24, 96), nn.GELU(), nn.Linear(96, VOCABULARY)
    single = nn.Sequential(*layers)
    model = wrap(copy.deepcopy(single))
    got = train(model, *((0, 1) if wrap is tensor_parallel else (me(), size())))
    tolerance = 2e-3 if wrap is ddp_compressed else 1e-5
    torch.testing.assert_close(got, train(single, 0, 1), rtol=0, atol=tolerance)
    dist.barrier()


def is_shared(tensor):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        if start <= tensor.data_ptr() < end:
            return "tutti-arena" in line
    return False


def ddp_with_views(model):
    return ddp(model, gradient_as_bucket_view=True)


@pytest.mark.parametrize("wrap", [ddp_with_views, fsdp])
@on_ranks
def test_gradients_are_reduced_in_shared_memory_that_is_used_again(wrap):
    layers = nn.Embedding(VOCABULARY, 24), nn.Linear(24, 96), nn.GELU(), nn.Linear(96, VOCABULARY)
    model = wrap(nn.Sequential(*layers))
    for _ in range(3):
        model.zero_grad()
        model(torch.arange(8)).sum().backward()
    gradients = [parameter.grad for parameter in model.parameters()]
    assert all(is_shared(getattr(each, "_local_tensor", each)) for each in gradients)
    assert not is_shared(torch.ones(1))
    getattr(gradients[0], "_local_tensor", gradients[0]).untyped_storage().resize_(0)

    # A buffer that had gone back to the system would come again as zeros.
    _shim.load().pooled_tensor(12_345, torch.int32).fill_(7)
    held = _shim.load().pooled_tensor(12_345, torch.int32)
    assert held.eq(7).all() and _shim.load().pooled_tensor(12_345, torch.int32).eq(0).all()
    held.zero_()
    dist.barrier()


@pytest.mark.parametrize("are_gradients", [False, True])
@on_ranks
def test_a_fork_copies_buckets_only_if_they_are_the_gradients(are_gradients):
    model = DistributedDataParallel(nn.Linear(99, 9), gradient_as_bucket_view=are_gradients)
    buckets = []

    def keep(_, bucket):
        buckets.append(bucket.buffer())
        return dist.all_reduce(buckets[-1], async_op=True).get_future().then(lambda f: f.value()[0])

    model.register_comm_hook(None, keep)
    for _ in range(2):  # DDP makes its buckets anew in the second step
        model(torch.ones(99)).sum().backward()
    assert all(is_shared(bucket) and bucket.all() for bucket in buckets)
    if (child := os.fork()) == 0:
        copied = [bool(bucket.any()) for bucket in buckets]
        os._exit(copied != [are_gradients] * 2 or not model.module.weight.grad.all())
    assert os.waitpid(child, 0)[1] == 0
    dist.barrier()


@on_ranks
def test_a_sharded_tensor_takes_the_group_for_the_cpus():
    # The last rank has no shard, and must ask the group for the device.
    spec = ChunkShardingSpec(0, [f"rank:{rank}/cpu" for rank in range(size() - 1)])
    sharded = sharded_tensor.ones(spec, 6, 2).to(torch.float64)
    assert sharded.device.type == "cpu"
    whole = torch.zeros(6, 2, dtype=torch.float64) if me() == 0 else None
    sharded.gather(0, whole, dtype=torch.float64)
    assert me() != 0 or whole.eq(1).all()
