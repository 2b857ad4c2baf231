#!/usr/bin/env python3
"""Fails if the docs quote a message, a program or a test that the source no longer has."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SUFFIXES = (".c", ".h", ".cpp", ".hpp", ".cu", ".cuh", ".py")


def source(*folders: str) -> str:
    paths = (path for folder in folders for path in sorted((ROOT / folder).rglob("*")))
    return "\n".join(path.read_text() for path in paths if path.suffix in SUFFIXES)


def quoted(page: str, heading: str) -> Iterator[str]:
    """What stands between backticks in the page's columns that have this heading."""
    column = None
    for line in (ROOT / page).read_text().splitlines():
        cells = [cell.strip() for cell in line.split("|")] if line.startswith("|") else []
        if not cells:
            column = None
        elif column is not None:
            yield from re.findall("`([^`]+)`", cells[column])
        elif heading in cells:
            column = cells.index(heading)


def lost_messages() -> Iterator[str]:
    sources = source("src", "cli", "python", "include", "compat")
    text = re.sub(r"^\s*(//|#).*", "", sources, flags=re.MULTILINE)
    text = re.sub(r'"\s*\n\s*f?"', "", text).replace('\\"', '"')  # joins split literals
    fragments = list(quoted("docs/troubleshooting.md", "Message"))
    if not fragments:
        yield "docs/troubleshooting.md quotes no message"
    for fragment in fragments:
        if not re.search(".*".join(map(re.escape, fragment.split("…"))), text):
            yield f'docs/troubleshooting.md quotes "{fragment}", which no message has'


def lost_tests() -> Iterator[str]:
    text = source("tests")
    tests = {f"{suite}.{name}" for suite, name in re.findall(r"\bTEST\w*\((\w+),\s*(\w+)\)", text)}
    tests.update(re.findall(r"^def (test_\w+)", text, flags=re.MULTILINE))
    named = list(quoted("docs/reliability.md", "Tests"))
    if not named:
        yield "docs/reliability.md names no test"
    for name in named:
        if name not in tests:
            yield f"docs/reliability.md names the test {name}, which does not exist"


def odd_fuzz_targets() -> Iterator[str]:
    targets = {path.name for path in (ROOT / "tests/fuzz/inputs").iterdir()}
    for name in sorted(targets ^ set(quoted("docs/reliability.md", "Target"))):
        yield f"the fuzz target {name} is in only one of docs/reliability.md and tests/fuzz/inputs"


def stale_programs() -> Iterator[str]:
    for page, path in (("docs/ccu.md", "examples/ccu/first_kernel.cpp"),):
        blocks = re.findall(r"```cpp\n(.*?)```", (ROOT / page).read_text(), flags=re.DOTALL)
        if "\n".join(blocks) != (ROOT / path).read_text():
            yield f"the C++ blocks of {page} are not, together, the text of {path}"


if __name__ == "__main__":
    faults = [*lost_messages(), *lost_tests(), *odd_fuzz_targets(), *stale_programs()]
    sys.exit("\n".join(faults) or None)
