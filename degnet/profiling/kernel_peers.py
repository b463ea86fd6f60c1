"""Our kernels and the other ways to compute the same thing, each in its fastest plain form."""

import contextlib
import functools
import importlib.util
import io
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

import degnet_kernels
from degnet.profiling.kernel_cases import Case
from degnet_kernels import plain

Implementation = Callable[..., Tensor]


@dataclass(frozen=True)
class Peer:
    build: Callable[[Case], Implementation]
    supports: Callable[[Case], bool] = lambda case: True
    # Floats in its largest temporary, which tells whether a CPU should risk running it.
    temporary: Callable[[Case], int] = lambda case: 0
    capturable: bool = True  # in a CUDA graph


def ours(case: Case) -> Implementation:
    return _function_of(degnet_kernels, case)


def _eager(case: Case) -> Implementation:
    return _function_of(plain, case)


def _function_of(module: ModuleType, case: Case) -> Implementation:
    if case.operation == "hsic":
        return functools.partial(module.hsic)
    function = module.mean_l1 if case.mean else module.pairwise_l1
    return functools.partial(function, weighted=case.weighted)


def _cdist(case: Case) -> Implementation:
    def l1(x: Tensor, y: Tensor) -> Tensor:
        x, y = x.float(), y.float()
        if case.weighted:
            distances = torch.cdist(x, y, p=3) ** 3 / torch.cdist(x, y).clamp_min(1e-15)
        else:
            distances = torch.cdist(x, y, p=1)
        return distances.mean((1, 2)) if case.mean else distances

    return l1


def _compiled(case: Case) -> Implementation:
    torch.compiler.reset()  # past a few shapes of one function it would fall back to eager
    return torch.compile(_eager(case), fullgraph=True, dynamic=False)


def _keops(case: Case) -> Implementation:
    with contextlib.redirect_stdout(io.StringIO()):
        import pykeops
        from pykeops.torch import LazyTensor
    pykeops.set_verbose(False)

    def differences(x: Tensor, y: Tensor) -> Any:
        return LazyTensor(x.float()[:, :, None]) - LazyTensor(y.float()[:, None])

    def mean_l1(x: Tensor, y: Tensor) -> Tensor:
        size = differences(x, y).abs()
        distances = (size**3).sum(-1) * size.sqnorm2().rsqrt() if case.weighted else size.sum(-1)
        row_sums: Tensor = distances.sum(2)
        return row_sums.mean((1, 2)) / y.shape[1]

    def hsic(x: Tensor) -> Tensor:
        z = plain.standardised(x)
        kernel = (-differences(z, z).sqnorm2()).exp()
        return plain.centred_trace(*kernel.square().concat(kernel).sum(2).unbind(-1))

    return hsic if case.operation == "hsic" else mean_l1


def _keops_supports(case: Case) -> bool:
    """KeOps computes reductions, never the matrix of distances."""
    return (case.mean or case.operation == "hsic") and bool(importlib.util.find_spec("pykeops"))


def _dense_temporary(case: Case) -> int:
    return case.pairs if case.operation == "hsic" else case.elements


OURS = "degnet"
PEERS = {
    OURS: Peer(ours),
    "eager": Peer(_eager, temporary=_dense_temporary),
    "cdist": Peer(_cdist, lambda case: case.operation != "hsic", lambda case: case.pairs),
    "compile": Peer(_compiled, temporary=_dense_temporary),
    "keops": Peer(_keops, _keops_supports, capturable=False),
}
