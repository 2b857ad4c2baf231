import subprocess
import sys
import time

import pytest
import torch
import torch.distributed as dist
from ranks import Job, on_ranks, rank_0_first

from tutti import moe

EXPERTS, TOP_K, HIDDEN = 7, 3, 10


@pytest.fixture(scope="module")
def job():
    with Job(3) as ranks:
        yield ranks


class Batch:
    """All ranks' tokens. They are small whole numbers, so every order gives the same sums."""

    def __init__(self, seed=0, counts=(5, 0, 9), chosen=EXPERTS, hidden=HIDDEN):
        generator, total, rank = torch.Generator().manual_seed(seed), sum(counts), dist.get_rank()
        self.mine = slice(sum(counts[:rank]), sum(counts[: rank + 1]))
        self.sources = torch.repeat_interleave(torch.tensor(counts))
        self.all_choices = torch.randint(-1, chosen, (total, TOP_K), generator=generator)
        self.all_tokens, self.all_weights, self.all_slopes = (
            torch.randint(-2, 3, (total, width), generator=generator).float()
            for width in (hidden, TOP_K, hidden)
        )
        self.choices, self.slopes = self.all_choices[self.mine], self.all_slopes[self.mine]
        self.tokens = self.all_tokens[self.mine].clone()
        self.weights = self.all_weights[self.mine].clone()

    def reference(self):
        """This rank's result and gradients, if expert e multiplies by e + 1."""
        tokens, weights = (t.clone().requires_grad_() for t in (self.all_tokens, self.all_weights))
        with torch.enable_grad():
            result = tokens * (weights * (self.all_choices + 1)).sum(1, keepdim=True)
            result.backward(self.all_slopes)
        return result.detach()[self.mine], tokens.grad[self.mine], weights.grad[self.mine]


def run_experts(routing, rows):
    """As such code often is: it skips idle experts, and leaves rubbish in the padding."""
    results = torch.full_like(rows, torch.nan)
    places = zip(routing.local_experts, routing.expert_offsets, routing.expert_counts, strict=True)
    for expert, first, count in places:
        if count:
            results[first : first + count] = rows[first : first + count] * (expert + 1)
    return results


def layer(batch, tokens, weights, **options):
    routing = moe.Routing(batch.choices, EXPERTS, **options)
    return routing.combine(run_experts(routing, routing.dispatch(tokens)), weights)


@on_ranks
def test_expert_major_rows_are_in_order_and_padded():
    batch = Batch()
    routing = moe.Routing(batch.choices.int(), EXPERTS, experts_per_rank=[2, 5, 0], alignment=4)
    assert routing.local_experts == [range(2), range(2, 7), range(7, 7)][dist.get_rank()]
    rows, first, sources = routing.dispatch(batch.tokens), 0, torch.zeros(3, dtype=torch.int64)
    for local, expert in enumerate(routing.local_experts):
        token, choice = torch.where(batch.all_choices == expert)
        padding, end = -len(token) % 4, first + len(token) + -len(token) % 4
        assert (routing.expert_offsets[local], routing.expert_counts[local]) == (first, len(token))
        expected = torch.cat([batch.all_tokens[token], torch.zeros(padding, HIDDEN)])
        assert torch.equal(rows[first:end], expected)
        assert routing.row_choices[first:end].tolist() == choice.tolist() + [-1] * padding
        first, sources = end, sources + batch.sources[token].bincount(minlength=3)
    assert len(rows) == routing.rows == first and torch.equal(routing.rank_counts, sources)
    assert not hasattr(routing, "row_experts")


@on_ranks
def test_flat_rows_carry_weights_and_gradients():
    batch = Batch()
    tokens, weights = batch.tokens.requires_grad_(), batch.weights.requires_grad_()
    routing = moe.Routing(batch.choices, EXPERTS, layout="flat")
    factors = (routing.row_experts + routing.local_experts.start + 1) * (routing.row_experts >= 0)
    rows = routing.dispatch(tokens) * (routing.dispatch(weights) * factors).sum(1, keepdim=True)
    result = routing.combine(rows)
    result.backward(batch.slopes)
    assert all(map(torch.equal, (result, tokens.grad, weights.grad), batch.reference()))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("chosen", [EXPERTS, 1], ids=["all experts", "two idle ranks"])
