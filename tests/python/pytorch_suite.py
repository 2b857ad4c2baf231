"""Run PyTorch's own suite of distributed tests on Tutti. Arguments go to unittest, as in -k ddp."""

import multiprocessing
import os
import sys
import unittest

os.environ["BACKEND"] = "tutti"
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ.setdefault("WORLD_SIZE", "8")  # with fewer, the tests of sub-groups are skipped
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")

import torch  # noqa: E402
from torch.testing._internal import common_distributed  # noqa: E402

# The suite reads these as it is imported.
# Many tests under "gpu" and "cuda" use only the CPU; the others skip for want of a GPU.
for feature in ("ddp", "subgroup", "plugin", "gpu", "cuda"):
    common_distributed.DistTestCases.backend_feature[feature].add("tutti")
common_distributed.initialize_temp_directories()

from torch.testing._internal.distributed import distributed_test as suite  # noqa: E402

suite.PROFILING_SUPPORTED_BACKENDS.append("tutti")
suite.SEND_RECV_PROFILING_SUPPORTED_BACKENDS.append("tutti")


class Tutti(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        # Forked, because importing the suite in each new rank takes longer than most tests.
        self._start_processes(multiprocessing.get_context("fork").Process)


if __name__ == "__main__":
    result = unittest.main(verbosity=2, exit=False).result
    failed, skipped = len(result.failures) + len(result.errors), len(result.skipped)
    passed = result.testsRun - failed - skipped
    print(f"PyTorch {torch.__version__}: {passed} passed, {failed} failed, {skipped} skipped")
    sys.exit(1 if failed or not passed else 0)
