"""Runs test_torch_cuda.py on a simulated device, in an interpreter that has no other."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import torch

from tutti import _shim

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def run(*command, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=1200
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def built_simulator():
    """The one of the C++ tests, which `make test` has built already."""
    if not (ROOT / "build/release/build.ninja").exists():
        run("cmake", "--preset", "release")
    run("cmake", "--build", "build/release", "--target", "tutti_cuda_simulator")
    return ROOT / "build/release/lib/libtutti_cuda_simulator.so"


def built_device():
    """In two steps and at one place, so that ccache can serve it."""
    library = ROOT / "build/release/lib/simulated_device.so"
    compiled = library.with_suffix(".o")
    launcher = shlex.split(os.environ.get("CMAKE_CXX_COMPILER_LAUNCHER", ""))
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = [*_shim.compile_flags(), "-Isrc", "-DNDEBUG", "-fPIC"]
    run(*launcher, *compiler, *flags, "-c", HERE / "simulated_device.cpp", "-o", compiled)
    links = [f"-L{Path(torch.__file__).parent / 'lib'}", "-ltorch_cpu", "-lc10"]
    links += [f"-L{_shim.PACKAGE / 'lib'}", "-l:libtutti.so.0"]
    run(*compiler, "-shared", compiled, *links, "-o", library)
    return library


def test_cuda_tests_pass_on_a_simulated_device():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    modules = {"CUDA_SIMULATOR": built_simulator(), "SIMULATED_DEVICE": built_device()}
    output = run(*command, HERE / "test_torch_cuda.py", **modules)
    assert re.search(r"\d\d passed, 1 skipped", output)
