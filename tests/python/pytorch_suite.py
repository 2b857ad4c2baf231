"""Run PyTorch's own suite of distributed tests on Tutti. Arguments go to unittest, as in -k ddp."""

import multiprocessing
import os
import re
import sys
import unittest

os.environ["BACKEND"] = "tutti"
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ.setdefault("WORLD_SIZE", "8")  # with fewer, the tests of sub-groups are skipped
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")

import torch  # noqa: E402
from torch.testing._internal import common_distributed, common_utils  # noqa: E402

from tutti import _shim  # noqa: E402

# The suite keeps these CPU tests for MPI or Gloo, though they ask nothing that Tutti lacks.
NEEDLESS_SKIPS = re.compile(
    r"test_(all_to_all(?!.*cuda).*|barrier_timeout_.*|batch_isend_irecv_gloo.*|get_future"
    r"|sparse_all_reduce_sum)"
)

KNOWN_FAILURES = {
    "test_ddp_logging_data_cpu": 'DDP logs the name of any backend outside PyTorch as "custom"',
}


def skip_if(condition, reason, original=common_utils.skip_but_pass_in_sandcastle_if):
    return lambda test: (
        test if NEEDLESS_SKIPS.fullmatch(test.__name__) else original(condition, reason)(test)
    )


# The suite reads these as it is imported. Many tests under "gpu" and "cuda" use only the CPU; the
# others skip for want of a GPU.
common_utils.skip_but_pass_in_sandcastle_if = skip_if
for feature in ("ddp", "subgroup", "plugin", "gpu", "cuda"):
    common_distributed.DistTestCases.backend_feature[feature].add("tutti")
common_distributed.initialize_temp_directories()

from torch.testing._internal.distributed import distributed_test as suite  # noqa: E402

suite.PROFILING_SUPPORTED_BACKENDS.append("tutti")
suite.SEND_RECV_PROFILING_SUPPORTED_BACKENDS.append("tutti")


class Tutti(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        suite.INIT_METHOD = os.environ["INIT_METHOD"]  # each test has its own folder
        # Forked, because importing the suite in each new rank takes longer than most tests.
        self._start_processes(multiprocessing.get_context("fork").Process)


def main():
    _shim.load()
    result = unittest.main(verbosity=2, exit=False).result
    failed = {test.id().rpartition(".")[2] for test, _ in result.failures + result.errors}
    for name in sorted(failed):
        print(f"{name}: {KNOWN_FAILURES.get(name, 'UNEXPECTED')}")
    skipped = len(result.skipped)
    passed = result.testsRun - len(failed) - skipped
    print(f"PyTorch {torch.__version__}: {passed} passed, {len(failed)} failed, {skipped} skipped")
    sys.exit(1 if failed - KNOWN_FAILURES.keys() or not passed else 0)


if __name__ == "__main__":
    main()
