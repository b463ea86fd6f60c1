"""What the first kernel call of a new process costs."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass

import torch

# The two losses of a generator step, forward and backward. Creating the inputs starts the device.
SCRIPT = """
import sys, time, torch
x, y = (torch.randn(10, n, 120, device=sys.argv[1], requires_grad=True) for n in (32, 7))
x.sum().item()
began = time.perf_counter()
from degnet_kernels import hsic, mean_l1
(hsic(x) + mean_l1(x, y.detach(), weighted=True)).sum().backward()
x.grad.sum().item()
print(time.perf_counter() - began)
"""


@dataclass(frozen=True)
class ColdStart:
    """Seconds to import the kernels and take one step, once torch and the device are up."""

    empty_cache_s: float  # includes compiling
    warm_cache_s: float


def measure_cold_start(device: torch.device) -> ColdStart:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", SCRIPT, str(device)]
        environment = os.environ | {"TRITON_CACHE_DIR": cache}
        first, second = (subprocess.check_output(command, env=environment) for _ in range(2))
    return ColdStart(float(first.split()[-1]), float(second.split()[-1]))
