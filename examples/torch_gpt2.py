"""Generate text with GPT-2, each layer split between the ranks. It needs `transformers`.

    tutti run -n 2 -- python examples/torch_gpt2.py --prompt "The orchestra began"

It runs on Tutti, on Gloo and on one rank, and checks that all three give the tokens that
`transformers` gives in one process.
"""

import argparse
import importlib
import os
import statistics
import sys
import time
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

MODEL = "openai-community/gpt2"


class Shard:
    """One rank's share of GPT-2: some of the heads, of the hidden units and of the vocabulary."""

    def __init__(self, model: Any, group: dist.ProcessGroup | None) -> None:
        self.group = group
        self.rank, self.size = (group.rank(), group.size()) if group else (0, 1)
        self.whole = model.transformer
        self.heads = model.config.n_head // self.size
        self.layers = [self.split(block) for block in self.whole.h]
        words = self.whole.wte.weight.tensor_split(self.size)
        self.words, self.first_word = words[self.rank], sum(map(len, words[: self.rank]))

    def split(self, block: Any) -> dict[str, Tensor]:
        def mine(weight: Tensor, dim: int) -> Tensor:
            return weight.chunk(self.size, dim)[self.rank].contiguous()

        def my_heads(weight: Tensor) -> Tensor:  # queries, keys and values lie side by side
            return mine(torch.unflatten(weight, -1, (3, -1)), -1).flatten(-2)

        return {
            "qkv": my_heads(block.attn.c_attn.weight),
            "qkv_bias": my_heads(block.attn.c_attn.bias),
            "merge": mine(block.attn.c_proj.weight, 0),
            "up": mine(block.mlp.c_fc.weight, 1),
            "up_bias": mine(block.mlp.c_fc.bias, 0),
            "down": mine(block.mlp.c_proj.weight, 0),
        }

    def total(self, partial: Tensor) -> Tensor:
        if self.group:
            dist.all_reduce(partial, group=self.group)
        return partial

    def new_cache(self, length: int) -> Tensor:
        return torch.empty(len(self.layers), 2, self.heads, length, self.whole.h[0].attn.head_dim)

    def hidden(self, tokens: list[int], seen: int, cache: Tensor) -> Tensor:
        """`cache` holds each layer's keys and values for the first `seen` tokens."""
        end = len(tokens)
        x = self.whole.wte.weight[tokens[seen:]] + self.whole.wpe.weight[seen:end]
        for block, weights, kept in zip(self.whole.h, self.layers, cache, strict=True):
            qkv = torch.addmm(weights["qkv_bias"], block.ln_1(x), weights["qkv"])
            qkv = qkv.view(len(x), 3, self.heads, -1).permute(1, 2, 0, 3)
            kept[:, :, seen:end] = qkv[1:]
            keys, values = kept[:, :, :end]
            h = F.scaled_dot_product_attention(qkv[0], keys, values, is_causal=seen == 0)
            h = h.transpose(0, 1).flatten(1) @ weights["merge"]
            x = x + self.total(h) + block.attn.c_proj.bias

            h = torch.addmm(weights["up_bias"], block.ln_2(x), weights["up"])
            h = F.gelu(h, approximate="tanh") @ weights["down"]
            x = x + self.total(h) + block.mlp.c_proj.bias
        last: Tensor = self.whole.ln_f(x)
        return last

    def next_token(self, tokens: list[int], seen: int, cache: Tensor) -> int:
        # Each rank proposes the best of its own words.
        score, word = (self.words @ self.hidden(tokens, seen, cache)[-1]).max(dim=0)
        proposals = torch.zeros(self.size, 2)
        proposals[self.rank] = torch.stack([score, word + self.first_word])
        return int(self.total(proposals)[proposals[:, 0].argmax(), 1])

    def generate(self, prompt: list[int], count: int) -> list[int]:
        tokens, seen, cache = list(prompt), 0, self.new_cache(len(prompt) + count)
        for _ in range(count):
            tokens.append(self.next_token(tokens, seen, cache))
            seen = len(tokens) - 1
        return tokens


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description="Generate text with a tensor-parallel GPT-2.")
    parser.add_argument("--prompt", default="The orchestra began to play, and")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    parser.add_argument("--rounds", type=int, default=3, help="timings to take the median of")
    options = parser.parse_args()

    dist.init_process_group("tutti")
    leads, size = dist.get_rank() == 0, dist.get_world_size()
    torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS", "1")))
    transformers = importlib.import_module("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval()
    prompt, limit = tokenizer.encode(options.prompt), model.config.n_positions
    if model.config.n_head % size != 0:
        parser.error(f"{model.config.n_head} heads do not divide between {size} ranks")
    if min(len(prompt), options.tokens, options.rounds) < 1 or len(prompt) + options.tokens > limit:
        parser.error(f"give a prompt, a round and a new token or more, and {limit} tokens at most")

    gloo = dist.new_group(backend="gloo")
    assert isinstance(gloo, dist.ProcessGroup)
    shards = {
        f"{size} ranks, Tutti": Shard(model, dist.group.WORLD),
        f"{size} ranks, Gloo": Shard(model, gloo),
        "1 rank": Shard(model, None),
    }
    rates: dict[str, list[float]] = {name: [] for name in shards}
    outputs = []
    for _ in range(options.rounds):
        for name, shard in shards.items():
            dist.barrier()
            if shard.group or leads:
                began = time.perf_counter()
                outputs.append(shard.generate(prompt, options.tokens))
                rates[name].append(options.tokens / (time.perf_counter() - began))
    dist.destroy_process_group()
    if not leads:
        return

    print(tokenizer.decode(outputs[0]), end="\n\n")
    for name, timings in rates.items():
        print(f"{name:<16}{statistics.median(timings):6.1f} tokens/s")
    settings = {"max_new_tokens": options.tokens, "do_sample": False, "eos_token_id": None}
    expected = model.generate(torch.tensor([prompt]), **settings)[0].tolist()
    if any(tokens != expected for tokens in outputs):
        sys.exit("The tokens differ from those of transformers in one process.")
    print("All gave the same tokens as transformers in one process.")


if __name__ == "__main__":
    main()
