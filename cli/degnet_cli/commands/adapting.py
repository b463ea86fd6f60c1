"""`demo`, `generate`, `adapt`, `run` and `methods`."""

from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import degnet
from degnet.methods import DEFAULT_METHOD
from degnet_cli import options as opt
from degnet_cli.display import progress_bars, remark, say, show_change, show_json, show_table

if TYPE_CHECKING:
    from degnet.stages.run import Outcome


def demo(
    out: Annotated[Path | None, Option(help="Keep the models and pictures in this folder.")] = None,
    shots: opt.ShotCount = 3,
    method: opt.Method = DEFAULT_METHOD,
    effort: opt.EffortLevel = None,
    seed: opt.Seed = 0,
    device: opt.Device = "auto",
    set_: opt.Set = None,
    config: opt.Config = None,
    force: opt.Force = False,
    json: opt.Json = False,
) -> None:
    """Train on printed digits and adapt to handwritten ones, with no download."""
    from degnet.data.demo import PRETRAINING, demo_task

    settings = opt.gather_settings(config, set_, effort)
    source_settings = PRETRAINING | settings.pop("source", {})
    with nullcontext(out) if out else TemporaryDirectory() as folder, progress_bars():
        outcome = degnet.run(
            demo_task(),
            shots,
            folder,
            method,
            settings=settings,
            source_settings=source_settings,
            seed=seed,
            device=device,
            force=force,
        )
    _show_outcome("printed → handwritten digits", outcome, out, json)


def generate(
    model: opt.Model,
    shots: opt.Shots,
    out: opt.OutFolder,
    draw: opt.Draw = None,
    method: opt.Method = DEFAULT_METHOD,
    effort: opt.EffortLevel = None,
    seed: opt.Seed = 0,
    device: opt.Device = "auto",
    set_: opt.Set = None,
    config: opt.Config = None,
    force: opt.Force = False,
    json: opt.Json = False,
) -> None:
    """Train the generator; write its images, a sample sheet and their diversity."""
    from degnet.data.load import check_no_class_folders
    from degnet.files import check_writable
    from degnet.stages.generated import GENERATED_FILES, SHEET_FILE

    for name in GENERATED_FILES:
        check_writable(out / name, force)
    settings = opt.gather_settings(config, set_, effort)
    with progress_bars():
        source = degnet.load(model)
        drawn = load_shots(source, shots, draw, seed)
        check_no_class_folders(out, source.classes)
        images = degnet.generate(source, drawn, method, settings=settings, seed=seed, device=device)
        figures = asdict(degnet.save_generated(source, images, out, device=device))
    if json:
        return show_json({"images": len(images), "out": str(out), **figures})
    rows = [(name.replace("_", " "), f"{value:.4g}") for name, value in figures.items()]
    show_table(["measure", "value"], rows, f"{len(images)} generated images")
    say(f"Wrote {out}. Look at {out / SHEET_FILE}.")


def adapt(
    model: opt.Model,
    shots: opt.Shots,
    out: opt.OutFile,
    draw: opt.Draw = None,
    method: opt.Method = DEFAULT_METHOD,
    effort: opt.EffortLevel = None,
    generated: Annotated[Path | None, Option(help="A folder from `degnet generate`.")] = None,
    unlabeled: opt.Unlabeled = None,
    test: opt.Test = None,
    cross_validate: Annotated[
        bool, Option("--cross-validate", help="Estimate the gain from the shots alone.")
    ] = False,
    folds: Annotated[int, Option(min=2, metavar="N", help="Folds of cross-validation.")] = 3,
    seed: opt.Seed = 0,
    device: opt.Device = "auto",
    set_: opt.Set = None,
    config: opt.Config = None,
    force: opt.Force = False,
    json: opt.Json = False,
) -> None:
    """Adapt a model to the domain of the shots."""
    from degnet.data.load import labelled_for
    from degnet.data.tasks import without_shots
    from degnet.files import check_writable
    from degnet.stages.cross_validate import usable_folds

    check_writable(out, force)
    settings = opt.gather_settings(config, set_, effort)
    how: dict[str, Any] = {
        "unlabeled": unlabeled,
        "settings": settings,
        "seed": seed,
        "device": device,
    }
    with progress_bars():
        source = degnet.load(model)
        drawn = load_shots(source, shots, draw, seed)
        if cross_validate:
            folds = usable_folds(drawn, folds)
        given = labelled_for(source.classes, test, "test") if test else drawn
        scored = without_shots(given, drawn, source.shape) if test else drawn
        before = degnet.evaluate(source, scored, device=device)
        adapted = degnet.adapt(source, drawn, method, generated=generated, **how)
        adapted.save(out)
        estimate = None
        if cross_validate:
            estimate = degnet.cross_validate(source, drawn, method, folds=folds, **how)
        after = degnet.evaluate(adapted, scored, device=device)

    _remark_on_shots_in_test(len(given) - len(scored))
    if before.at_chance:
        remark(
            "The source model started at chance. If the domains are alike, check the order of "
            "its class names and its normalisation."
        )
    if json:
        result = {"out": str(out), "method": method, "shots": len(drawn)}
        if test:
            result |= {"accuracy_before": before.accuracy, "accuracy": after.accuracy}
        return show_json(result | ({"cross_validation": estimate} if estimate else {}))
    what = "test images" if test else "shots it trained on (not a test)"
    show_change(f"{method}, on the {len(scored):,} {what}", before.accuracy, after.accuracy)
    if estimate:
        low, high = (f"{100 * end:+.0f}" for end in estimate.gain_interval)
        title = f"Cross-validated on {estimate.images} shots (95%: {low} to {high} points)"
        show_change(title, estimate.accuracy_before, estimate.accuracy)
    say(f"Wrote {out}.")


