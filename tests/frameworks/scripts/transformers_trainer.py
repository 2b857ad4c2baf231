import torch
from common import report, small_llama, sums
from transformers import Trainer, TrainingArguments

model = small_llama()
rows = [{"input_ids": row, "labels": row} for row in torch.randint(256, (32, 12))]
arguments = TrainingArguments(
    "output", use_cpu=True, max_steps=4, per_device_train_batch_size=4, report_to="none"
)
Trainer(model, arguments, train_dataset=rows).train()
report(sums(model.parameters()))
