"""The `degnet` program: its commands, and how it ends on a mistake."""

import sys
from collections.abc import Callable

from typer import Typer

from degnet.errors import DegnetError
from degnet_cli.commands import adapting, analyses, models, profiles, sweeps, using
from degnet_cli.display import remark
from degnet_cli.options import example

Commands = list[tuple[Callable[..., None], str]]


def _program(summary: str, commands: Commands) -> Typer:
    program = Typer(
        help=summary,
        epilog=example(commands[0][1]),
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # Typer's panels would double the time that help takes.
    )
    for command, arguments in commands:
        name = command.__name__.rstrip("_").replace("_", "-")
        headline = (command.__doc__ or "").partition("\n")[0]  # Given so, it is never cut short.
        program.command(name, short_help=headline, epilog=example(arguments))(command)
    return program


app = _program(
    "Adapt an image classifier to a new domain from a few labelled images.",
    [
        (adapting.demo, "demo --out runs/demo"),
        (models.pretrain, "pretrain mnist --out source.safetensors"),
        (
            models.import_,
            "import best.pth --arch resnet18 --classes names.txt --out my.safetensors",
        ),
        (adapting.generate, "generate source.safetensors shots/ --out generated/"),
        (adapting.adapt, "adapt source.safetensors shots/ --out adapted.safetensors"),
        (adapting.run, "run mnist usps --shots 1 --out runs/mnist-usps"),
        (using.evaluate, "evaluate adapted.safetensors usps --confusion confusion.png"),
        (using.predict, "predict adapted.safetensors photos/ --csv"),
        (models.export, "export adapted.safetensors --out adapted.onnx"),
        (adapting.methods, "methods degnet"),
        (
            sweeps.bench,
            "bench digits --out runs/digits --tasks mnist-usps --shots 7 --methods tohan --seeds 2",
        ),
        (sweeps.report, "report runs/digits --baseline tohan"),
    ],
)
app.add_typer(
    _program(
        "The papers' analyses and figures.",
        [
            (analyses.diversity, "analyze diversity source.safetensors usps --shots 7"),
            (analyses.copying, "analyze copying source.safetensors usps --shots 7 --out copy.png"),
            (analyses.samples, "analyze samples source.safetensors usps --shots 7 --out sets.png"),
            (analyses.volume, "analyze volume source.safetensors mnist usps --out volume.png"),
            (analyses.tsne, "analyze tsne source.safetensors usps --shots 7 --out tsne.png"),
            (analyses.log_coefficient, "analyze log-coefficient distribution.json"),
        ],
    ),
    name="analyze",
)
app.add_typer(
    _program(
        "Time, memory and error beside peers.",
        [
            (profiles.kernels, "profile kernels --plot scaling.png"),
            (profiles.stages, "profile stages --method degnet --trace trace.json"),
        ],
    ),
    name="profile",
)


def main() -> None:
    try:
        app(prog_name="degnet")
    except (DegnetError, OSError) as error:
        _fail(str(error))
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":  # torch's, which is not imported here
            raise
        _fail("The GPU ran out of memory. Try a smaller --set batch=N, or --device cpu.")


def _fail(message: str) -> None:
    remark(message, "Error", "bold red")
    sys.exit(2)