@on_ranks
def test_gradients(dtype, chosen):
    batch = Batch(chosen=chosen)
    tokens, weights = (t.to(dtype).requires_grad_() for t in (batch.tokens, batch.weights))
    result = layer(batch, tokens, weights, alignment=2)
    result.backward(batch.slopes)
    for ours, expected in zip((result, tokens.grad, weights.grad), batch.reference(), strict=True):
        assert torch.equal(ours, expected.to(dtype))


@on_ranks
def test_a_gradient_that_one_rank_needs_involves_all():
    batch, rank = Batch(), dist.get_rank()
    result, of_tokens, of_weights = batch.reference()
    assert not layer(batch, batch.tokens, batch.weights).requires_grad
    for for_tokens, for_weights in (0, None), (None, 2), (2, 0):
        tokens = batch.tokens.clone().requires_grad_(rank == for_tokens)
        weights = batch.weights.double().requires_grad_(rank == for_weights)
        layer(batch, tokens, weights).backward(batch.slopes)
        assert rank != for_tokens or torch.equal(tokens.grad, of_tokens)
        assert rank != for_weights or torch.equal(weights.grad, of_weights.double())


@on_ranks
def test_gradients_of_gradients():
    batch = Batch()
    tokens, weights = batch.tokens.requires_grad_(), batch.weights.requires_grad_()
    routing = moe.Routing(batch.choices, EXPERTS)
    result = routing.combine(routing.dispatch(tokens), weights)
    (of_tokens,) = torch.autograd.grad(result.sum(), tokens, create_graph=True)
    of_tokens.sum().backward()
    assert torch.equal(weights.grad, HIDDEN * (batch.choices >= 0).float())


@pytest.mark.parametrize("learner", ["all", "rank 2", "none", "inference"])
@on_ranks
def test_two_batches_overlap_and_finish_in_any_order(learner):
    batches, rank = [Batch(1), Batch(2, (3, 4, 1), chosen=2)], dist.get_rank()
    learns = learner in ("all", f"rank {rank}")
    references = [batch.reference() for batch in batches]
    order = [1, 0] if rank == 1 else [0, 1]
    with torch.inference_mode(learner == "inference"):
        routings = [moe.Routing(batch.choices, EXPERTS) for batch in batches]
        both = list(zip(routings, batches, strict=True))
        # No start can have waited for a peer, since the peers start after rank 0 has.
        sent = rank_0_first(
            lambda: [r.dispatch_start(b.tokens.requires_grad_(learns)) for r, b in both]
        )
        rows = {i: run_experts(routings[i], sent[i].finish()) for i in order}
        returning = [
            routing.combine_start(rows[i], batch.weights.requires_grad_(learns))
            for i, (routing, batch) in enumerate(both)
        ]
        results = {i: returning[i].finish() for i in order}
    assert returning[0].finish() is results[0]
    assert results[0].requires_grad == (learner in ("all", "rank 2"))
    if results[0].requires_grad:
        sum((results[i] * batches[i].slopes).sum() for i in order).backward()
    for i, batch in enumerate(batches):
        ours = (results[i], batch.tokens.grad, batch.weights.grad)[: 3 if learns else 1]
        assert all(map(torch.equal, ours, references[i]))


