"""One rank of a job that a real launcher started, for test_hosts_launchers.py."""

import ctypes
import os
import sys

from host_ranks import collectives

import tutti


def under_mpirun(mpi_init, library):
    """`mpi_init` says when the program starts MPI itself: before Tutti, after it, or never."""

    def start_mpi():
        mpi = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
        assert mpi.MPI_Init(None, None) == 0
        return mpi

    mpi = start_mpi() if mpi_init == "before" else None
    with tutti.init() as comm:
        mpi = start_mpi() if mpi_init == "after" else mpi
        collectives(comm)
    with tutti.init() as again:
        again.barrier()
    assert mpi is None or mpi.MPI_Finalize() == 0


def under_torchrun():
    import torch
    import torch.distributed as dist

    dist.init_process_group("tutti")
    rank, size = dist.get_rank(), dist.get_world_size()
    for count in (1, 500_001):
        data = torch.arange(count) + rank
        dist.all_reduce(data)
        assert torch.equal(data, size * torch.arange(count) + sum(range(size)))
    names = [None] * size
    dist.all_gather_object(names, f"rank {rank}")
    assert names == [f"rank {other}" for other in range(size)]

    # Across the hosts, and within the second.
    for members in ([0, 3], [1, 2, 3], [2, 3]):
        group = dist.new_group(members)
        if rank in members:
            data = torch.tensor([10**rank])
            dist.all_reduce(data, group=group)
            assert data.item() == sum(10**member for member in members)

    torch.manual_seed(0)
    inputs, model = torch.randn(size, 8, 16), torch.nn.Linear(16, 4)
    expected = torch.autograd.grad(model(inputs).square().mean(), model.weight)[0]
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    parallel(inputs[rank]).square().mean().backward()
    torch.testing.assert_close(model.weight.grad, expected)
    dist.destroy_process_group()

    with tutti.init() as comm:  # by the launcher's variables, whose port the store has taken
        collectives(comm)


if __name__ == "__main__":
    under_torchrun() if "TORCHELASTIC_RUN_ID" in os.environ else under_mpirun(*sys.argv[1:])
