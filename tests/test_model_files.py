"""Checkpoints in, exports out, and our own stored formats."""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision

import degnet
from degnet import DegnetError
from degnet.experiments.records import read_record
from degnet.files import FORMAT_VERSIONS

STORED = Path(__file__).parent / "stored"


def renamed(state, change):
    return {change(key): value for key, value in state.items()}


def stale(state):
    return {key: value * 0 for key, value in state.items()}


CHECKPOINTS = {
    "plain": lambda state: state,
    "nested": lambda state: {"epoch": 3, "state_dict": state, "optimizer": {"m": torch.ones(2)}},
    "parallel": lambda state: renamed(state, lambda key: f"module.{key}"),
    "compiled": lambda state: {"net": renamed(state, lambda key: f"_orig_mod.module.{key}")},
    "wrapped inside": lambda state: renamed(state, lambda key: key.replace(".", ".module.", 1)),
    "lightning": lambda state: {
        "state_dict": renamed(state, lambda key: f"model.{key}") | {"loss.weight": torch.ones(3)}
    },
    "arguments": lambda state: {
        "model": state,
        "args": argparse.Namespace(rate=0.1, data=Path("data")),
        "best": np.float64(0.9),
        "history": np.arange(3),
    },
    "versions": lambda state: {"model": state, "torch": torch.__version__},
    "averaging not begun": lambda state: {
        "model": state,
        "swa": renamed(stale(state), lambda key: f"module.{key}") | {"n_averaged": torch.tensor(0)},
    },
    "camel ema": lambda state: {"model": stale(state), "modelEMA": state},
    "ema wrapper": lambda state: {"ema": {"online_model": stale(state), "ema_model": state}},
    "timm ema": lambda state: {"state_dict": stale(state), "state_dict_ema": state},
    "torchvision ema": lambda state: {
        "model": stale(state),
        "model_ema": renamed(state, lambda key: f"module.{key}") | {"n_averaged": torch.tensor(9)},
    },
}


def imported(path, classes=("0", "1", "7")):
    return degnet.import_checkpoint(path, "lenet", classes, size=16)


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_checkpoint_gives_the_clean_model(tmp_path, source, same_weights, kind):
    torch.save(CHECKPOINTS[kind](source.network.state_dict()), tmp_path / "best.pth.tar")
    result = imported(tmp_path / "best.pth.tar")
    assert same_weights(result.model, source)
    assert result.averaged == ("ema" in kind)


def test_one_of_several_models_can_be_chosen(cli, files, source, same_weights):
    state = source.network.state_dict()
    torch.save({"ema": stale(state), "best": {"model": state}}, "both.pt")
    Path("names.txt").write_text("0\n1\n7")
    command = "import both.pt --arch lenet --size 16 --classes names.txt --out chosen.safetensors"
    assert "only 'ema', 'best.model'" in cli(f"{command} --under last", status=2).err
    assert "averaged" not in cli(f"{command} --under best.model").out
    assert same_weights(degnet.load("chosen.safetensors"), source)


def test_half_precision_safetensors(tmp_path, source):
    halves = source.handed_back().half().network.state_dict()
    safetensors.torch.save_file(halves, tmp_path / "model.bin")
    weight = imported(tmp_path / "model.bin").model.head.weight
    assert weight.dtype == torch.float32
    assert weight.equal(source.head.weight.half().float())


def test_a_checkpoint_saved_on_a_gpu(tmp_path, source, same_weights, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    torch.save(source.network.state_dict(), tmp_path / "gpu.pt")
    assert b"cuda:3" in (tmp_path / "gpu.pt").read_bytes()
    assert same_weights(imported(tmp_path / "gpu.pt").model, source)


def test_pickled_code_never_runs(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Payload()}, tmp_path / "code.pt")
    with pytest.raises(DegnetError, match="could run code"):
        imported(tmp_path / "code.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: state | {"head.bias": torch.ones(5)}, r"head.bias is \(5,\), not \(3,\)"),
        (lambda state: {k: v for k, v in state.items() if k != "head.bias"}, "is missing"),
        (lambda state: state | {"second.9.weight": torch.ones(1)}, "is not expected"),
        (lambda state: state | {"extra.weight": torch.ones(1)}, "is not expected"),
        (lambda state: {"teacher": state, "student": stale(state)}, "several models"),
    ],
)
def test_loading_is_strict(tmp_path, source, change, cause):
    torch.save(change(source.network.state_dict()), tmp_path / "other.pt")
    with pytest.raises(DegnetError, match=cause):
        imported(tmp_path / "other.pt")


