"""`pretrain`, `import` and `export`: models in and out."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import degnet
from degnet_cli import options as opt
from degnet_cli.display import progress_bars, say, show_json, show_table


def pretrain(
    data: opt.Data,
    out: opt.OutFile,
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
    """Train a source classifier that suits the images."""
    from degnet.files import check_writable

    check_writable(out, force)
    settings = opt.gather_settings(config, set_) | ({"augment": False} if no_augment else {})
    with progress_bars():
        model = degnet.pretrain(
            data,
            arch,
            size=size,
            channels=channels,
            settings=settings,
            seed=seed,
            device=device,
        )
        model.save(out)
    _show_card(model, out, json)


def import_(
    checkpoint: Annotated[Path, Argument(help="Weights in a torch or safetensors file.")],
    arch: Annotated[str, Option(help="The architecture's name in timm or torchvision.")],
    classes: Annotated[Path, Option(help="Class names, one a line, in the order of the outputs.")],
    out: opt.OutFile,
    size: opt.Size = None,
    channels: opt.Channels = None,
    mean: Annotated[str | None, Option(help="As in training, such as 0.5,0.5,0.5.")] = None,
    std: Annotated[str | None, Option(help="As in training, for pixels in 0 to 1.")] = None,
    under: Annotated[
        str | None, Option(metavar="KEY", help="Which model to take, if the file holds several.")
    ] = None,
    force: opt.Force = False,
    json: opt.Json = False,
) -> None:
    """Make a degnet model from your own timm or torchvision checkpoint."""
    from degnet.data.lists import read_class_names
    from degnet.files import check_writable

    check_writable(out, force)
    model, found_under, averaged = degnet.import_checkpoint(
        checkpoint,
        arch,
        read_class_names(classes),
        size=size,
        channels=channels,
        mean=opt.numbers(mean, "--mean", float),
        std=opt.numbers(std, "--std", float),
        under=under,
    )
    model.save(out)
    weights = "averaged (EMA) weights" if averaged else "weights"
    _show_card(model, out, json, took=f"the {weights} at {found_under or 'the top level'}")


def export(
    model: opt.Model,
    out: Annotated[Path, Option(help="Ends in .onnx, .pt2, or .pt, .pth or .safetensors.")],
    force: opt.Force = False,
    json: opt.Json = False,
) -> None:
    """Write a model as ONNX, a torch.export program or a plain state dict."""
    from degnet.files import check_writable

    check_writable(out, force)
    classifier = degnet.load(model)
    degnet.export(classifier, out)
    _show_card(classifier, out, json)


def _show_card(model: "degnet.Classifier", out: Path, json: bool, **more: str) -> None:
    from degnet.errors import listed

    card = model.card
    if json:
        return show_json({"out": str(out), **asdict(card), **more})
    rows = {
        "input": f"{card.size} px, {'grey' if card.channels == 1 else 'colour'}",
        "mean": ", ".join(f"{value:g}" for value in card.mean),
        "std": ", ".join(f"{value:g}" for value in card.std),
        "classes": listed(card.classes),
    }
    show_table(["model", card.arch], (rows | more).items(), left=2)
    say(f"Wrote {out}.")
