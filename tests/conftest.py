import json
import sys
from types import SimpleNamespace

import pytest
import torch
from PIL import Image

import degnet
from degnet.data.arrays import npz_bytes
from degnet.data.demo import handwritten_digits, printed_digits
from degnet.data.pixels import Shape
from degnet_cli.app import main

# Test processes run side by side.
torch.set_num_threads(1)

CLASSES = ("0", "1", "7")


def three_classes(data):
    kept = torch.tensor([name in CLASSES for name in data.classes])
    return data.take(kept[data.labels]).matched(CLASSES).decoded(Shape(16, 1))


@pytest.fixture(scope="session")
def printed():
    return three_classes(printed_digits())


@pytest.fixture(scope="session")
def handwritten():
    return three_classes(handwritten_digits())


@pytest.fixture(scope="session")
def shots(handwritten):
    return handwritten.draw(3)


@pytest.fixture(scope="session")
def source(printed):
    return degnet.pretrain(printed, size=16, settings={"steps": 60, "batch": 32, "augment": False})


@pytest.fixture(scope="session")
def brief():
    """Settings under which any method takes a moment."""

    def settings(method, **more):
        from degnet.methods.registry import find_method

        wanted = {"steps": 4, "generator_steps": 8, "discriminator_steps": 3, "per_class": 8}
        wanted |= {"diversity_from": 1, "batch": 16, "pairs": 4, "epochs": 2}
        known = vars(find_method(method).settings)
        return {key: value for key, value in wanted.items() if key in known} | more

    return settings


@pytest.fixture(scope="session")
def write_folder():
    def write(folder, data):
        for row, (image, label) in enumerate(zip(data.images, data.labels, strict=True)):
            path = folder / data.classes[label] / f"{row:03}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.permute(1, 2, 0).squeeze().numpy()).save(path)
        return folder

    return write


@pytest.fixture
def files(tmp_path, monkeypatch, source, shots, printed, handwritten, write_folder):
    """A working folder with a model, a folder of shots and two npz sets."""
    monkeypatch.chdir(tmp_path)
    source.save("source.safetensors")
    write_folder(tmp_path / "shots", shots)
    (tmp_path / "printed.npz").write_bytes(npz_bytes(printed))
    (tmp_path / "handwritten.npz").write_bytes(npz_bytes(handwritten))
    return tmp_path


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the program in this process, and checks its exit status."""

    def run(command, status=0, **settings):
        arguments = command.split() if isinstance(command, str) else list(map(str, command))
        arguments += [f"--set={key}={value}" for key, value in settings.items()]
        monkeypatch.setattr(sys, "argv", ["degnet", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        parsed = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(out=out, err=err, json=parsed)

    return run


@pytest.fixture(scope="session")
def same_weights():
    def same(one, other):
        ours, theirs = one.state_dict(), other.state_dict()
        return ours.keys() == theirs.keys() and all(ours[key].equal(theirs[key]) for key in ours)

    return same


@pytest.fixture
def replace_loop(monkeypatch):
    def replace(train):
        monkeypatch.setattr("degnet.stages.pretrain.train", train)
        for name in ["plus.recipe", "plus.generation", "fada", "generation", "fine_tuning"]:
            monkeypatch.setattr(f"degnet.methods.{name}.train", train)

    return replace
