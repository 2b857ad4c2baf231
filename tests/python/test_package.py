"""The installed package, used from new interpreters outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import Job, run_script

import tutti
from tutti import _shim

BIN = Path(sys.executable).parent
PACKAGE = Path(tutti.__file__).parent
EXAMPLES = Path(__file__).parents[2] / "examples"
RUN = [BIN / "tutti", "run", "-n", "2", "--", sys.executable]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
TORCHRUN += [
    "--rdzv-backend",
    "c10d",
    "--rdzv-endpoint",
    "127.0.0.1:0",
    "--local-addr",
    "127.0.0.1",
]


@pytest.fixture
def run(tmp_path):
    def run(*command, code=0, **variables):
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_the_command_runs_a_job_without_pytorch(run):
    script = """
import sys
sys.modules["torch"] = None
import numpy, tutti
assert tutti.init().all_reduce(numpy.ones(1)) == 2
"""
    run(*RUN, "-c", script)
    assert run(BIN / "tutti", "--version") == f"tutti {tutti.__version__}\n"
    assert "build-torch" in run(BIN / "tutti", "--help")


def test_the_wheel_needs_only_openssl_and_the_c_and_cxx_runtimes(run):
    def links_of(binary):
        return dict(re.findall(r"(\S+?)\.so\S* => (\S+)", run("ldd", binary)))

    for binary in (PACKAGE / "bin/tutti", tutti._core.__file__):
        links = links_of(binary)
        outside = {name for name, path in links.items() if str(PACKAGE) not in path}
        # Some systems build OpenSSL with compression libraries.
        of_openssl = {"libssl", *links_of(links["libssl"])}
        assert outside - of_openssl <= {"libc", "libm", "libgcc_s", "libstdc++"}
        assert len(links) > len(outside)


def test_the_installed_library_finds_its_cuda_module(run):
    script = f"""
import ctypes
library = ctypes.CDLL({str(PACKAGE / "lib/libtutti.so.0")!r})
library.tutti_last_error.restype = ctypes.c_char_p
assert library.tutti_cuda_check() != 0
print(library.tutti_last_error())
"""
    # Only the module can miss a driver or a device.
    has_module = (PACKAGE / "lib/libtutti_cuda.so").exists()
    lacks = "Check nvidia-smi" if has_module else "built without CUDA"
    assert lacks in run(sys.executable, "-c", script, CUDA_VISIBLE_DEVICES=-1)


def test_the_name_alone_selects_the_backend_and_exit_is_clean(run):
    script = """
import os, sys, torch, torch.distributed as dist
assert "tutti" not in sys.modules
dist.init_process_group("cpu:tutti")
never = dist.irecv(torch.ones(1)).get_future().then(lambda _: None)
work = dist.all_reduce(torch.ones(1_000_000), async_op=True)
work.get_future().then(lambda done: os.write(1, b"sum %.1f" % done.value()[0].mean()))
"""
    assert run(*RUN, "-c", script).count("sum 2.0") == 2


IN_A_CALL = {
    "array": "comm = tutti.init(); call = lambda: comm.recv(bytearray(1)); end = comm.abort",
    "tensor": """
import torch, torch.distributed as dist
dist.init_process_group("tutti", store=dist.HashStore(), rank=0, world_size=1)
call, end = lambda: dist.recv(torch.ones(1)), dist.group.WORLD.abort
""",
    "tile": """
import torch, torch.distributed as dist
from tutti import fused
dist.init_process_group("tutti", store=dist.HashStore(), rank=0, world_size=1)
def nap(*_):
    while True:
        time.sleep(0.01)
call, end = lambda: fused.produce_all_reduce(nap, torch.ones(1)), int
""",
}


@pytest.mark.parametrize("kind", IN_A_CALL)
def test_a_daemon_thread_may_return_from_its_call_while_python_shuts_down(run, kind):
    script = f"""
import os, sys, threading, time, tutti
{IN_A_CALL[kind]}
class EndsTheCall:
    def __del__(self, end=end, sleep=time.sleep, write=os.write):
        end()
        sleep(0.3)
        write(1, b"survived")
threading.Thread(target=call, daemon=True).start()
time.sleep(0.3)
sys.modules["holder"] = EndsTheCall()  # let go of after the exit handlers
"""
    assert "survived" in run(sys.executable, "-c", script)


def test_a_group_can_have_another_backend_for_cuda(tmp_path):
    script = """
