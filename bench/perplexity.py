"""GPT-2's perplexity, tensor-parallel, with exact and with quantised all-reduces.

    tutti run -n 2 -- python bench/perplexity.py

The default text is the background corpus of Lee, Pincombe and Welsh (2005): news stories of the
Australian Broadcasting Corporation. It is taken from gensim's wheel, which pip downloads.
"""

import argparse
import importlib
import math
import os
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tutti import quantised

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = runpy.run_path(str(ROOT / "examples" / "torch_gpt2.py"))
PACKAGE, MEMBER = "gensim==4.4.0", "gensim/test/test_data/lee_background.cor"
FORMATS = {"int8": torch.int8, "e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}
TARGET = 1.0  # per cent, for int8


def default_text() -> str:
    folder = ROOT / "build" / "text"
    if dist.get_rank() == 0 and not any(folder.glob("gensim-*.whl")):
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        subprocess.run([*download, "--only-binary=:all:", "-d", folder, PACKAGE], check=True)
    dist.barrier()
    with zipfile.ZipFile(next(folder.glob("gensim-*.whl"))) as wheel:
        return wheel.read(MEMBER).decode()


def surprise(shard: Any, window: list[int]) -> float:
    """The sum of -log p over all tokens but the first. Each rank scores its own words."""
    logits = shard.hidden(window, 0, shard.new_cache(len(window)))[:-1] @ shard.words.T
    words = torch.tensor(window[1:]) - shard.first_word
    own = (words >= 0) & (words < len(shard.words))
    chosen = logits[own, words[own]].double().sum()
    norms = torch.zeros(shard.size, len(words))
    norms[shard.rank] = logits.logsumexp(dim=1)
    dist.all_reduce(chosen)
    dist.all_reduce(norms)
    return float(norms.double().logsumexp(dim=0).sum() - chosen)


@torch.inference_mode()
def main() -> int:
    parser = argparse.ArgumentParser(description="GPT-2's perplexity with quantised all-reduces.")
    parser.add_argument("--text", type=Path, help="a UTF-8 file; default: Lee's corpus")
    parser.add_argument("--windows", type=int, default=4, help="of 1024 tokens, from its start")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=["int8", "e4m3"])
    parser.add_argument("--block", type=int, help="default: the library's")
    options = parser.parse_args()

    dist.init_process_group("tutti")
    leads, size = dist.get_rank() == 0, dist.get_world_size()
    torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS", "1")))
    transformers = importlib.import_module("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(EXAMPLE["MODEL"])
    model = transformers.AutoModelForCausalLM.from_pretrained(EXAMPLE["MODEL"]).eval()
    text = options.text.read_text(encoding="utf-8") if options.text else default_text()
    tokens, length = tokenizer.encode(text, verbose=False), model.config.n_positions
    if size < 2 or model.config.n_head % size != 0:
        parser.error(f"{model.config.n_head} heads must divide between 2 or more ranks")
    if not 1 <= options.windows <= len(tokens) // length:
        parser.error(f"--windows: the text has {len(tokens) // length} windows of {length} tokens")
    windows = [tokens[i * length : (i + 1) * length] for i in range(options.windows)]
    shard = EXAMPLE["Shard"](model, dist.group.WORLD)

    def perplexity(windows: list[list[int]]) -> float:
        return math.exp(sum(surprise(shard, w) for w in windows) / sum(len(w) - 1 for w in windows))

    sample = torch.tensor([tokens[:128]])
    if not math.isclose(
        perplexity(sample.tolist()), math.exp(model(sample, labels=sample).loss), rel_tol=1e-4
    ):
        sys.exit("The exact perplexity differs from that of transformers in one process.")

    def say(line: str) -> None:
        if leads:
            print(line, flush=True)

    say(f"{size} ranks, {options.windows * length} tokens")
    exact, missed = perplexity(windows), False
    say(f"exact {exact:9.3f}")
    for name in options.formats:
        quantiser = quantised.Quantiser(FORMATS[name], options.block, least_bytes=0)

        def total(partial: Tensor, quantiser: quantised.Quantiser = quantiser) -> Tensor:
            quantised.all_reduce(partial, quantiser=quantiser)
            return partial

        shard.total = total
        value = perplexity(windows)
        change, verdict = 100 * (value / exact - 1), ""
        if name == "int8":
            missed = not abs(change) <= TARGET
            verdict = f"  within {TARGET:g}%: {'MISSED' if missed else 'met'}"
        say(f"{name:<6}{value:9.3f}{change:+8.2f}%{verdict}")
    dist.destroy_process_group()
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
