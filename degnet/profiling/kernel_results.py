"""What `profile_kernels` returns. `dataclasses.asdict` makes any of it ready for JSON."""

from dataclasses import dataclass

from degnet.profiling.kernel_cases import Case
from degnet.profiling.kernel_cold_start import ColdStart
from degnet.profiling.timing import Timing

OUT_OF_MEMORY = "out of memory"


@dataclass(frozen=True)
class Measurement:
    """One peer on one case. None marks what does not apply, or what `failure` cut short."""

    case: Case
    peer: str
    forward: Timing | None = None
    forward_backward: Timing | None = None
    graph_forward: Timing | None = None
    graph_forward_backward: Timing | None = None
    peak_bytes: int | None = None  # forward and backward, beyond the inputs
    value_error: float | None = None  # against float64, relative to the largest magnitude
    gradient_error: float | None = None
    share_of_limit: float | None = None  # of the card's arithmetic, forward and backward
    failure: str | None = None


@dataclass(frozen=True)
class Speedup:
    """A peer's forward and backward time over ours, on the cases that both finished."""

    peer: str
    in_graph: bool
    geometric_mean: float
    worst: float
    cases: int


@dataclass(frozen=True)
class KernelProfile:
    device: str
    backend: str  # "triton", or "torch" where the kernels do not run
    description: str  # a sentence for the reader: what was profiled, on what, with which versions
    measurements: tuple[Measurement, ...]
    speedups: tuple[Speedup, ...]
    cold_start: ColdStart | None
