#!/usr/bin/env python3
"""Runs clang-tidy on a build's translation units, the largest first."""

import argparse
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def sources_of(unit: Path) -> list[Path]:
    if unit.parent.name != "Unity":
        return [unit]
    return [Path(name) for name in re.findall(r'^#include "(.+)"', unit.read_text(), re.MULTILINE)]


def tracked(patterns: list[str]) -> set[Path]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--"]
    names = subprocess.check_output([*command, *patterns], cwd=ROOT, text=True)
    return {ROOT / name for name in names.split("\0") if name.endswith((".c", ".cpp"))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clang_tidy")
    parser.add_argument("build", type=Path)
    parser.add_argument("paths", nargs="+", help="git pathspecs of the sources to check")
    options = parser.parse_args()

    wanted = tracked(options.paths)
    commands = json.loads((options.build / "compile_commands.json").read_text())
    units = {Path(command["file"]) for command in commands}
    chosen = {unit: sources for unit in units if wanted & set(sources := sources_of(unit))}
    # clang-tidy guesses the flags of a file that this configuration does not compile.
    chosen |= {path: [path] for path in wanted.difference(*chosen.values())}

    def check(unit: Path) -> bool:
        flags = ["--quiet", "-p", options.build, f"--config-file={ROOT / '.clang-tidy'}"]
        done = subprocess.run(
            [options.clang_tidy, *flags, unit], capture_output=True, text=True, check=False
        )
        if done.returncode != 0:
            print(done.stdout or done.stderr, end="", flush=True)
        return done.returncode == 0

    order = sorted(chosen, key=lambda unit: -sum(path.stat().st_size for path in chosen[unit]))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit(not all(list(pool.map(check, order))))


if __name__ == "__main__":
    main()
