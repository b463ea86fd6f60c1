"""The manual's examples run as written, and the command reference matches the program."""

import re
import shlex
from pathlib import Path

import pytest
import torch
from typer.main import get_command

from degnet.data.arrays import npz_bytes
from degnet.loop import train
from degnet_cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SLOW_OR_ONLINE = re.compile("profile kernels|a1_in1k")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(command=None, name="degnet"):
    command = command or get_command(app)
    yield name, command
    for word, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{name} {word}")


def reference():
    lines = ["# Commands", "", "Generated from the program by `python tests/test_docs.py`.", ""]
    for name, command in commands():
        if hasattr(command, "commands"):
            continue
        lines += [
            f"## {name}",
            "",
            command.help,
            "",
            "```sh",
            command.epilog.split("\n")[-1],
            "```",
        ]
        lines += ["", "| | | default |", "|---|---|---|"]
        for each in command.params:
            word = each.opts[0] if each.opts[0].startswith("-") else each.name.upper()
            default = "required" if each.required else f"`{each.default}`" * bool(each.default)
            lines.append(f"| `{word}` | {each.help} | {default} |")
        lines.append("")
    return "\n".join(lines)


def test_the_command_reference_is_current():
    assert (ROOT / "docs/commands.md").read_text() == reference()


@pytest.mark.parametrize("name", dict(commands()))
def test_every_help_has_an_example_and_fits(cli, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "80")
    shown = cli([*name.split()[1:], "--help"]).out
    assert re.search(r"Example:\s+degnet ", shown)
    assert max(map(len, shown.splitlines())) <= 80
    assert not re.search(r"\w\.\.\.$", shown, re.MULTILINE), "a summary is cut short"


def shell_examples(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    examples = [shlex.split(line.split(">")[0], comments=True) for line in lines]
    return [words for words in examples if words[:1] == ["degnet"]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_shell_examples_are_valid(page):
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists()
    known = dict(commands())
    for words in shell_examples(page):
        depth = 3 if " ".join(words[:3]) in known else 2
        assert known[" ".join(words[:depth])].make_context("degnet", words[depth:])


@pytest.fixture
def manual_files(files, printed, handwritten, shots, write_folder, replace_loop, monkeypatch):
    """All that the examples name, in miniature, and every training loop cut to one step."""
    import timm

    for name, data in [("mnist", printed), ("usps", handwritten)]:
        for split, count in [("train", 48), ("test", 4)]:
            (files / f"{name}-{split}.npz").write_bytes(npz_bytes(data.draw(count)))
    monkeypatch.setenv("DEGNET_DATA", str(files))
    write_folder(files / "photos", shots)
    torch.save(timm.create_model("resnet18", num_classes=3).state_dict(), "best.pth")
    Path("names.txt").write_text("\n".join(shots.classes))
    Path("distribution.json").write_text("[[0.3, 0.2], [0.2, 0.3]]")

    replace_loop(lambda stage, step, steps, *more: train(stage, step, min(steps, 1), *more))


@pytest.mark.parametrize("page", ["README", "docs/your-model", "docs/reproducing", "docs/commands"])
def test_shell_examples_run(page, manual_files, cli):
    for words in shell_examples(ROOT / f"{page}.md"):
        if SLOW_OR_ONLINE.search(" ".join(words)):
            continue
        out = words[words.index("--out") + 1] if "--out" in words else ""
        if Path(out).is_file():
            Path(out).unlink()
        miniature = ["--size", "32"] if words[1] == "import" else []
        assert cli(words[1:] + miniature).out
        assert Path(out).exists()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page, files, monkeypatch):
    from degnet.methods.plus.settings import EFFORTS, Effort
    from degnet.methods.registry import METHODS

    for effort in EFFORTS:
        monkeypatch.setitem(EFFORTS, effort, Effort(4, 3, 4))
    monkeypatch.setattr("degnet.methods.registry.METHODS", dict(METHODS))
    names = {}
    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec", dont_inherit=True), names)
    assert names.keys() - {"__builtins__"}


if __name__ == "__main__":
    (ROOT / "docs/commands.md").write_text(reference())
