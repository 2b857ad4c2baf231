"""What the scripts share. None of them knows of Tutti."""

import json
import os

import torch

RANK = int(os.environ.get("RANK", "0"))


def report(result):
    if RANK == 0:
        print("RESULT", json.dumps(result), flush=True)


def perceptron():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(16, 256), torch.nn.Tanh(), torch.nn.Linear(256, 256)]
    return torch.nn.Sequential(*layers, torch.nn.Tanh(), torch.nn.Linear(256, 4))


def samples(count=64):
    generator = torch.Generator().manual_seed(1)
    inputs = torch.randn(count, 16, generator=generator)
    return torch.utils.data.TensorDataset(inputs, inputs[:, :4].sin())


def batches(rank=RANK, ranks=2):
    inputs, targets = samples().tensors
    return zip(inputs[rank::ranks].split(8), targets[rank::ranks].split(8), strict=True)


def sums(parameters):
    return [parameter.detach().double().sum().item() for parameter in parameters]


def small_llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    return LlamaForCausalLM(LlamaConfig(vocab_size=256, num_hidden_layers=2, **sizes))