def test_a_deeper_network_of_the_same_family_is_refused(tmp_path):
    deeper = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [3, 2, 2, 2], 2)
    torch.save(deeper.state_dict(), tmp_path / "deeper.pt")
    with pytest.raises(DegnetError, match=r"layer1\.2\.conv1\.weight is not expected"):
        degnet.import_checkpoint(tmp_path / "deeper.pt", "torchvision/resnet18", "ab")


def test_a_torchvision_model_comes_back_under_its_own_keys(cli, files, brief):
    network = torchvision.models.squeezenet1_1(num_classes=3)
    torch.save(network.state_dict(), "theirs.pt")
    Path("names.txt").write_text("7\n0\n1\n")
    shown = cli(
        "import theirs.pt --arch squeezenet1_1 --classes names.txt --size 32 --out in.st"
    ).out
    assert "0.485, 0.456, 0.406" in shown
    cli("adapt in.st shots --out adapted.st", **brief("degnet-plus"))
    cli("export adapted.st --out back.pt")
    network.load_state_dict(torch.load("back.pt", weights_only=True))
    assert network.classifier[1].weight.equal(degnet.load("adapted.st").head.weight)


def test_a_transformer_adapts(cli, files, brief, same_weights):
    arch = "--arch test_vit --size 32 --out vit.st"
    cli(f"pretrain shots {arch}", pretrained=False, steps=2, batch=4)
    cli("adapt vit.st shots --out adapted.st", **brief("degnet-plus"))
    assert not degnet.load("vit.st").batch_norms
    assert not same_weights(degnet.load("adapted.st"), degnet.load("vit.st"))


@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
def test_exports_include_preprocessing_and_names(cli, files, source, handwritten, suffix):
    cli(f"export source.safetensors --out model.{suffix}")
    for count, size in [(1, (16, 16)), (20, (50, 37)), (3, (9, 11))]:
        images = torch.nn.functional.interpolate(handwritten.images[:count], size)
        images = torch.cat([images, images // 2, images], dim=1)
        given = images.permute(0, 2, 3, 1).contiguous()
        if suffix == "onnx":
            session = pytest.importorskip("onnxruntime").InferenceSession("model.onnx")
            extras = session.get_modelmeta().custom_metadata_map
            probabilities = torch.from_numpy(session.run(None, {"images": given.numpy()})[0])
        else:
            extras = {"classes": ""}
            probabilities = torch.export.load("model.pt2", extra_files=extras).module()(given)
        best, indices = probabilities.max(1)
        _, labels, expected = zip(*degnet.predict(source, images, device="cpu"), strict=True)
        assert tuple(json.loads(extras["classes"])[index] for index in indices) == labels
        assert best.tolist() == pytest.approx(expected, abs=1e-3)


def open_model(path):
    return degnet.load(path, torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 2)))


OPENERS = {
    "model": ("model-1.safetensors", open_model),
    "generated set": ("generated-1.npz", degnet.load_images),
    "result": ("result-1.json", read_record),
}


def test_files_of_format_1_open_whole():
    model, generated, record = (read(STORED / name) for name, read in OPENERS.values())
    assert (model.classes, model.card.mean) == (("left", "right"), (0.25,))
    assert model(torch.ones(1, 1, 8, 8)).tolist() == [[96.0, 97.0]]
    assert (generated.classes, generated.labels.tolist()) == (("left", "right"), [0, 1])
    assert generated.images.flatten().tolist() == list(range(128))
    assert (record.plan.cell, record.drawn, record.accuracy) == (("a-b", 1, "ft"), [4, 2], 0.75)


def test_our_architectures_keep_their_weights():
    from degnet.zoo.architectures import ARCHITECTURES

    for name, shapes in json.loads((STORED / "architectures-1.json").read_text()).items():
        state = ARCHITECTURES[name].build(10, ARCHITECTURES[name].shape).state_dict()
        assert {key: list(value.shape) for key, value in state.items()} == shapes


def flip_a_byte(content):
    at = {b"PK": 90, b'{"': content.find(b"0.75") + 2}.get(content[:2], -5)
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize("kind", OPENERS)
@pytest.mark.parametrize(
    "damage", [lambda x: x[:-20], lambda x: x[:30], lambda x: b"", flip_a_byte]
)
def test_damaged_files_are_named(tmp_path, kind, damage):
    name, read = OPENERS[kind]
    (tmp_path / name).write_bytes(damage((STORED / name).read_bytes()))
    with pytest.raises(DegnetError, match=f"{name} is truncated or corrupted"):
        read(tmp_path / name)


@pytest.mark.parametrize("kind", OPENERS)
def test_newer_files_ask_for_an_upgrade(monkeypatch, kind):
    name, read = OPENERS[kind]
    monkeypatch.setitem(FORMAT_VERSIONS, kind, 0)
    with pytest.raises(DegnetError, match="newer degnet"):
        read(STORED / name)
