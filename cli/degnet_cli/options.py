"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from degnet.errors import DegnetError
from degnet.methods import EffortName

SOURCES = "class folders, a CSV list, an .npz file, or a name such as usps"


Model = Annotated[Path, Argument(help="A degnet model file.")]
Data = Annotated[str, Argument(help=f"Labelled images: {SOURCES}.")]
Shots = Annotated[str, Argument(help=f"Images of the new domain: {SOURCES}.")]
SourceData = Annotated[str, Argument(help=f"What the source model learns from: {SOURCES}.")]
TargetData = Annotated[str, Argument(help="The new domain, from which the shots are drawn.")]

OutFile = Annotated[Path, Option("--out", help="The file to write.")]
OutFolder = Annotated[Path, Option("--out", help="The folder to write into.")]
Force = Annotated[bool, Option("--force", help="Overwrite existing files.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Seed = Annotated[int, Option(help="Decides every random choice.")]
Device = Annotated[str, Option(help="cpu, cuda or cuda:N; auto takes a GPU if there is one.")]

Draw = Annotated[
    int | None, Option("--shots", min=1, metavar="N", help="Draw this many images of each class.")
]
ShotCount = Annotated[
    int, Option("--shots", min=1, metavar="N", help="Images to draw from each class.")
]
Method = Annotated[str, Option(help="A name from `degnet methods`.")]
EffortLevel = Annotated[
    EffortName | None,
    Option("--effort", metavar="LEVEL", help="quick, standard or thorough: time for accuracy."),
]
Unlabeled = Annotated[str | None, Option(help="Unlabelled images of the new domain to use too.")]
Test = Annotated[str | None, Option(help="Labelled images to measure accuracy on.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting; repeatable.")
]
Together = Annotated[int, Option(min=1, max=32, metavar="N", help="Runs that share a GPU at once.")]
Config = Annotated[Path | None, Option(help="A TOML file of settings. --set overrides it.")]

Arch = Annotated[str | None, Option(help="lenet, resnet, timm/NAME or torchvision/NAME.")]
Size = Annotated[int | None, Option(help="Input size in pixels; by default the architecture's.")]
Channels = Annotated[int | None, Option(help="1 for grey or 3 for colour.")]
NoAugment = Annotated[bool, Option("--no-augment", help="Train the source without augmentation.")]


def example(arguments: str) -> str:
    return f"Example:\n\ndegnet {arguments}"


def gather_settings(
    config: Path | None, assignments: list[str] | None, effort: EffortName | None = None
) -> dict[str, Any]:
    from degnet.settings import read_toml

    settings = read_toml(config) if config else {}
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise DegnetError(f"--set takes KEY=VALUE, not '{assignment}'.")
        *table, name = key.strip().replace("-", "_").split(".", 1)
        place = settings.setdefault(table[0], {}) if table else settings
        if not isinstance(place, dict):
            raise DegnetError(f"--set {key}: {table[0]} has no settings of its own.")
        place[name] = value.strip()
    if not isinstance(settings.get("source", {}), dict):
        raise DegnetError("Name a setting of the source model, as in --set source.steps=500.")
    return settings | ({"effort": effort} if effort else {})


def comma_separated(text: str | None) -> list[str]:
    return [part.strip() for part in (text or "").split(",") if part.strip()]


def numbers(text: str | None, option: str, kind: type[Any] = int) -> list[Any]:
    try:
        return [kind(part) for part in comma_separated(text)]
    except ValueError as error:
        raise DegnetError(f"{option} takes numbers separated by commas, not '{text}'.") from error
