"""Finds or compiles the shim, the part of the backend that depends on PyTorch's C++ ABI."""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import functools
import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tutti import _core

if TYPE_CHECKING:
    import torch
    from torch.distributed import ProcessGroup

PACKAGE = Path(_core.__file__).parent
OLDEST_TORCH = "2.10"
TORCH_LIBRARIES = ("torch_python", "torch_cpu", "c10")

_loading = threading.Lock()


class BuildError(RuntimeError):
    """The shim cannot be compiled or loaded."""


def _torch_folder() -> Path:
    try:
        import torch
    except ImportError as error:
        raise BuildError(f"PyTorch cannot be imported: {error}. Install it first.") from error
    if torch.__version__ < OLDEST_TORCH:
        raise BuildError(
            f"PyTorch is {torch.__version__}, but Tutti needs {OLDEST_TORCH} or later."
        )
    if not torch.distributed.is_available():
        raise BuildError("this PyTorch was built without torch.distributed.")
    return Path(torch.__file__).parent


def _cache() -> Path:
    if chosen := os.environ.get("TUTTI_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tutti"


def ready_built(version: str, commit: str) -> Path:
    """Where a wheel holds the shim for all of PyTorch's own builds of one release."""
    return PACKAGE / "shims" / f"torch-{version.partition('+')[0]}-{commit[:12]}.so"


def _ready_built_for_this_torch() -> Path | None:
    folder = _torch_folder()
    import torch

    shipped = ready_built(torch.__version__, str(torch.version.git_version))
    # Others, such as conda, build the same commit with their own pybind11.
    return shipped if shipped.exists() and (folder / "include/pybind11").is_dir() else None


def path() -> Path:
    """Where the shim that is compiled for this PyTorch, this Python and these sources is kept."""
    libraries = _torch_folder() / "lib"
    import torch

    digest = hashlib.sha256(str(torch.version.git_version).encode())
    # One version has several builds, by different compilers.
    for library in sorted(libraries.glob("libtorch_[cp]*.so")):
        digest.update(f"{library.name} {library.stat().st_size}".encode())
    sources = [*PACKAGE.glob("native/**/*.?pp"), *PACKAGE.glob("include/**/*.h"), Path(__file__)]
    for source in sorted(sources):
        digest.update(source.read_bytes())
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    return _cache() / f"torch-{torch.__version__}-{digest.hexdigest()[:16]}{suffix}"


def compile_flags() -> list[str]:
    """What a compiler or a linter needs to read the shim's source."""
    folder = _torch_folder()
    import torch

    python = Path(sysconfig.get_path("include"))
    if not (python / "Python.h").exists():
        raise BuildError(f"Python.h is not in {python}. Install it (on Debian: python3-dev).")
    headers = [folder / "include", python]
    if not (folder / "include" / "ATen").exists():
        headers.append(Path(sys.base_prefix) / "include")  # where conda keeps them
    return [
        "-std=c++20",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-I{PACKAGE / 'include'}",
        *(f"-isystem{directory}" for directory in headers),
    ]


def compile_command(flags: list[str], torch_libraries: Path, target: Path) -> list[str]:
    command = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    command += [*flags, "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-shared"]
    # No run-time path is recorded: the process has loaded these libraries before the shim.
    libraries = [f"-L{torch_libraries}", *(f"-l{name}" for name in TORCH_LIBRARIES)]
    libraries += [f"-L{PACKAGE / 'lib'}", "-l:libtutti.so.0"]
    return [*command, str(PACKAGE / "native/torch/module.cpp"), *libraries, "-o", str(target)]


def _compile(target: Path) -> None:
    partial = target.with_suffix(f".{os.getpid()}.partial")
    command = compile_command(compile_flags(), _torch_folder() / "lib", partial)
    if not shutil.which(command[0]):
        raise BuildError(
            f"this package has no backend ready-built for this PyTorch, and there is no "
            f"{command[0]} to compile one. Install a C++20 compiler (on Debian: g++), or name one "
            "in CXX. Or run `tutti build-torch` where there is one, and copy its TUTTI_CACHE_DIR."
        )
    print(
        f"tutti: compiling the PyTorch backend into {target}. This happens once, and takes up to "
        "a minute. `tutti build-torch` does it ahead of time.",
        file=sys.stderr,
        flush=True,
    )
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode == 0:
            partial.replace(target)
            return
    finally:
        partial.unlink(missing_ok=True)
    log = target.with_suffix(".log")
    log.write_text(f"{shlex.join(command)}\n{result.stdout}{result.stderr}")
    errors = [line for line in result.stderr.splitlines() if "error" in line]
    cause = errors[0] if errors else f"{command[0]} exited with {result.returncode}"
    raise BuildError(f"the PyTorch backend did not compile: {cause}\nThe whole output is in {log}.")


def _build() -> Path:
    target = path()
    if target.exists():  # without the lock, so that the cache may be read-only
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(target.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not target.exists():
                _compile(target)
    except OSError as error:
        raise BuildError(
            f"the PyTorch backend cannot be built in {target.parent}: {error}. "
            "Set TUTTI_CACHE_DIR to a folder that you can write to."
        ) from error
    return target


def _import_from(target: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("_tutti_shim", target)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    atexit.register(module.prepare_for_exit)
    return module


@functools.cache
def _import() -> ModuleType:
    if shipped := _ready_built_for_this_torch():
        with contextlib.suppress(ImportError):  # a release may have been built with another ABI
            return _import_from(shipped)
    target = _build()
    try:
        return _import_from(target)
    except ImportError as error:
        raise BuildError(
            f"the PyTorch backend does not load: {error}. Delete {target} to have it rebuilt."
        ) from error


def load() -> ModuleType:
    """Return the shim, compiling it first if the cache lacks it."""
    with _loading:
        return _import()


def backend_of(group: ProcessGroup, device: torch.device | None = None) -> Any:
    """The group's backend for this kind of device, or for any, if that is Tutti. Else None."""
    for served in group._device_types:
        backend = group._get_backend(served)
        backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
        wanted = device is None or device.type == served.type
        if wanted and isinstance(backend, load().ProcessGroupTutti):
            return backend
    return None


def call_on(group: ProcessGroup, name: str, *arguments: object) -> Any:
    """Call one of the shim's own operations with the group's backend for its first argument."""
    import torch

    on_cuda = isinstance(arguments[0], torch.Tensor) and arguments[0].is_cuda
    device = torch.device("cuda" if on_cuda else "cpu")
    if (backend := backend_of(group, device)) is None:
        raise ValueError(f'{name} needs a group whose {device.type.upper()} backend is "tutti".')
    return getattr(load(), name)(backend, *arguments)
