"""Unedited scripts give Gloo's results under TUTTI_REPLACE_GLOO, and Tutti serves their calls."""

import pytest
from frameworks import Run, alone, on_two_ranks, vllm_python

TRAINING = {
    "transformers_generate": "all_reduce",
    "transformers_trainer": "all_reduce",
    "accelerate_training": "all_reduce",
    "lightning_training": "all_reduce",
    "deepspeed_zero": "reduce_scatter",
    "fsdp2_checkpoints": "reduce_scatter",
    "pipelining": "send",
}


def both(folder, command, call):
    gloo = Run(folder / "gloo", command, replaced=False)
    ours = Run(folder / "tutti", command, replaced=True, traced=True)
    assert "Tutti serves" in ours.output and "Tutti serves" not in gloo.output
    assert ours.traced_calls()[call] > 0
    return gloo.result, ours.result


# With two ranks, a sum has only one order, so the results are equal to the last bit.
@pytest.mark.parametrize("script", TRAINING)
def test_script(tmp_path, script):
    gloo, ours = both(tmp_path, on_two_ranks(script), TRAINING[script])
    assert ours == gloo


def test_torchft_through_a_kill_and_a_rejoin(tmp_path):
    gloo, ours = both(tmp_path, alone("torchft_replicas", "torchft.ProcessGroupGloo"), "all_reduce")
    command = alone("torchft_replicas", "tutti.torchft.ProcessGroupTutti")
    named = Run(tmp_path / "named", command, replaced=False, traced=True)
    assert named.traced_calls()["all_reduce"] > 0
    assert ours == named.result == gloo


@pytest.mark.parametrize("script", ["vllm_offline", "vllm_server"])
def test_vllm(tmp_path, script):
    gloo, ours = both(tmp_path, alone(script, python=vllm_python()), "all_reduce")
    assert ours["output"] == gloo["output"]


@pytest.mark.parametrize(
    "variables", [{}, {"VLLM_TARGET_DEVICE": "cpu", "VLLM_PLUGINS": ""}], ids=str
)
def test_vllm_has_uneven_calls(tmp_path, variables):
    command = on_two_ranks("vllm_uneven", python=vllm_python())
    run = Run(tmp_path / "tutti", command, replaced=True, traced=True, **variables)
    assert run.result == [1, 2, 2, 2]
    assert run.traced_calls()["all_gather_v"] > 0
