"""Time whole programs on Gloo and under TUTTI_REPLACE_GLOO, in turn, on 2 ranks."""

from __future__ import annotations

import argparse
import importlib
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests/frameworks"))
frameworks: Any = importlib.import_module("frameworks")

TRAINING = ("buckets", "ddp", "fsdp2")
SERVING = ("vllm_offline", "vllm_server")


def command_for(name: str) -> list[object]:
    if name in SERVING:
        return list(frameworks.alone(name, python=frameworks.vllm_python()))
    return [*frameworks.on_two_ranks("")[:-1], HERE / "training_steps.py", name]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TRAINING + SERVING, default=TRAINING + SERVING)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(
        "Tokens or steps a second; for buckets, rounds of them. Each lead is Tutti's over Gloo's."
    )
    for name in options.only:
        rates: dict[bool, list[float]] = {False: [], True: []}
        outputs = []
        for replaced in [False, True] * options.rounds:
            with tempfile.TemporaryDirectory() as folder:
                result = frameworks.Run(Path(folder, "run"), command_for(name), replaced).result
            rates[replaced].append(result["rate"])
            outputs.append(result["output"])
        if any(output != outputs[0] for output in outputs):
            raise RuntimeError(f"{name}: the results differ: {outputs}")
        leads = [ours / gloo for gloo, ours in zip(rates[False], rates[True], strict=True)]
        gloo, ours, lead = map(statistics.median, (rates[False], rates[True], leads))
        spread = f"{min(leads):.2f} to {max(leads):.2f}"
        print(
            f"{name:14} Gloo {gloo:7.2f}  Tutti {ours:7.2f}  lead {lead:.2f} ({spread})", flush=True
        )


if __name__ == "__main__":
    main()
