"""Windows over NumPy arrays and DLPack."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal as same
from ranks import Job, on_ranks

import tutti


def join(rank, size, folder, timeout):
    return (tutti.init(job=folder, rank=rank, size=size, timeout=timeout),)


@pytest.fixture(scope="module")
def job():
    with Job(2, join) as ranks:
        yield ranks


@on_ranks
def test_puts_and_gets_count_elements(comm):
    peer = 1 - comm.rank
    mine = np.zeros(6 + comm.rank, np.float32)
    with comm.window(mine) as window:
        assert window.size(peer) == 6 + peer
        window.put(np.arange(6, dtype=np.float32)[::2] + comm.rank, peer, 1)
        window.put(np.arange(4, dtype=np.float32)[1::2], peer, 4, signal=True)
        window.wait(peer)
        same(mine[:6], [0, peer, 2 + peer, 4 + peer, 1, 3])
        out = np.zeros(4, np.float32)
        window.get(out[::2], peer, 4)
        same(out, [1, 0, 3, 0])
        comm.barrier()


@on_ranks
def test_a_tensor_takes_fetch_and_add(comm):
    mine = torch.zeros(2, dtype=torch.int64)
    with comm.window(mine) as window:
        assert sorted(comm.all_gather_object(window.fetch_add(-3, 0, 1))) == [-3, 0]
        assert mine.tolist() == ([0, -6] if comm.rank == 0 else [0, 0])


@on_ranks
def test_only_shared_memory_has_a_view(comm):
    peer = 1 - comm.rank
    mine = tutti.empty_array((2, 2), np.int16)
    with comm.window(mine) as window, comm.window(np.zeros(1)) as ordinary:
        assert ordinary.view(peer) is None
        window.view(peer)[:] = np.arange(4) + comm.rank
        window.signal(peer)
        window.wait(peer)
        same(mine, np.arange(4).reshape(2, 2) + peer)


@on_ranks
def test_mistakes_write_nothing(comm):
    peer = 1 - comm.rank
    with pytest.raises(ValueError, match="contiguous"):
        comm.window(np.zeros(4)[::2])
    mine = np.zeros(2)
    window = comm.window(mine)
    for offset in (1, -1, 2**62):
        with pytest.raises(ValueError, match="out of bounds"):
            window.put(np.ones(2), peer, offset)
    with pytest.raises(TypeError, match="differ in type"):
        window.put(np.ones(2, np.int64), peer)
    with pytest.raises(TypeError, match="64-bit integers"):
        window.fetch_add(1, peer)
    if comm.rank == 1:
        window.close()
    comm.barrier()
    with pytest.raises(ValueError, match="rank 1 has freed the window"):
        window.put(np.ones(2), 1, signal=True)
    comm.barrier()
    same(mine, [0, 0])
