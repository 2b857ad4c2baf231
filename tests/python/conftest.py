import gc
import os

# Before PyTorch loads: ranks are forked, and an OpenMP team does not survive a fork.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"

import pytest  # noqa: E402
from ranks import Job  # noqa: E402

from tutti import _shim  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def compiled_shim():
    """Keeps the compiler outside every test's time limit."""
    _shim.load()
    gc.freeze()  # or each forked rank would copy, by walking, all that has been imported
    yield
    gc.unfreeze()


@pytest.fixture(scope="session", autouse=True)
def key_file(tmp_path_factory):
    """No test leaves a key in the home of whoever runs it."""
    os.environ["TUTTI_KEY_FILE"] = str(tmp_path_factory.mktemp("key") / "key")


@pytest.fixture(scope="module", params=[2, 3, 4], ids="{} ranks".format)
def job(request):
    with Job(request.param) as ranks:
        yield ranks
