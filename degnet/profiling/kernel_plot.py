"""The scaling plot of a kernel profile."""

from typing import TYPE_CHECKING

from degnet.profiling.kernel_peers import PEERS
from degnet.profiling.kernel_results import KernelProfile

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def scaling_plot(profile: KernelProfile) -> "Figure":
    """Forward and backward time against problem size: a panel per operation, a line per peer."""
    from matplotlib.figure import Figure

    panels = list(dict.fromkeys((m.case.operation, m.case.dtype) for m in profile.measurements))
    figure = Figure(figsize=(max(6, 4 * len(panels)), 4), layout="constrained")
    figure.suptitle(profile.description, fontsize="medium", wrap=True)
    for position, panel in enumerate(panels, start=1):
        axes = figure.add_subplot(1, len(panels), position)
        axes.set(title=", ".join(panel), xscale="log", yscale="log")
        axes.set(xlabel="pairs × features", ylabel="forward and backward, ms")
        for colour, peer in enumerate(PEERS):
            points = sorted(
                (m.case.elements, timing.median_ms, timing.low_ms, timing.high_ms)
                for m in profile.measurements
                if m.peer == peer and (m.case.operation, m.case.dtype) == panel
                if (timing := m.forward_backward)
            )
            if points:
                sizes, medians, lows, highs = zip(*points, strict=True)
                axes.plot(sizes, medians, "o-", color=f"C{colour}", label=peer)
                axes.fill_between(sizes, lows, highs, color=f"C{colour}", alpha=0.2)
        if axes.lines:
            axes.legend()
    return figure
