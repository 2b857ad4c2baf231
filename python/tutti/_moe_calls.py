"""Runs a routing's dispatches and combines, and records them for autograd.

The backward pass of each is a collective, so either all ranks must run it or none. Two things see
to that. The ranks agree on which gradients any of them needs, and then all record the call. And a
combine is tied to the dispatches before it, so that a rank whose experts never touched their rows
still reaches those.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_ROWS, _WEIGHTS = 1, 2  # the bits that say which gradients are needed


class Pending:
    """A dispatch or a combine that has been started."""

    def __init__(self, finish: Callable[[], Tensor]) -> None:
        self._state: Callable[[], Tensor] | Tensor = finish

    def finish(self) -> Tensor:
        """Waits for the call, and returns its result. Ranks may finish calls in any order."""
        if not isinstance(self._state, Tensor):
            self._state = self._state()
        return self._state


def _after(work: Any, result: Tensor) -> Tensor:
    work.wait()
    return result


def _needs(rows: object, weights: object) -> int:
    rows_need = isinstance(rows, Tensor) and rows.requires_grad
    weights_need = isinstance(weights, Tensor) and weights.requires_grad
    return _ROWS * rows_need | _WEIGHTS * weights_need


class Calls:
    __slots__ = ("_ties", "native")

    def __init__(self, native: Any) -> None:
        self.native = native
        self._ties: list[Any] = []  # an empty second result of each dispatch that has no combine

    def run(
        self,
        combines: bool,
        rows: Tensor,
        weights: Tensor | None = None,
        format: torch.dtype | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        if torch.is_grad_enabled():
            needs = self.native.agree(_needs(rows, weights), True)[0]
            if needs:
                return self._record(needs, None, combines, rows, weights, format, out)()
        result: Tensor = self.native.move(combines, True, rows, weights, format, out)[0]
        return result

    def start(
        self,
        combines: bool,
        rows: Tensor,
        weights: Tensor | None,
        format: torch.dtype | None,
        out: Tensor | None,
    ) -> Pending:
        if not torch.is_grad_enabled():
            result, work = self.native.move(combines, False, rows, weights, format, out)
            return Pending(functools.partial(_after, work, result))
        # Autograd goes back in the order of recording, which must be the same on all ranks. So the
        # call is recorded now, although the ranks' answer comes only after the calls before it.
        needs, agreement = self.native.agree(_needs(rows, weights), False)
        return Pending(self._record(needs, agreement, combines, rows, weights, format, out))

    def _record(
        self,
        needs: Tensor,
        agreement: Any,
        combines: bool,
        rows: Tensor,
        weights: Tensor | None,
        format: torch.dtype | None,
        out: Tensor | None,
    ) -> Callable[[], Tensor]:
        """Makes the call, and returns what finishes it.

        `agreement` is the work that fills `needs`. If that is known already, the call blocks.
        """
        blocking = agreement is None
        work: Any = None

        def move() -> Tensor:
            nonlocal work
            moved, work = self.native.move(combines, blocking, rows, weights, format, out)
            return moved if out is None else moved.detach()  # type: ignore[no-any-return]

        ties = self._open_ties() if combines else []
        # It makes the result require a gradient where only other ranks' inputs do.
        anchor = torch.empty(0, device="cpu", requires_grad=True)
        call = self.native, needs, combines, move
        result, tie = _Move.apply(call, rows, weights, anchor, *ties)

        def finish() -> Tensor:
            if not blocking:
                agreement.wait()
                work.wait()
            if not needs:
                return result.detach()  # type: ignore[no-any-return]
            for earlier in ties:
                earlier.grad_fn.awaits_combine = False
            self._ties = self._open_ties() + ([] if combines else [tie])
            return result  # type: ignore[no-any-return]

        return finish

    def _open_ties(self) -> list[Any]:
        return [tie for tie in self._ties if tie.grad_fn.awaits_combine]


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, call: tuple[Any, ...], rows: Tensor, weights: Tensor | None, *extra: Tensor
    ) -> tuple[Tensor, Tensor]:
        ctx.native, ctx.needs, ctx.combines, move = call
        ctx.awaits_combine, ctx.extra = True, len(extra)
        result = move()
        if weights is not None:
            ctx.save_for_backward(*(t.clone() if t.is_inference() else t for t in (rows, weights)))
        return result, result.new_empty(0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _tie: Tensor) -> tuple[Tensor | None, ...]:
        ctx.awaits_combine = False
        try:
            saved = ctx.saved_tensors
        except RuntimeError:  # they were overwritten, perhaps on this rank alone
            ctx.native.refuse()
            raise
        calls = Calls(ctx.native)
        moved = calls.run(not ctx.combines, gradient)
        gradients = _of_weighted(calls, int(ctx.needs), moved, *saved) if saved else (moved, None)
        return None, *gradients, *[None] * ctx.extra


def _of_weighted(
    calls: Calls, needs: int, of_sums: Tensor, rows: Tensor, weights: Tensor
) -> tuple[Tensor | None, Tensor | None]:
    """The gradients of a combine's rows and weights, from that of each row's token."""
    choices = calls.native.table("row_choices").unsqueeze(1)
    of_rows = of_weights = None
    if needs & _ROWS:
        # Padding gets zeros, so any of its entries will do.
        by_row = calls.run(False, weights.float()).gather(1, choices.clamp(min=0))
        of_rows = (of_sums * by_row).to(rows.dtype)
    if needs & _WEIGHTS:
        products = (of_sums.float() * rows).sum(1, keepdim=True)
        is_own = choices == torch.arange(calls.native.top_k, device="cpu")
        of_weights = calls.run(True, products.where(is_own, 0))
    return of_rows, of_weights
