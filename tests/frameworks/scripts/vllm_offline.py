import time

from common import report
from vllm import LLM, SamplingParams

if __name__ == "__main__":
    model = LLM(
        "distilbert/distilgpt2", dtype="float32", tensor_parallel_size=2, enforce_eager=True
    )
    greedy = SamplingParams(temperature=0, repetition_penalty=1.5, max_tokens=64, ignore_eos=True)
    seconds = []
    for _ in range(6):
        began = time.perf_counter()
        (output,) = model.generate("The ranks of a job", greedy, use_tqdm=False)
        seconds.append(time.perf_counter() - began)
    report({"output": output.outputs[0].token_ids, "rate": 64 / sorted(seconds[1:])[2]})
