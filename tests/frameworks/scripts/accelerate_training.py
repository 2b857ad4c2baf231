import torch
from accelerate import Accelerator
from common import perceptron, report, samples, sums

accelerator, model = Accelerator(cpu=True), perceptron()
model, optimiser, loader = accelerator.prepare(
    model, torch.optim.SGD(model.parameters(), 0.1), torch.utils.data.DataLoader(samples(), 8)
)
for inputs, targets in loader:
    optimiser.zero_grad()
    accelerator.backward(loss := torch.nn.functional.mse_loss(model(inputs), targets))
    optimiser.step()
report(accelerator.gather(loss.detach()).tolist() + sums(model.parameters()))
accelerator.end_training()
