"""`evaluate` and `predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import degnet
from degnet.errors import DegnetError
from degnet.text import csv_text
from degnet_cli import options as opt
from degnet_cli.display import percent, progress_bars, say, show_json, show_table


def evaluate(
    model: opt.Model,
    data: opt.Data,
    confusion: Annotated[Path | None, Option(help="Draw the confusion matrix to this PNG.")] = None,
    device: opt.Device = "auto",
    force: opt.Force = False,
    json: opt.Json = False,
) -> None:
    """Measure accuracy, overall and for each class."""
    from degnet.pictures import check_picture, confusion_picture, save_picture

    if confusion:
        check_picture(confusion, force)
    with progress_bars():
        result = degnet.evaluate(degnet.load(model), data, device=device)
    if confusion:
        save_picture(confusion_picture(result.confusion, result.classes), confusion)
    if json:
        scores = {"accuracy": result.accuracy, "images": result.images}
        return show_json(
            scores | {"per_class": result.per_class, "confusion": result.confusion.tolist()}
        )
    counts = result.confusion.sum(1).tolist()
    rows = zip(result.classes, counts, map(percent, result.per_class.values()), strict=True)
    show_table(["class", "images", "accuracy"], rows)
    say(f"Accuracy {percent(result.accuracy)} on {result.images:,} images.")


def predict(
    model: opt.Model,
    paths: Annotated[list[Path], Argument(help="Image files, or folders to search for them.")],
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    device: opt.Device = "auto",
    json: opt.Json = False,
) -> None:
    """Give a label and its probability for each image."""
    if csv and json:
        raise DegnetError("Choose one of --csv and --json.")
    with progress_bars():
        predictions = degnet.predict(degnet.load(model), paths, device=device)
    headings = ["path", "label", "probability"]
    if json:
        show_json([each._asdict() for each in predictions])
    elif csv:
        print(csv_text(headings, predictions), end="")
    else:
        show_table(headings, [(*each[:2], percent(each[2])) for each in predictions], left=2)
