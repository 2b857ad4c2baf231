"""The device of test_torch_cuda.py: CUDA, or the simulated one that SIMULATED_DEVICE names."""

import ctypes
import functools
import os
import subprocess
import sys
import types

import torch

import tutti  # noqa: F401  the simulated device needs the library

if SIMULATED := os.environ.get("SIMULATED_DEVICE"):
    os.environ["TUTTI_CUDA_MODULE"] = SIMULATED
    library = ctypes.CDLL(SIMULATED)
    library.simulated_end_capture.restype = ctypes.c_void_p
    torch.utils.rename_privateuse1_backend("simulated")
    module = types.ModuleType("simulated")
    module.is_available, module.current_device, module.device_count = lambda: True, int, lambda: 1
    torch._register_device_module("simulated", module)

DEVICE = torch.device("simulated" if SIMULATED else "cuda", 0)


@functools.cache
def present():
    """Asks another process, since ranks that are forked from one that has asked cannot use CUDA."""
    if SIMULATED:
        return True
    probe = "import ctypes, sys; sys.exit(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    found = subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0
    return found and torch.version.cuda is not None


def delay(milliseconds=40):
    """Keeps the current stream busy, so that whatever fails to wait for it runs too early."""
    if SIMULATED:
        library.simulated_delay(milliseconds)
    else:
        torch.cuda._sleep(2_000_000 * milliseconds)


def captured(function):
    """Captures the function's work in a graph. Returns what replays it."""
    if not SIMULATED:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            function()
        return graph.replay

    library.simulated_begin_capture()
    try:
        function()
    finally:
        graph = ctypes.c_void_p(library.simulated_end_capture())
    return lambda: library.simulated_replay(graph)
