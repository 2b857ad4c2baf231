"""vLLM's own communicator for CPUs lacks these calls, so this runs under the switch alone."""

import torch
from common import RANK, report
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.distributed import get_tp_group, init_distributed_environment, initialize_model_parallel

with set_current_vllm_config(VllmConfig()):
    init_distributed_environment(2, RANK, "env://", RANK, "gloo")
    initialize_model_parallel(2)
group = get_tp_group()
assert group.device_communicator.dist_module is torch.distributed
rows = torch.full((1 + 2 * RANK, 2), RANK + 1.0)
gathered, as_integers = group.all_gatherv([rows, rows.int()], sizes=[1, 3])
assert torch.equal(gathered.int(), as_integers)
assert torch.equal(group.all_gatherv(rows[:1]), gathered[:2])
assert torch.equal(group.reduce_scatterv(gathered, 0, [1, 3]), 2 * rows)
assert torch.equal(group.reduce_scatterv(gathered.T, -1, [1, 3]), 2 * rows.T)
report(gathered[:, 0].tolist())
