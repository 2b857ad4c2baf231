#!/usr/bin/env python3
"""Fails if a file includes from a layer that is not below its own."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ROWS = [
    ["base"],
    ["bootstrap", "topology", "kernels"],
    ["context"],
    ["program", "transport"],
    ["algorithms", "check", "engine", "cuda"],
    ["comm"],
    ["tasks"],
    ["fused"],
    ["moe"],
    ["api"],
]
ROW_OF = {folder: row for row, folders in enumerate(ROWS, 1) for folder in folders}
PUBLIC_ONLY = ("include", "python", "compat")


def offences(path: Path) -> list[str]:
    top, folder = path.relative_to(ROOT).parts[:2]
    row = ROW_OF[folder] if top == "src" else 0
    included = re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE)
    return [
        f"{path.relative_to(ROOT)} includes from src/{other}/"
        for other in included
        if other != folder and ROW_OF.get(other, -1) >= row
    ]


def main() -> None:
    files = [
        path
        for top in ("src", *PUBLIC_ONLY)
        for path in sorted((ROOT / top).rglob("*"))
        if path.suffix in (".h", ".hpp", ".cpp", ".cu", ".cuh")
    ]
    sys.exit("\n".join(line for path in files for line in offences(path)) or None)


if __name__ == "__main__":
    main()