def run(
    source_data: opt.SourceData,
    target_data: opt.TargetData,
    shots: opt.ShotCount,
    out: Annotated[
        Path | None, Option(help="The folder for every stage; by default a new one under runs/.")
    ] = None,
    method: opt.Method = DEFAULT_METHOD,
    effort: opt.EffortLevel = None,
    unlabeled: opt.Unlabeled = None,
    test: opt.Test = None,
    arch: opt.Arch = None,
    size: opt.Size = None,
    channels: opt.Channels = None,
    no_augment: opt.NoAugment = False,
    seed: opt.Seed = 0,
    device: opt.Device = "auto",
    set_: opt.Set = None,
    config: opt.Config = None,
    force: opt.Force = False,
    json: opt.Json = False,
) -> None:
    """Pretrain, generate, adapt and evaluate, reusing finished stages.

    Settings of pretraining start with `source.`, as in --set source.steps=500.
    """
    settings = opt.gather_settings(config, set_, effort)
    source_settings = settings.pop("source", {}) | ({"augment": False} if no_augment else {})
    names = [Path(data).stem.replace(":", "-") for data in (source_data, target_data)]
    out = out or Path("runs", "-".join([*names, f"{shots}shot", method, f"seed{seed}"]))
    with progress_bars():
        outcome = degnet.run(
            degnet.load_task(source_data, target_data, test),
            shots,
            out,
            method,
            arch=arch,
            size=size,
            channels=channels,
            unlabeled=unlabeled,
            settings=settings,
            source_settings=source_settings,
            seed=seed,
            device=device,
            force=force,
        )
    _show_outcome(" → ".join(names), outcome, out, json)


def methods(
    name: Annotated[str | None, Argument(help="Show the settings of this method.")] = None,
    json: opt.Json = False,
) -> None:
    """List the methods, or the default settings of one."""
    from degnet.methods.registry import find_method, method_names
    from degnet.settings import plain_values, values_of

    if name:
        settings = find_method(name).settings
        if json:
            return show_json(plain_values(settings))
        return show_table(["setting", "default"], values_of(settings).items())
    return show_json(method_names()) if json else print(*method_names(), sep="\n")


def load_shots(
    model: "degnet.Classifier", source: str, draw: int | None, seed: int
) -> "degnet.LabelledImages":
    from degnet.data.load import labelled_for
    from degnet.stages.adapt import checked_shots

    images = labelled_for(model.classes, source)
    return checked_shots(model, images.draw(draw, seed) if draw else images)


def _remark_on_shots_in_test(count: int) -> None:
    if count:
        remark(f"{count:,} of the test images are shots, and were not scored.")


def _show_outcome(task: str, outcome: "Outcome", out: Path | None, json: bool) -> None:
    _remark_on_shots_in_test(outcome.shots_in_test)
    if json:
        return show_json(asdict(outcome) | {"out": out and str(out)})
    title = f"{task}: {outcome.method}, {outcome.shots}-shot, {outcome.test_images:,} test images"
    show_change(title, outcome.accuracy_before, outcome.accuracy)
    if outcome.reused:
        say(f"Reused the finished stages: {', '.join(outcome.reused)}.")
    if out:
        say(f"Wrote {out}. Look at {out / 'overview.png'}.")
