"""Compiles the backend for releases of PyTorch, into the `tutti` package that can be imported."""

import argparse
import os
import re
import runpy
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tutti import _shim


def fetch_headers(release: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        subprocess.run([*download, "--dest", temporary, f"torch=={release}"], check=True)
        kept = Path(temporary, "kept")
        with zipfile.ZipFile(next(Path(temporary).glob("*.whl"))) as wheel:
            names = wheel.namelist()
            wanted = ("torch/include/", "torch/version.py")
            wheel.extractall(kept, [name for name in names if name.startswith(wanted)])
            licence = next(filter(re.compile(r"[^/]+-info/(licenses/)?LICENSE$").match, names))
            (kept / "LICENSE").write_bytes(wheel.read(licence))
        kept.rename(folder)


def make_empty_libraries(folder: Path) -> None:
    """The shim needs only their names. Their symbols are found when it is loaded."""
    for name in _shim.TORCH_LIBRARIES:
        flags = ["-shared", f"-Wl,-soname,lib{name}.so", "-xc", os.devnull]
        subprocess.run([os.environ["CC"], *flags, "-o", folder / f"lib{name}.so"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path, help="where PyTorch's headers are kept")
    parser.add_argument("releases", nargs="+")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    make_empty_libraries(options.cache)

    def build(release: str) -> None:
        folder = options.cache / release
        if not folder.exists():
            fetch_headers(release, folder)
        version = runpy.run_path(str(folder / "torch/version.py"))
        target = _shim.ready_built(version["__version__"], version["git_version"])
        target.parent.mkdir(exist_ok=True)
        flags = ["-std=c++20", f"-I{_shim.PACKAGE / 'include'}", "-s", "-Wl,--no-as-needed"]
        flags += [f"-isystem{folder / 'torch/include'}", f"-isystem{sysconfig.get_path('include')}"]
        flags += [f"-ffile-prefix-map={path}/=" for path in (folder, _shim.PACKAGE)]
        flags += shlex.split(os.environ["LDFLAGS"])
        subprocess.run(_shim.compile_command(flags, options.cache, target), check=True)
        print("built", target.name, flush=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(build, options.releases))


if __name__ == "__main__":
    main()
