"""Runs one of the scripts, on loopback and with telemetry off."""

import collections
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).parent / "scripts"
TUTTI = Path(sys.executable).parent / "tutti"
LIMIT = 900  # seconds; only a hang takes so long

VARIABLES = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DS_ACCELERATOR": "cpu",
    "TORCHFT_USE_OTEL": "false",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}


def vllm_python():
    return Path(sys.prefix).parent / "vllm/bin/python"


def alone(script, *arguments, python=sys.executable):
    return [python, SCRIPTS / f"{script}.py", *arguments]


def on_two_ranks(script, python=sys.executable):
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = [python, "-m", "torch.distributed.run", "--nproc-per-node=2", *meeting]
    return [*torchrun, SCRIPTS / f"{script}.py"]


class Run:
    def __init__(self, folder, command, replaced, traced=False, **variables):
        folder.mkdir()
        self.folder = folder
        variables |= VARIABLES | {"TUTTI_REPLACE_GLOO": str(int(replaced))}
        variables["PATH"] = f"{Path(command[0]).parent}:{os.environ['PATH']}"
        if replaced:
            variables["GLOO_DEVICE_TRANSPORT"] = "none"  # so a group that is really Gloo's fails
        if traced:
            variables["TUTTI_TRACE_DIR"] = str(folder / "traces")
        with (folder / "output.txt").open("a") as output:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | variables,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                status = process.wait(LIMIT)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        self.output = (folder / "output.txt").read_text()
        # A rank on Gloo itself sometimes aborts as Python exits, which spoils no earlier result.
        is_gloo = not (replaced or traced)
        aborted_at_exit = re.search("(?s)RESULT .*terminate called without an active", self.output)
        assert status == 0 or (is_gloo and aborted_at_exit), self.output[-8000:]
        self.result = json.loads(re.search("RESULT (.*)", self.output)[1])

    def traced_calls(self):
        """How many calls of each kind Tutti has recorded."""
        command = [TUTTI, "trace", "--all", "-o", "timeline.json", "traces"]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        events = json.loads((self.folder / "timeline.json").read_text())["traceEvents"]
        return collections.Counter(event["name"] for event in events)
