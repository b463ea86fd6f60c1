"""Times the commands, and the functions behind them, on a small and a large made-up input.

Training is cut to a few steps, so that the times show what surrounds it. Prints a Markdown table.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from PIL import Image

import degnet

STEPS = {"steps": 2, "generator_steps": 2, "per_class": 4}
FEW = " ".join(f"--set {key}={value}" for key, value in STEPS.items())
STUDY = f"model.safetensors images --shots 2 {FEW}"
SUITE = """
tasks = [{{ name = "own", source = "shots", target = "shots" }}]
shots = [1]
seeds = 2
methods = ["wa", "ft"]
source = {{ arch = "{arch}", size = {size}, settings = {{ steps = 2, pretrained = false }} }}
"""


class Input(NamedTuple):
    arch: str
    size: int
    classes: int
    per_class: int
    picture: tuple[int, int]
    variables: int


SMALL = Input("lenet", 28, classes=5, per_class=10, picture=(40, 30), variables=3)
LARGE = Input("timm/resnet18", 96, classes=20, per_class=30, picture=(1600, 1200), variables=14)


def write_inputs(given: Input) -> None:
    random = np.random.default_rng(0)
    for label in range(given.classes):
        colours = random.integers(256, size=(30, 40, 3), dtype=np.uint8)
        Image.fromarray(colours).resize(given.picture).save(f"{label}.jpg")
        for folder, count in [("images", given.per_class), ("shots", 3)]:
            Path(folder, str(label)).mkdir(parents=True)
            for number in range(count):
                Path(folder, str(label), f"{number}.jpg").hardlink_to(f"{label}.jpg")
    Path("names.txt").write_text("\n".join(degnet.load_images("shots").classes))
    Path("suite.toml").write_text(SUITE.format(arch=given.arch, size=given.size))
    couplings = random.normal(0, 0.05, (given.variables, given.variables))
    Path("ising.json").write_text(json.dumps(couplings.tolist()))


def jobs(given: Input) -> dict[str, tuple[str, Callable[[], object] | None]]:
    """Each command's arguments, and the same work through the Python API if it is there."""
    arch, size, source = given.arch, given.size, {"steps": 2, "pretrained": False}
    build = f"--arch {arch} --size {size}"

    def model() -> degnet.Classifier:
        return degnet.load("model.safetensors")

    def run() -> object:
        task = degnet.load_task("shots", "images")
        return degnet.run(
            task, 2, "r", arch=arch, size=size, settings=STEPS, source_settings=source
        )

    return {
        "pretrain": (
            f"images {build} --set steps=2 --set pretrained=false --out model.safetensors",
            lambda: degnet.pretrain("images", arch, size=size, settings=source).save("m"),
        ),
        "export .pth": ("model.safetensors --out m.pth", lambda: degnet.export(model(), "m.pth")),
        "export .onnx": (
            "model.safetensors --out m.onnx",
            lambda: degnet.export(model(), "m.onnx"),
        ),
        "import": (
            f"m.pth {build} --channels 3 --classes names.txt --out i.safetensors",
            lambda: degnet.import_checkpoint("m.pth", arch, model().classes, size=size, channels=3),
        ),
        "evaluate": ("model.safetensors images", lambda: degnet.evaluate(model(), "images")),
        "predict": ("model.safetensors images", lambda: degnet.predict(model(), "images")),
        "generate": (
            f"model.safetensors shots --out generated {FEW}",
            lambda: degnet.save_generated(
                model(), degnet.generate(model(), "shots", settings=STEPS), "g"
            ),
        ),
        "adapt": (
            f"model.safetensors shots --out a.safetensors {FEW}",
            lambda: degnet.adapt(model(), "shots", settings=STEPS),
        ),
        "adapt cross-validating": (
            f"model.safetensors shots --out c.safetensors --cross-validate {FEW}",
            lambda: degnet.cross_validate(model(), "shots", settings=STEPS),
        ),
        "run": (
            f"shots images --shots 2 {build} {FEW} --set source.steps=2 "
            "--set source.pretrained=false",
            run,
        ),
        "bench": ("suite.toml --out sweep --set steps=2", None),
        "report": ("sweep", None),
        "methods": ("", None),
        "analyze diversity": (f"{STUDY} --methods degnet-plus", None),
        "analyze samples": (f"{STUDY} --methods degnet-plus --out samples.png", None),
        "analyze copying": (f"{STUDY} --methods degnet-plus --out copying.png", None),
        "analyze tsne": (f"{STUDY} --out tsne.png", None),
        "analyze volume": (
            f"model.safetensors shots images --shots 2 --method degnet-plus --amounts 2 {FEW} "
            "--out volume.png",
            None,
        ),
        "analyze log-coefficient": ("ising.json --ising", None),
        "profile stages": (STUDY, None),
    }


def seconds(work: Callable[..., object] | None, *arguments: object) -> str:
    if work is None:
        return ""
    start = time.perf_counter()
    work(*arguments)
    return f"{time.perf_counter() - start:.2f}"


def command(words: list[str]) -> None:
    ended = subprocess.run([sys.executable, "-m", "degnet_cli", *words], capture_output=True)
    if ended.returncode:
        sys.exit(ended.stderr.decode())


def main() -> None:
    rows: dict[str, list[str]] = {}
    for given in (SMALL, LARGE):
        with TemporaryDirectory() as folder, chdir(folder):
            write_inputs(given)
            for name, (arguments, function) in jobs(given).items():
                words = name.split()[: 2 if name.startswith(("analyze", "profile")) else 1]
                times = [seconds(command, words + arguments.split()), seconds(function)]
                rows.setdefault(name, []).extend(times)
                print(name, *times, file=sys.stderr)
    print("| | small: command | function | large: command | function |\n|---|--:|--:|--:|--:|")
    for name, times in rows.items():
        print(f"| {' | '.join([name, *times])} |")


if __name__ == "__main__":
    main()
