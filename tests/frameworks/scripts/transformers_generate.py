import torch
from common import RANK, report, small_llama
from transformers import AutoModelForCausalLM
from transformers.distributed import DistributedConfig

small_llama().save_pretrained(folder := f"model-{RANK}")
model = AutoModelForCausalLM.from_pretrained(
    folder, distributed_config=DistributedConfig(tp_size=2)
)
report(model.generate(torch.tensor([[1, 5, 9]]), max_new_tokens=16, do_sample=False)[0].tolist())
