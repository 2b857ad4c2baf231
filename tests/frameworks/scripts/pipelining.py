import torch
import torch.distributed as dist
from common import RANK, batches, perceptron, report, sums
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

dist.init_process_group("gloo")
part = perceptron()[:2] if RANK == 0 else perceptron()[2:]
stage = PipelineStage(part, RANK, 2, torch.device("cpu"))
schedule = Schedule1F1B(stage, 4, torch.nn.functional.mse_loss)
optimiser = torch.optim.SGD(part.parameters(), 0.1)
for inputs, targets in batches(0, 1):
    optimiser.zero_grad()
    schedule.step(inputs) if RANK == 0 else schedule.step(target=targets)
    optimiser.step()
report(sums(part.parameters()))
dist.destroy_process_group()