@on_ranks
def test_a_routing_and_a_buffer_serve_many_steps():
    batch, buffer = Batch(), torch.full((50, HIDDEN), 9.0)
    routing = moe.Routing(batch.choices, EXPERTS, capacity=len(buffer))
    tokens = batch.tokens.requires_grad_()
    for _ in range(2):
        routing.dispatch(tokens.exp()).sum().backward()  # its graph is gone before the combine
        tokens.grad = None
        rows = routing.dispatch(tokens, out=buffer)
        assert rows.data_ptr() == buffer.data_ptr() and buffer[routing.rows :].eq(9).all()
        routing.combine(run_experts(routing, rows), batch.weights).backward(batch.slopes)
        assert torch.equal(tokens.grad, batch.reference()[1]) and not buffer.requires_grad


@on_ranks
def test_tensors_of_any_arrangement():
    batch = Batch()
    expected = batch.reference()[0]

    def in_inference(tensor):
        with torch.inference_mode():
            return tensor.clone()

    for arrange in (
        lambda t: t.t().contiguous().t(),
        lambda t: t.repeat_interleave(2, 1)[:, ::2],
        lambda t: torch._neg_view(-t),
        in_inference,
    ):
        routing = moe.Routing(arrange(batch.choices), EXPERTS)
        rows = run_experts(routing, routing.dispatch_start(arrange(batch.tokens)).finish())
        out = torch.empty(HIDDEN, len(expected)).t()
        routing.combine_start(arrange(rows), arrange(batch.weights), out=out).finish()
        assert torch.equal(out, expected)
    assert torch.equal(layer(batch, batch.tokens, batch.weights.long()), expected)


@on_ranks
def test_calls_follow_the_groups_earlier_ones():
    batch = Batch(counts=(4, 4, 4))
    choices, tokens = torch.zeros(TOP_K, 4, dtype=torch.int32).t(), torch.ones(HIDDEN, 4).t()
    choices[:, dist.get_rank()] = dist.get_rank()
    dist.all_reduce(choices, async_op=True)
    routing = moe.Routing(choices, 3)
    dist.all_reduce(tokens, async_op=True)
    assert routing.rows == len(batch.all_tokens) and routing.dispatch(tokens).eq(3).all()
    rows, weights = torch.ones(routing.rows, HIDDEN), torch.ones(4, TOP_K, dtype=torch.bfloat16)
    if dist.get_rank() == 0:
        time.sleep(0.05)  # so that the others' sums are still unfinished when they combine
    dist.all_reduce(weights, async_op=True)
    assert routing.combine(rows, weights).eq(3 * TOP_K).all()


@on_ranks
def test_large_results_reuse_their_pages_and_hold_no_more_than_their_rows():
    batch = Batch(hidden=20_001)
    routing = moe.Routing(batch.choices, EXPERTS)
    address = routing.dispatch(batch.tokens).data_ptr()
    rows = routing.dispatch(batch.tokens)
    assert rows.data_ptr() == address and rows.untyped_storage().nbytes() == rows.nbytes
    result = routing.combine(run_experts(routing, rows), batch.weights)
    assert torch.equal(result, batch.reference()[0])


@pytest.mark.parametrize("format", [torch.int8, torch.float8_e4m3fn, torch.float8_e5m2])
@on_ranks
def test_quantised_rows_are_near(format):
    routing = moe.Routing(Batch(counts=(4, 4, 4)).choices, EXPERTS)
    tokens = torch.rand(4, 200, generator=torch.Generator().manual_seed(dist.get_rank()))
    rows = routing.dispatch(tokens)
    assert 0 < (routing.dispatch(tokens, format=format) - rows).abs().max() < 0.13
    error = routing.combine(rows, format=format) - routing.combine(rows)
    assert 0 < error.abs().max() < 0.13 * TOP_K


@on_ranks
def test_a_bad_routing_fails_on_all_and_leaves_the_group_usable():
    batch, is_odd = Batch(counts=(4, 4, 4)), dist.get_rank() == 1
    with pytest.raises(ValueError, match="of rank 1 chooses expert"):
        moe.Routing(batch.choices + 2**32 * is_odd, EXPERTS)
    with pytest.raises(ValueError, match="rank 1 would receive"):
        moe.Routing(batch.choices, EXPERTS, capacity=1 if is_odd else None)
    with pytest.raises(ValueError, match="rank 1 passed 8 as the number of experts"):
        moe.Routing(batch.choices, EXPERTS + is_odd)
    assert torch.equal(layer(batch, batch.tokens, batch.weights), batch.reference()[0])