import torch, torch.distributed as dist
# NCCL cannot start without a GPU.
dist.init_process_group("cpu:tutti,cuda:" + ("nccl" if torch.cuda.is_available() else "gloo"))
dist.all_reduce(tensor := torch.ones(1))
assert tensor == 2 and dist.group.WORLD._get_backend(tensor.device).name() == "tutti"
dist.destroy_process_group()
"""
    (tmp_path / "script.py").write_text(script)
    run_script(2, tmp_path / "script.py")


def test_a_broken_install_troubles_only_those_who_use_it(run, tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "tutti", ignore=shutil.ignore_patterns("libtutti*"))
    script = """
import torch.distributed as dist
dist.init_process_group("cpu:gloo", store=dist.HashStore(), rank=0, world_size=1)
print("running on", dist.group.WORLD.name())
dist.new_group(backend="tutti")
"""
    output = run(sys.executable, "-c", script, code=1)
    assert "running on gloo" in output
    assert re.search("Tutti is installed but cannot be loaded: libtutti.*Reinstall", output)


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """Empties the cache, and sets a compiler that copies the shim. Gives a count of its runs."""
    compiler, log = tmp_path / "compiler", tmp_path / "log"
    copy = f'for last; do :; done; cp "{_shim.path()}" "$last"'
    compiler.write_text(f'#!/bin/sh\necho ran >> "{log}"\n{copy}\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("TUTTI_CACHE_DIR", str(tmp_path / "a b"))
    return lambda: log.read_text().count("ran")


def test_build_torch_fills_the_cache(run, compilations):
    path, notice = run(BIN / "tutti", "build-torch").splitlines()
    assert "compiling the PyTorch backend" in notice
    assert Path(path) == _shim._build() and compilations() == 1


def build_together():
    dist.barrier()
    return _shim._build()


def test_ranks_compile_once_between_them(compilations):
    with Job(4) as job:
        assert job.run(build_together) == [_shim.path()] * 4
    assert compilations() == 1


def test_failures_to_compile_are_plain(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    for compiler, cache, message in [
        ("no-such-compiler", "cache", "there is no no-such-compiler .*tutti build-torch"),
        ("c++ --no-such-flag", "cache", "did not compile: .*no-such-flag"),
        ("c++", "file/cache", "Set TUTTI_CACHE_DIR"),
    ]:
        monkeypatch.setenv("CXX", compiler)
        monkeypatch.setenv("TUTTI_CACHE_DIR", str(tmp_path / cache))
        with pytest.raises(_shim.BuildError, match=message):
            _shim._build()
        assert not _shim.path().exists()


def test_a_shim_for_another_pytorch_is_never_loaded(monkeypatch, tmp_path):
    monkeypatch.setenv("TUTTI_CACHE_DIR", str(tmp_path))
    paths = {_shim.path()}
    monkeypatch.setattr(torch.version, "git_version", "another commit")
    paths.add(_shim.path())
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("99.0"))
    paths.add(_shim.path())
    assert len(paths) == 3

    _shim.path().write_bytes(b"not a library")
    with pytest.raises(_shim.BuildError, match="does not load: .* Delete"):
        _shim._import.__wrapped__()
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.4.0"))
    with pytest.raises(_shim.BuildError, match="PyTorch is 2.4.0, but Tutti needs"):
        _shim.path()


def test_ddp_example_learns_under_torchrun(run):
    output = run(*TORCHRUN, EXAMPLES / "torch_ddp.py", "--steps", "300")
    assert float(re.search(r"2 ranks on tutti: accuracy ([\d.]+)", output)[1]) > 0.95


def test_gpt2_example_gives_the_tokens_of_one_process():
    pytest.importorskip("transformers.models.gpt2.modeling_gpt2")  # once, for both ranks
    output = run_script(2, EXAMPLES / "torch_gpt2.py", "--tokens", "8", "--rounds", "1")
    assert "same tokens" in output and output.count("tokens/s") == 3


def test_recovery_example_trains_on_through_the_death_of_rank_zero():
    import torch._dynamo  # noqa: F401  optimisers load it; here it is loaded once for all ranks

    output = run_script(1, EXAMPLES / "torch_recover.py", "--kill", "0", "--steps", "300")
    assert "lost ranks [0], and 2 go on" in output
    assert float(re.search(r"2 ranks ended step 300: accuracy ([\d.]+)", output)[1]) > 0.95
