"""PyTorch's one-sided windows."""

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks

import tutti

pytestmark = pytest.mark.skipif(
    not hasattr(dist.ProcessGroup, "new_window"), reason="this PyTorch has no windows"
)


def neighbours():
    rank, size = dist.get_rank(), dist.get_world_size()
    return rank, (rank + 1) % size, (rank - 1) % size


@pytest.mark.parametrize("async_op", [False, True])
@on_ranks
def test_a_signal_follows_a_put(async_op):
    rank, after, before = neighbours()
    assert dist.group.WORLD.supports_window
    mine = torch.zeros(5, dtype=torch.bfloat16)
    window = dist.group.WORLD.new_window(mine)
    window.put((torch.arange(6.0) + rank).bfloat16()[::2], after, 2, async_op).wait()
    window.signal(after, async_op).wait()
    window.wait_signal(before, async_op).wait()
    assert mine.tolist() == [0, 0, before, before + 2, before + 4]
    window.tensor_deregister()


@on_ranks
def test_an_asynchronous_wait_returns_before_its_signal():
    _, after, before = neighbours()
    window = dist.group.WORLD.new_window(torch.zeros(0))
    work = window.wait_signal(before, True)
    future = work.get_future()
    assert not work.is_completed()
    dist.barrier()
    window.signal(after, False)
    future.wait()
    assert work.is_completed()
    window.tensor_deregister()


@on_ranks
def test_only_shared_tensors_are_mapped():
    rank, after, _ = neighbours()
    window = dist.group.WORLD.new_window()
    window.tensor_register(tutti.empty(2, 3).fill_(rank))
    assert torch.equal(window.map_remote_tensor(after), torch.full((2, 3), float(after)))
    window.tensor_deregister()
    window.tensor_register(torch.zeros(1))
    with pytest.raises(RuntimeError, match=r"tutti\.empty"):
        window.map_remote_tensor(after)
    window.tensor_deregister()


@on_ranks
def test_mistakes_write_nothing():
    _, after, _ = neighbours()
    with pytest.raises(ValueError, match="contiguous"):
        dist.group.WORLD.new_window(torch.zeros(4)[::2])
    mine = torch.zeros(2)
    window = dist.group.WORLD.new_window(mine)
    with pytest.raises(RuntimeError, match="out of bounds"):
        window.put(torch.ones(2), after, 1, False)
    with pytest.raises(TypeError, match="holds double"):
        window.put(torch.ones(1, dtype=torch.float64), after, 0, False)
    window.tensor_deregister()
    with pytest.raises(RuntimeError, match="tensor_register"):
        window.signal(after, False)
    assert mine.tolist() == [0, 0]
