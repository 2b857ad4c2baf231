"""Awkward tensors that any rank can make for any other, and exact comparison."""

import functools
from dataclasses import dataclass, field

import torch
import torch.distributed as dist

import tutti

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
FLOAT8S = [torch.float8_e4m3fn, torch.float8_e5m2]
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
COMPLEXES = [torch.complex64, torch.complex128]
MOVED_ONLY = [torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fnuz]
REALS = FLOATS + FLOAT8S + INTEGERS
OPS = {
    "SUM": (torch.add, REALS + COMPLEXES),
    "AVG": (torch.add, FLOATS + FLOAT8S + COMPLEXES),
    "PREMUL_SUM": (torch.add, FLOATS + COMPLEXES),
    "PRODUCT": (torch.mul, REALS),
    "MIN": (torch.minimum, REALS),
    "MAX": (torch.maximum, REALS),
    "BAND": (torch.bitwise_and, INTEGERS),
    "BOR": (torch.bitwise_or, INTEGERS),
    "BXOR": (torch.bitwise_xor, INTEGERS),
}
LAYOUTS = ["strided", "transposed", "transposed on rank 0", "offset", "shared", "shared on rank 0"]
FILL = 0x5A

me, size = dist.get_rank, dist.get_world_size


def same(got, want):
    if isinstance(want, list):
        for pair in zip(got, want, strict=True):
            same(*pair)
        return
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if got.is_floating_point():
        got, want = got.double(), want.double()
    assert torch.equal(got, want), f"got {got}, not {want}"


@dataclass
class Inputs:
    """Tensors of three columns, of one type and layout, each inside a larger buffer."""

    dtype: torch.dtype = torch.float32
    rows: int = 7
    layout: str = "plain"
    op_name: str = "SUM"
    placed: list = field(default_factory=list, repr=False)

    @property
    def op(self):
        if self.op_name == "PREMUL_SUM":
            return dist._make_nccl_premul_sum(2.0 ** -me())
        return getattr(dist.ReduceOp, self.op_name)

    def value(self, rank, part=0, rows=None):
        """Floats are small whole numbers, so that no result is rounded twice."""
        generator = torch.Generator().manual_seed(1000 * part + rank)
        shape = (self.rows if rows is None else rows, 3)
        draw = functools.partial(torch.randint, size=shape, generator=generator)
        if self.dtype == torch.bool:
            return draw(0, 2).bool()
        if self.dtype.is_complex:
            return (draw(-2, 3) + 1j * draw(-2, 3)).to(self.dtype)
        bound = 3 if self.dtype.is_floating_point else 2**62
        return draw(1 - bound, bound).to(self.dtype)

    def everyone(self, part=0):
        return [self.value(rank, part) for rank in range(size())]

    def reduced(self, part=0, rows=None):
        values = [self.value(rank, part, rows) for rank in range(size())]
        if self.dtype.is_floating_point:
            values = [value.double() for value in values]
        if self.op_name == "PREMUL_SUM":
            values = [value * 2.0**-rank for rank, value in enumerate(values)]
        total = functools.reduce(OPS[self.op_name][0], values)
        if self.op_name == "AVG" and self.dtype.is_complex:
            total = torch.view_as_complex(torch.view_as_real(total) / size())
        elif self.op_name == "AVG":
            total = total / size()
        return total.to(self.dtype)

    def blank(self, rows=None):
        rows = self.rows if rows is None else rows
        layout = self.layout.removesuffix(" on rank 0") if me() == 0 else self.layout
        strides = {"strided": (6, 2), "transposed": (1, rows)}.get(layout, (3, 1))
        empty = tutti.empty if layout == "shared" else torch.empty
        buffer = empty((6 * rows + 16) * self.dtype.itemsize, dtype=torch.uint8).fill_(FILL)
        tensor = buffer.view(self.dtype).as_strided((rows, 3), strides, int(layout == "offset"))
        self.placed.append((buffer, tensor))
        return tensor

    def place(self, value):
        return self.blank(len(value)).copy_(value)

    def mine(self, part=0, rows=None):
        return self.place(self.value(me(), part, rows))

    def check_gaps(self):
        for buffer, tensor in self.placed:
            size = self.dtype.itemsize
            strides = (*(size * stride for stride in tensor.stride()), 1)
            buffer.as_strided((*tensor.shape, size), strides, size * tensor.storage_offset()).fill_(
                FILL
            )
            assert (buffer == FILL).all(), "wrote outside a tensor"
