import json
import socket
import subprocess
import sys
import time
import urllib.request

from common import report

MODEL = "distilbert/distilgpt2"

with socket.create_server(("127.0.0.1", 0)) as probe:
    port = probe.getsockname()[1]
command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", f"--model={MODEL}"]
command += ["--dtype=float32"]
command += ["--tensor-parallel-size=2", "--enforce-eager", "--host=127.0.0.1", f"--port={port}"]
query = {"prompt": "The ranks of a job", "temperature": 0, "max_tokens": 64, "ignore_eos": True}
request = urllib.request.Request(
    f"http://127.0.0.1:{port}/v1/completions",
    json.dumps({"model": MODEL, "repetition_penalty": 1.5, **query}).encode(),
    {"Content-Type": "application/json"},
)
with subprocess.Popen(command) as server:
    try:
        seconds = []
        while len(seconds) < 6:
            assert server.poll() is None
            began = time.perf_counter()
            try:
                text = json.load(urllib.request.urlopen(request))["choices"][0]["text"]
                seconds.append(time.perf_counter() - began)
            except urllib.error.URLError as error:
                assert isinstance(error.reason, ConnectionRefusedError), error
                time.sleep(0.5)
    finally:
        server.terminate()
report({"output": text, "rate": 64 / sorted(seconds[1:])[2]})
