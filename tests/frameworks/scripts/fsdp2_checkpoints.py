import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from common import batches, perceptron, report, sums
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def sharded():
    model = perceptron()
    for layer in [*model[::2], model]:
        fully_shard(layer, mesh=mesh)
    return model


dist.init_process_group()
mesh, for_checkpoints = init_device_mesh("cpu", (2,)), dist.new_group(backend="gloo")
model, saving = sharded(), None
optimiser = torch.optim.SGD(model.parameters(), 0.1)
for step, (inputs, targets) in enumerate(batches()):
    optimiser.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), targets).backward()
    optimiser.step()
    if saving:
        saving.result()
    folder = f"step-{step}"
    saving = dcp.async_save(model.state_dict(), checkpoint_id=folder, process_group=for_checkpoints)
saving.result()

dcp.load(restored := sharded().state_dict(), checkpoint_id=folder)
whole = [tensor.full_tensor() for tensor in restored.values()]
assert all(map(torch.equal, whole, [tensor.full_tensor() for tensor in model.parameters()]))
report(sums(whole))
dist.destroy_process_group()
