"""Time, memory and error of the kernels beside their peers, in one run."""

import contextlib
import importlib
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

import degnet_kernels
from degnet.errors import DegnetError, listed
from degnet.profiling.kernel_cases import Case, preset_cases
from degnet.profiling.kernel_cold_start import measure_cold_start
from degnet.profiling.kernel_limits import least_ms
from degnet.profiling.kernel_peers import OURS, PEERS, Implementation, ours
from degnet.profiling.kernel_results import OUT_OF_MEMORY, KernelProfile, Measurement, Speedup
from degnet.profiling.timing import peak_bytes, time_calls, time_graph
from degnet.progress import report
from degnet.runtime import Device, hardware_name, pick_device

# An operating system kills a process that outgrows memory, so on a CPU a peer with a temporary of
# more floats than this (it keeps several) is recorded as out of memory without being run.
CPU_TEMPORARY_LIMIT = 2**28


def profile_kernels(
    cases: Sequence[Case] | None = None,
    *,
    device: Device = None,
    peers: Sequence[str] | None = None,
    seconds: float = 0.2,
    cold_start: bool = True,
) -> KernelProfile:
    """Measure our kernels and their peers. Timing `torch.compile` clears its in-memory caches.

    Args:
        cases: What to measure; by default the preset `large` on a GPU and `cpu` elsewhere.
        device: By default the GPU, if there is one.
        peers: Names from `PEERS`; by default all that apply. Ours is always measured.
        seconds: About how long to spend on each timing.
        cold_start: Also time the first call of a new process.
    """
    device = pick_device(device)
    cases = cases or preset_cases(None, device)
    names = list(dict.fromkeys([OURS, *(PEERS if peers is None else peers)]))
    if unknown := [name for name in names if name not in PEERS]:
        raise DegnetError(f"Unknown peer {listed(unknown)}. Choose from {listed(PEERS)}.")

    total = sum(PEERS[name].supports(case) for case in cases for name in names)
    measurements: list[Measurement] = []
    report("Timing kernels", 0, total)
    with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
        for case in cases:
            for measurement in _measure_case(case, names, device, seconds):
                measurements.append(measurement)
                report("Timing kernels", len(measurements), total)

    first_call = None
    if cold_start:
        report("Timing a cold start", 0, 1)
        first_call = measure_cold_start(device)
        report("Timing a cold start", 1, 1)
    backend = degnet_kernels.backend_name(torch.empty(0, device=device))
    return KernelProfile(
        device=str(device),
        backend=backend,
        description=_describe(device, backend),
        measurements=tuple(measurements),
        speedups=tuple(_speedups(measurements)),
        cold_start=first_call,
    )


def _measure_case(
    case: Case, names: list[str], device: torch.device, seconds: float
) -> Iterator[Measurement]:
    exact: list[Tensor] = []  # filled by the first peer to get that far
    for name in names:
        if not PEERS[name].supports(case):
            continue
        figures: dict[str, Any] = {}
        try:
            for field, figure in _figures(case, name, exact, device, seconds):
                figures[field] = figure
        except (torch.OutOfMemoryError, MemoryError):
            figures["failure"] = OUT_OF_MEMORY
        except Exception as error:  # such as a peer that finds no C++ compiler
            if "can't allocate memory" in str(error):
                figures["failure"] = OUT_OF_MEMORY
            elif name == OURS:
                raise
            else:
                figures["failure"] = f"{type(error).__name__}: {error}".splitlines()[0]
        torch.cuda.empty_cache()
        yield Measurement(case, name, **figures)


def _figures(
    case: Case, name: str, exact: list[Tensor], device: torch.device, seconds: float
) -> Iterator[tuple[str, object]]:
    """The fields of a `Measurement` one by one, so that a failure keeps the earlier ones."""
    peer = PEERS[name]
    if device.type == "cpu" and peer.temporary(case) > CPU_TEMPORARY_LIMIT:
        raise MemoryError
    function, inputs = peer.build(case), case.inputs(device)
    constants = [tensor.detach() for tensor in inputs]
    upstream = _upstream(case, device)

    def forward() -> Tensor:
        return function(*constants)

    def forward_backward() -> list[Tensor]:
        return _differentiate(function, inputs, upstream)

    yield "forward", time_calls(forward, device, seconds)
    timing = time_calls(forward_backward, device, seconds)
    yield "forward_backward", timing
    yield "peak_bytes", peak_bytes(forward_backward, device)
    if least := least_ms(case, device):
        yield "share_of_limit", least / timing.median_ms

    if not exact:
        doubles = [tensor.double().requires_grad_() for tensor in constants]
        exact.extend(_differentiate(ours(case), doubles, upstream.double()))
    value_error, *gradient_errors = map(_relative_error, forward_backward(), exact)
    yield "value_error", value_error
    yield "gradient_error", max(gradient_errors)

    if device.type == "cuda" and peer.capturable:
        yield "graph_forward", time_graph(forward, device, seconds)
        yield "graph_forward_backward", time_graph(forward_backward, device, seconds)


def _upstream(case: Case, device: torch.device) -> Tensor:
    shape = case.shape[:1] if case.mean or case.operation == "hsic" else case.shape[:3]
    return torch.rand(shape, generator=torch.Generator().manual_seed(1)).add_(0.5).to(device)


def _differentiate(function: Implementation, inputs: list[Tensor], grad: Tensor) -> list[Tensor]:
    value = function(*inputs)
    return [value.detach(), *torch.autograd.grad(value, inputs, grad)]


def _relative_error(actual: Tensor, exact: Tensor) -> float:
    return float((actual - exact).abs().max() / exact.abs().max().clamp_min(1e-30))


def _speedups(measurements: list[Measurement]) -> Iterator[Speedup]:
    for in_graph in (False, True):
        times = {
            (m.peer, m.case): timing.median_ms
            for m in measurements
            if (timing := m.graph_forward_backward if in_graph else m.forward_backward)
        }
        for name in PEERS:
            ratios = [
                time / times[OURS, case]
                for (peer, case), time in times.items()
                if peer == name != OURS and (OURS, case) in times
            ]
            if ratios:
                mean = statistics.geometric_mean(ratios)
                yield Speedup(name, in_graph, mean, min(ratios), len(ratios))


def _describe(device: torch.device, backend: str) -> str:
    hardware = hardware_name(device)
    if backend == "torch":
        return f"The torch path, not the Triton kernels, on {hardware}; torch {torch.__version__}"
    versions = f"torch {torch.__version__}, Triton {importlib.import_module('triton').__version__}"
    manner = "on" if device.type == "cuda" else "interpreted on"
    return f"The Triton kernels {manner} {hardware}; {versions}"