MISTAKES = [
    ("choices", lambda t: t.float(), "int64 or int32"),
    ("choices", lambda t: t.tolist(), "types list"),
    ("choices", lambda t: t.flatten(), "two dimensions"),
    ("layout", lambda _: "ragged", "'expert_major' or 'flat'"),
    ("tokens", lambda t: t.to("meta"), "is on meta"),
    ("tokens", lambda t: t.double(), "must be float32"),
    ("tokens", lambda t: t[1:], r"needs \[4, 10\]"),
    ("tokens", lambda t: t.to_sparse(), "plain tensor"),
    ("tokens", lambda t: t.numpy(), "numpy.ndarray"),
    ("format", lambda _: torch.int16, "must be int8"),
    ("out", lambda t: t[:1], "`out` has the shape"),
    ("out", lambda t: t.half(), "Pass one type"),
    ("weights", lambda t: t[:, 1:], r"needs \[4, 3\]"),
]


@pytest.mark.parametrize("starts", [False, True])
@on_ranks
def test_a_mistake_on_one_rank_fails_on_all(starts):
    batch, is_odd = Batch(counts=(4, 4, 4)), dist.get_rank() == 1
    for name, spoil, message in MISTAKES:
        given = vars(batch) | {"layout": "expert_major", "format": None}
        given["out"] = torch.empty(50, HIDDEN)
        if is_odd:
            given[name] = spoil(given[name])
        group = dist.new_group()
        error = (TypeError, ValueError) if is_odd else dist.DistBackendError
        with pytest.raises(error, match=message if is_odd else "rank 1"):
            routing = moe.Routing(given["choices"], EXPERTS, group=group, layout=given["layout"])
            dispatch = routing.dispatch_start if starts else routing.dispatch
            rows = dispatch(given["tokens"], format=given["format"], out=given["out"])
            routing.combine(rows.finish() if starts else rows, given["weights"])
        dist.barrier()
        dist.destroy_process_group(group)


@on_ranks
def test_weights_that_one_rank_overwrote_fail_the_backward_pass_on_all():
    batch, group, is_odd = Batch(), dist.new_group(), dist.get_rank() == 2
    result = layer(batch, batch.tokens.requires_grad_(), batch.weights, group=group)
    if is_odd:
        batch.weights.zero_()
    with pytest.raises(RuntimeError, match="inplace operation" if is_odd else "rank 2"):
        result.sum().backward()
    dist.barrier()


@pytest.mark.skipif(torch.__version__ < "2.16", reason="it needs PyTorch 2.16")
@pytest.mark.parametrize("layout", ["flat", "expert_major"])
@on_ranks
def test_token_switch(layout):
    batch, first = Batch(chosen=6), 2 * dist.get_rank()
    tokens, weights = batch.tokens.requires_grad_(), batch.weights.requires_grad_()
    switch, counts = moe.TokenSwitch(dist.group.WORLD, 6, 40), torch.empty(2, dtype=torch.int32)
    routing = switch.create_routing(batch.choices, counts, layout=layout)
    assert counts.tolist() == [batch.all_choices.eq(first + e).sum() for e in range(2)]
    rows, row_weights, experts = switch.dispatch(routing, tokens, weights, 40)
    if layout == "flat":
        factors = (row_weights * (first + experts + 1)).sum(1)
    else:
        factors = row_weights * (first + 1 + (torch.arange(40) >= counts[0]))
    result = switch.combine(routing, rows * factors.unsqueeze(1))
    result.backward(batch.slopes)
    assert all(map(torch.equal, (result, tokens.grad, weights.grad), batch.reference()))


def test_transformers_is_not_imported():
    check = "import sys, tutti.moe; sys.exit('transformers' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
