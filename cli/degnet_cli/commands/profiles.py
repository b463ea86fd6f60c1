"""`profile kernels` and `profile stages`."""

from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import degnet
from degnet.errors import DegnetError
from degnet.methods import DEFAULT_METHOD
from degnet_cli import options as opt
from degnet_cli.display import percent, progress_bars, say, show_json, show_table

if TYPE_CHECKING:
    from degnet.profiling.kernel_results import KernelProfile, Measurement
    from degnet.profiling.timing import Timing


def kernels(
    preset: Annotated[str | None, Option(help="paper, large, odd, scaling or cpu.")] = None,
    shape: Annotated[
        list[str] | None, Option(help="Such as weighted-l1:10,32,7,120 or hsic:10,32,128.")
    ] = None,
    dtype: Annotated[str, Option(help="float32, float16 or bfloat16; several too.")] = "float32",
    peers: Annotated[str | None, Option(help="Some of eager, cdist, compile, keops.")] = None,
    plot: Annotated[Path | None, Option(help="Draw time against size to this PNG.")] = None,
    device: opt.Device = "auto",
    force: opt.Force = False,
    json: opt.Json = False,
) -> None:
    """Our kernels beside eager torch, torch.cdist, torch.compile and KeOps."""
    from dataclasses import replace

    from degnet.pictures import check_picture, save_picture
    from degnet.profiling.kernel_cases import Case, preset_cases
    from degnet.profiling.kernel_plot import scaling_plot
    from degnet.profiling.kernels import profile_kernels
    from degnet.runtime import pick_device

    if plot:
        check_picture(plot, force)
    where = pick_device(device)
    usual = preset_cases(preset, where)
    shapes = [Case.parse(text) for text in shape] if shape else usual
    cases = [replace(case, dtype=each) for each in opt.comma_separated(dtype) for case in shapes]
    with progress_bars():
        chosen = opt.comma_separated(peers) or None
        profile = profile_kernels(cases, device=where, peers=chosen)
    if plot:
        save_picture(scaling_plot(profile), plot)
    return show_json(profile) if json else _show_kernels(profile)


def _show_kernels(profile: "KernelProfile") -> None:
    say(profile.description)
    headings = ["peer", "forward ms", "+backward ms", "in graph ms", "MiB", "error", "of limit"]
    for case, measurements in groupby(profile.measurements, lambda each: each.case):
        title = f"{case.operation} {case.shape} {case.dtype}"
        show_table(headings, map(_kernel_row, measurements), title)
    rows = [
        (
            each.peer + " in graph" * each.in_graph,
            f"{each.geometric_mean:.2f}×",
            f"{each.worst:.2f}×",
        )
        for each in profile.speedups
    ]
    show_table(["over", "geometric mean", "worst"], rows, "Speed-up, forward and backward")
    if cold := profile.cold_start:
        say(
            f"First call of a new process: {cold.empty_cache_s:.2f} s with nothing compiled, "
            f"then {cold.warm_cache_s:.2f} s."
        )


def _kernel_row(each: "Measurement") -> list[str]:
    def timing(time: "Timing | None") -> str:
        return f"{time.median_ms:.3g}±{(time.high_ms - time.low_ms) / 2:.1g}" if time else ""

    errors = [error for error in (each.value_error, each.gradient_error) if error is not None]
    return [
        each.peer,
        timing(each.forward),
        each.failure or timing(each.forward_backward),
        timing(each.graph_forward_backward),
        "" if each.peak_bytes is None else f"{each.peak_bytes / 2**20:.1f}",
        f"{max(errors):.0e}" if errors else "",
        "" if each.share_of_limit is None else f"{each.share_of_limit:.0%}",
    ]


def stages(
    model: Annotated[Path | None, Argument(help="A model file; by default the demo's.")] = None,
    target_data: Annotated[str | None, Argument(help="Where to draw its shots.")] = None,
    shots: opt.ShotCount = 7,
    method: opt.Method = DEFAULT_METHOD,
    effort: opt.EffortLevel = None,
    together: opt.Together = 1,
    trace: Annotated[Path | None, Option(help="Write a Chrome trace to this file.")] = None,
    seed: opt.Seed = 0,
    device: opt.Device = "auto",
    set_: opt.Set = None,
    force: opt.Force = False,
    json: opt.Json = False,
) -> None:
    """Where an adaptation's time goes, beside the same run in plain eager PyTorch."""
    from degnet.data import demo
    from degnet.data.load import labelled_for
    from degnet.data.tasks import own_test, split
    from degnet.files import check_writable, write_files
    from degnet.profiling.stages import chrome_trace, profile_stages

    if trace:
        check_writable(trace, force)
    if model and not target_data:
        raise DegnetError("Give the data to draw shots from after the model.")
    settings = opt.gather_settings(None, set_, effort)
    with progress_bars():
        if model:
            source = degnet.load(model)
        else:
            source = degnet.pretrain(
                demo.printed_digits(), settings=demo.PRETRAINING, device=device
            )
        target = labelled_for(source.classes, target_data or demo.handwritten_digits())
        test = own_test(source.classes, target_data, None)
        drawn, test = split(target, test, shots, seed, source.shape)
        profile = profile_stages(
            source,
            drawn,
            test,
            method,
            settings=settings,
            together=together,
            seed=seed,
            device=device,
        )
        if trace:
            recorded = chrome_trace(
                lambda: degnet.adapt(source, drawn, method, settings=settings, device=device)
            )
            write_files({trace: recorded})
    if json:
        return show_json(profile)
    ours, eager = (run.stages | {"Total": run.seconds} for run in (profile.ours, profile.eager))
    rows = [(x, f"{ours[x]:.2f}", f"{eager[x]:.2f}", f"{eager[x] / ours[x]:.1f}×") for x in ours]
    rows.append(("Accuracy", percent(profile.ours.accuracy), percent(profile.eager.accuracy), ""))
    show_table(["stage", "degnet s", "eager s", "speed-up"], rows, f"{method}, {profile.hardware}")
    if profile.cold_seconds:
        say(f"The first run of this process took {profile.cold_seconds:.2f} s.")
    if each := profile.together_seconds:
        say(f"{together} together: {each:.2f} s a run, {eager['Total'] / each:.1f}× eager.")
