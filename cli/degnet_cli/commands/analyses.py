"""`analyze`: the papers' analyses and figures."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import degnet
from degnet_cli import options as opt
from degnet_cli.display import percent, progress_bars, say, show_json, show_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from degnet.experiments.analyses import Study

GENERATIVE = "s-fada,tohan,degnet,degnet-plus"
Methods = Annotated[str, Option(help="The methods to compare.")]
Picture = Annotated[Path, Option("--out", help="The PNG to write.")]


def diversity(
    model: opt.Model,
    target_data: opt.TargetData,
    shots: opt.ShotCount = 7,
    methods: Methods = "tohan,degnet,degnet-plus",
    seed: opt.Seed = 0,
    device: opt.Device = "auto",
    set_: opt.Set = None,
    json: opt.Json = False,
) -> None:
    """Diversity of the target's images and of each method's (Table 5)."""
    with progress_bars():
        study = _study(model, target_data, shots, seed, device, set_)
        measured = study.diversity(opt.comma_separated(methods))
    if json:
        return show_json(measured)
    rows = [[name, *(f"{x:.3g}" for x in asdict(each).values())] for name, each in measured.items()]
    show_table(["images", "√HSIC", "effective rank", "spread", "agreement"], rows)


def copying(
    model: opt.Model,
    target_data: opt.TargetData,
    out: Picture,
    shots: opt.ShotCount = 7,
    methods: Methods = "tohan,degnet,degnet-plus",
    seed: opt.Seed = 0,
    device: opt.Device = "auto",
    set_: opt.Set = None,
    force: opt.Force = False,
    json: opt.Json = False,
) -> None:
    """Generated images, each beside its nearest shot (Figure 1a)."""
    with progress_bars():
        study = _study(model, target_data, shots, seed, device, set_, out, force)
        figure, gaps = study.copying(opt.comma_separated(methods))
    if not json:
        show_table(["method", "mean gap of a pixel"], [(m, f"{g:.3f}") for m, g in gaps.items()])
    _save(figure, out, json, gaps=gaps)


def samples(
    model: opt.Model,
    target_data: opt.TargetData,
    out: Picture,
    shots: opt.ShotCount = 7,
    methods: Methods = GENERATIVE,
    seed: opt.Seed = 0,
    device: opt.Device = "auto",
    set_: opt.Set = None,
    force: opt.Force = False,
    json: opt.Json = False,
) -> None:
    """Each method's generated images side by side (TOHAN's Figure 7)."""
    with progress_bars():
        study = _study(model, target_data, shots, seed, device, set_, out, force)
        figure = study.samples(opt.comma_separated(methods))
    _save(figure, out, json)


def volume(
    model: opt.Model,
    source_data: opt.SourceData,
    target_data: opt.TargetData,
    out: Picture,
    shots: opt.ShotCount = 7,
    amounts: Annotated[str, Option(help="Images of each class to try.")] = "1,2,4,8,16,32",
    method: opt.Method = "tohan",
    test: opt.Test = None,
    seed: opt.Seed = 0,
    device: opt.Device = "auto",
    set_: opt.Set = None,
    force: opt.Force = False,
    json: opt.Json = False,
) -> None:
    """Accuracy against the amount of generated, source and target data (Figure 1b)."""
    counts = opt.numbers(amounts, "--amounts") or [1]
    with progress_bars():
        study = _study(model, target_data, shots, seed, device, set_, out, force)
        figure, curves = study.volume(method, source_data, test, counts)
    if not json:
        rows = [[name, *map(percent, curve.values())] for name, curve in curves.items()]
        show_table(["images a class", *map(str, counts)], rows)
    _save(figure, out, json, accuracy=curves)


def tsne(
    model: opt.Model,
    target_data: opt.TargetData,
    out: Picture,
    shots: opt.ShotCount = 7,
    methods: Methods = "wa,degnet-plus",
    test: opt.Test = None,
    seed: opt.Seed = 0,
    device: opt.Device = "auto",
    set_: opt.Set = None,
    force: opt.Force = False,
    json: opt.Json = False,
) -> None:
    """t-SNE of the test images before (wa) and after adaptation (TOHAN's Figure 8)."""
    with progress_bars():
        study = _study(model, target_data, shots, seed, device, set_, out, force)
        figure = study.tsne(opt.comma_separated(methods), test)
    _save(figure, out, json)


def log_coefficient(
    file: Annotated[Path, Argument(help="JSON: probabilities, nested once for each variable.")],
    ising: Annotated[
        bool, Option("--ising", help="The file holds the coupling matrix of ±1 variables.")
    ] = False,
    json: opt.Json = False,
) -> None:
    """The log-coefficient of a discrete distribution, and Theorem 1's condition."""
    from degnet.experiments import dependence

    table = dependence.read_table(file)
    coefficient = dependence.log_coefficient(dependence.ising(table) if ising else table)
    holds = coefficient < dependence.THEOREM_1_BOUND
    if json:
        return show_json({"log_coefficient": coefficient, "theorem_1_holds": holds})
    say(f"Log-coefficient {coefficient:.4g}: Theorem 1 {'applies' if holds else 'does not apply'}.")


def _study(
    model: Path,
    target: str,
    shots: int,
    seed: int,
    device: str,
    assignments: list[str] | None,
    out: Path | None = None,
    force: bool = False,
) -> "Study":
    from degnet.experiments.analyses import Study
    from degnet.pictures import check_picture

    if out:
        check_picture(out, force)
    settings = opt.gather_settings(None, assignments)
    return Study(degnet.load(model), target, shots, settings, seed, device)


def _save(figure: "Figure", out: Path, json: bool, **figures: object) -> None:
    from degnet.pictures import save_picture

    save_picture(figure, out)
    return show_json({"out": str(out), **figures}) if json else say(f"Wrote {out}.")
