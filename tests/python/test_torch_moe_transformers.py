"""A small random mixture of experts on 2 ranks gives one process's logits and gradients."""

import os
import sys

import pytest
import torch
import torch.distributed as dist
from ranks import Job

from tutti import moe


def compare(folder, sizes, crowded):
    from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM
    from transformers.distributed import DistributedConfig

    rank = dist.get_rank()
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    torch.manual_seed(0)
    config = Qwen3MoeConfig(
        vocab_size=64,
        hidden_size=32,
        moe_intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        num_experts=8,
        num_experts_per_tok=1 if crowded else 3,
        initializer_range=0.2,
    )
    alone = Qwen3MoeForCausalLM(config)
    # One token with one choice leaves a rank with no tokens, and a rank with no rows.
    batch = torch.randint(64, (1, 1) if crowded else (2, 7))
    if rank == 0:
        alone.save_pretrained(folder)
    dist.barrier()
    parallel = DistributedConfig(ep_size=2, ep_implementation="tutti", **sizes)
    model = Qwen3MoeForCausalLM.from_pretrained(folder, distributed_config=parallel).train()

    adapter, routings = sys.modules["tutti._moe_transformers"], []
    adapter.Routing = lambda *a, **k: routings.append(moe.Routing(*a, **k)) or routings[-1]
    mine = slice(rank, rank + 1) if "fsdp_size" in sizes else slice(None)
    expected, logits = alone(batch).logits, model(batch[mine]).logits
    assert len(routings) == config.num_hidden_layers
    torch.testing.assert_close(logits, expected[mine], atol=1e-4, rtol=1e-4)

    expected.square().mean().backward()
    logits.square().mean().backward()
    for name, parameter in model.named_parameters():
        gradient = parameter.grad
        gradient = gradient.full_tensor() if hasattr(gradient, "full_tensor") else gradient
        wanted = alone.get_parameter(name).grad
        torch.testing.assert_close({name: gradient}, {name: wanted}, atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def job():
    # Imported once, before the ranks fork.
    pytest.importorskip("transformers", minversion="5.27")
    pytest.importorskip("accelerate")
    pytest.importorskip("transformers.models.qwen3_moe.modeling_qwen3_moe")
    with Job(2) as ranks:
        yield ranks


@pytest.mark.parametrize(
    ("sizes", "crowded"),
    [({"fsdp_size": 2}, False), ({"tp_size": 2}, False), ({"tp_size": 2}, True)],
    ids=["a batch each", "one batch", "one token"],
)
def test_logits_and_gradients(job, tmp_path, sizes, crowded):
    job.run(compare, tmp_path, sizes, crowded)
