"""Two replicas train. One is killed and started again, and catches up from the other."""

import importlib
import os
import signal
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torchft
from common import batches, perceptron, report, sums
from torchft.coordination import LighthouseServer

STEPS, KILLED_AT = 8, 3
PATIENCE = timedelta(seconds=120)


def replica(group_class, number, dies):
    module, _, name = group_class.rpartition(".")
    model = perceptron()
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    manager = torchft.Manager(
        getattr(importlib.import_module(module), name)(PATIENCE),
        model.load_state_dict,
        model.state_dict,
        min_replica_size=2,
        use_async_quorum=False,
        timeout=PATIENCE,
        quorum_timeout=PATIENCE,
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        replica_id=f"replica-{number}",
        hostname="127.0.0.1",
    )
    optimiser = torchft.Optimizer(manager, torch.optim.SGD(model.parameters(), 0.1))
    data = list(batches(number))
    while manager.current_step() < STEPS:
        optimiser.zero_grad()
        if dies and manager.current_step() == KILLED_AT:
            os.kill(os.getpid(), signal.SIGKILL)
        inputs, targets = data[manager.current_step() % len(data)]
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        # torchft's own DDP wrapper does not survive a failed call, on Gloo either.
        for work in [manager.allreduce(parameter.grad) for parameter in model.parameters()]:
            work.wait()
        optimiser.step()
    Path(f"ended-{number}").write_text(repr(sums(model.parameters())))
    while not Path(f"ended-{1 - number}").exists():
        time.sleep(0.05)
    if number == 0:
        report(sums(model.parameters()))
    manager.shutdown(wait=False)


def supervise(group_class):
    lighthouse = LighthouseServer(bind="127.0.0.1:0", min_replicas=2, heartbeat_timeout_ms=2000)
    os.environ["TORCHFT_LIGHTHOUSE"] = "http://127.0.0.1:" + lighthouse.address().rpartition(":")[2]

    def start(*arguments):
        return subprocess.Popen([sys.executable, __file__, group_class, *arguments])

    survivor = start("0")
    assert start("1", "dies").wait() == -signal.SIGKILL
    assert start("1").wait() == 0 and survivor.wait() == 0
    assert Path("ended-0").read_text() == Path("ended-1").read_text()
    lighthouse.shutdown()


if len(sys.argv) == 2:
    supervise(sys.argv[1])
else:
    replica(sys.argv[1], int(sys.argv[2]), "dies" in sys.argv)
