"""Measuring the time and the memory of a call."""

import itertools
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

Call = Callable[[], object]

WARM_UP_CALLS = 3
SAMPLES = 9
CALLS_PER_GRAPH = 16  # of a short call, so that the cost of launching the graph itself fades


@dataclass(frozen=True)
class Timing:
    """Milliseconds per call: the median of the samples, and their quartiles."""

    median_ms: float
    low_ms: float
    high_ms: float


def time_calls(call: Call, device: torch.device, seconds: float, repeats: int = 1) -> Timing:
    """Time back-to-back calls for about `seconds`; each call does its work `repeats` times."""
    _elapsed_ms(call, WARM_UP_CALLS, device)
    calls = max(1, int(1000 * seconds / SAMPLES / _elapsed_ms(call, 1, device)))
    samples = [_elapsed_ms(call, calls, device) / (calls * repeats) for _ in range(SAMPLES)]
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    return Timing(median, low, high)


def time_graph(call: Call, device: torch.device, seconds: float) -> Timing:
    """Time a call as a replayed CUDA graph, which leaves out Python and the launches."""
    stream, graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        is_short = _elapsed_ms(call, WARM_UP_CALLS, device) < 2 * WARM_UP_CALLS
    repeats = CALLS_PER_GRAPH if is_short else 1
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(repeats):
            call()
    return time_calls(graph.replay, device, seconds, repeats)


def peak_bytes(call: Call, device: torch.device) -> int:
    """The most tensor memory that a call holds at once, results included."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler logs its start and stop
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return int(max(itertools.accumulate((event.nbytes() for event in events), initial=0)))


def _elapsed_ms(call: Call, calls: int, device: torch.device) -> float:
    if device.type == "cuda":
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda.synchronize(device)
        start.record()
        for _ in range(calls):
            call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end))
    began = time.perf_counter()
    for _ in range(calls):
        call()
    return 1000 * (time.perf_counter() - began)
