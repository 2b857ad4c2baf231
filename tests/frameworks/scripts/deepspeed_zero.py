import deepspeed
import torch
from common import batches, perceptron, report

losses = []
for stage in 1, 2, 3:
    model = perceptron()
    config = {"train_micro_batch_size_per_gpu": 8, "zero_optimization": {"stage": stage}}
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=torch.optim.Adam(model.parameters()), config=config
    )
    for inputs, targets in batches():
        engine.backward(loss := torch.nn.functional.mse_loss(engine(inputs), targets))
        engine.step()
        losses.append(loss.item())
report(losses)
