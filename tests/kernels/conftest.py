"""Each backend as a fixture: a function that runs one of `jobs` on it, by name."""

import os
import pickle
import subprocess
import sys

import pytest
import torch

from . import jobs
from .checks import HAS_GPU


def in_this_process(device):
    return lambda job, *args, **kwargs: getattr(jobs, job)(device, *args, **kwargs)


@pytest.fixture(scope="session")
def torch_backend():
    return in_this_process("cpu")


@pytest.fixture(scope="session")
def triton_backend():
    """The GPU if there is one, or else the interpreter in a process of its own."""
    pytest.importorskip("triton")
    if HAS_GPU:
        yield in_this_process("cuda")
        return
    with subprocess.Popen(
        [sys.executable, jobs.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"TRITON_INTERPRET": "1", "OMP_NUM_THREADS": "1"},
    ) as worker:

        def run(job, *args, **kwargs):
            pickle.dump((job, args, kwargs), worker.stdin)
            worker.stdin.flush()
            result, failure = pickle.load(worker.stdout)
            if failure:
                pytest.fail(failure, pytrace=False)
            return result

        yield run


@pytest.fixture(scope="session", params=["torch", "triton"])
def backend(request):
    return request.getfixturevalue(f"{request.param}_backend")


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.fixture(autouse=True)
def without_the_shortcut_to_cdist(monkeypatch):
    """Test shapes are tiny, and should still run our own code."""
    monkeypatch.setattr("degnet_kernels.autograd.TINY_WORK", 0)
    monkeypatch.setattr("degnet_kernels.autograd.CDIST_ROWS", 0)
