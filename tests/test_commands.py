import csv
import io
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image

import degnet
from degnet.limits import LIMITS
from degnet.stages.cross_validate import paired_interval

ADAPT = "adapt source.safetensors shots --out out.safetensors --device cpu"
RUN = "run printed.npz handwritten.npz --shots 2 --size 16 --out run --json --set source.steps=9"


def test_demo_raises_accuracy(cli, tmp_path):
    settings = {"source.steps": 60, "source.batch": 64, "generator_steps": 15, "steps": 100}
    result = cli(["demo", "--out", tmp_path, "--json"], batch=48, **settings).json
    assert result["accuracy"] > result["accuracy_before"] + 0.1
    assert Image.open(tmp_path / "overview.png").width > 500


def test_generate_then_adapt_equals_adapt_alone(cli, files, brief):
    settings = brief("degnet-plus")
    made = cli("generate source.safetensors shots --out made --device cpu --json", **settings).json
    assert made["images"] == 24
    assert made["effective_rank"] > 1
    assert Image.open("made/sheet.png").size == (8 * 18, 3 * 18)
    cli(ADAPT, **settings)
    alone = Path("out.safetensors").read_bytes()
    cli(f"{ADAPT} --generated made --force", **settings)
    assert Path("out.safetensors").read_bytes() == alone


def test_adapt_reports_what_evaluate_measures(cli, files):
    result = cli(f"{ADAPT} --method ft-full --test printed.npz --json", steps=5).json
    for model, key in [("source", "accuracy_before"), ("out", "accuracy")]:
        command = f"evaluate {model}.safetensors printed.npz --device cpu --json"
        assert cli(command).json["accuracy"] == result[key]


def test_shots_drawn_from_the_test_set_are_not_scored(cli, files):
    assert "on the 3 test images" in cli(f"{ADAPT} --method wa --shots 2 --test shots").out


def test_evaluate_agrees_with_predict(cli, files):
    scores = cli("evaluate source.safetensors shots --json --confusion matrix.png").json
    guesses = cli("predict source.safetensors shots --json").json
    right = [each["label"] == Path(each["path"]).parent.name for each in guesses]
    assert scores["accuracy"] == sum(right) / 9
    assert Image.open("matrix.png").width > 300


def test_pretrain_picks_the_model_that_suits(cli, files, shots, write_folder):
    grey = shots.images.expand(-1, 3, -1, -1)
    colour = torch.cat([shots.images, shots.images // 2, shots.images], dim=1)
    for name, images in {"lenet": grey, "resnet": colour}.items():
        write_folder(files / name, replace(shots, images=images))
        made = cli(f"pretrain {name} --out {name}.safetensors --json", steps=2, batch=4).json
        assert made["arch"] == name


def test_run_takes_up_after_the_last_finished_stage(cli, files, brief, monkeypatch):
    settings = brief("degnet-plus")
    whole = cli(f"{RUN} --device cpu --out whole", **settings).json

    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("degnet.stages.run.adapt", interrupt)
        cli(f"{RUN} --device cpu", status=130, **settings)
    resumed = cli(f"{RUN} --device cpu", **settings).json
    assert resumed["reused"] == ["pretrain", "generate"]
    assert resumed["accuracy"] == whole["accuracy"]
    assert "--force" in cli(f"{RUN} --shots 3", status=2, **settings).err
    assert cli(f"{RUN} --shots 3 --force", **settings).json["reused"] == ["pretrain"]


def test_cross_validation_scores_only_unseen_shots(cli, files, monkeypatch):
    trained_on = []

    def spy(model, shots, *arguments, **options):
        trained_on.append(shots.counts())
        return model

    monkeypatch.setattr("degnet.stages.cross_validate.adapt", spy)
    estimate = cli(f"{ADAPT} --method wa --cross-validate --json").json["cross_validation"]
    assert trained_on == [[2, 2, 2]] * 3
    assert (estimate["images"], estimate["gain"]) == (9, 0)
    assert estimate["gain_interval"] == pytest.approx([-0.252, 0.252], abs=1e-3)
    assert paired_interval(29, 9, 98) == pytest.approx((0.0824, 0.3176), abs=1e-4)


def test_too_few_shots_to_cross_validate_are_refused_before_training(cli, files):
    assert "Adapting" not in cli(f"{ADAPT} --method ft --shots 1 --cross-validate", status=2).err


def break_an_image():
    image = next(Path("shots/1").iterdir())
    Path("shots/1/cut.png").write_bytes(image.read_bytes()[:60])


def empty_a_class():
    for image in Path("shots/7").iterdir():
        image.unlink()


MISTAKES = [
    ("adapt none.safetensors shots --out out.safetensors", None, "none.safetensors does not exist"),
    ("adapt source.safetensors none --out out.safetensors", None, "none does not exist"),
    ("adapt printed.npz shots --out out.safetensors", None, "not a degnet model"),
    ("adapt source.safetensors shots --out printed.npz", None, "--force"),
    ("adapt source.safetensors shots --out printed.npz/out", None, "not a writable folder"),
    (ADAPT, empty_a_class, "no images of class '7'"),
    (ADAPT, lambda: shutil.copytree("shots/0", "shots/cat"), "no class 'cat'"),
    (ADAPT, lambda: shutil.copy(next(Path("shots/0").iterdir()), "shots"), "no class folder"),
    (ADAPT, break_an_image, "cut.png cannot be read"),
    (f"{ADAPT} --method ft-full --set rate=1e30", None, "not finite"),
    (f"{ADAPT} --device cuda:99", None, "--device cpu"),
    (f"{ADAPT} --method nope", None, "Unknown method"),
    (f"{ADAPT} --set nope=1", None, "Unknown setting 'nope'"),
    (f"{ADAPT} --set steps=0", None, "Setting steps"),
    (f"{ADAPT} --set steps", None, "KEY=VALUE"),
    (f"{ADAPT} --shots 4", None, "fewer than 4"),
    (f"{ADAPT} --shots 1 --cross-validate", None, "second shot"),
    (f"{ADAPT} --method ft --unlabeled shots", None, "--unlabeled"),
    (f"{ADAPT} --config source.safetensors", None, "not UTF-8"),
    ("generate source.safetensors shots --out made --method ft", None, "generates no images"),
    ("pretrain shots --out out.safetensors --arch nope", None, "Unknown architecture"),
    ("pretrain shots --out out.safetensors --size 5000", None, "over the limit of 1,024"),
    ("export source.safetensors --out out.zip", None, ".onnx"),
    ("evaluate source.safetensors shots --confusion a.pdf", None, ".png"),
    (f"{RUN} --method ft --unlabeled shots", None, "--unlabeled"),
    (f"{RUN} --set source=1", None, "source.steps"),
    ("bench nope --out sweep", None, "Unknown suite"),
    ("report shots", None, "holds no results"),
]


@pytest.mark.parametrize(("command", "prepare", "cause"), MISTAKES)
def test_a_mistake_gets_one_message_and_writes_nothing(cli, files, command, prepare, cause):
    if prepare:
        prepare()
    before = {path: path.stat().st_mtime_ns for path in files.rglob("*")}
    result = cli(command, status=2)
    assert cause in result.err.splitlines()[-1]
    assert result.out == ""
    assert {path: path.stat().st_mtime_ns for path in files.rglob("*")} == before


def test_too_many_shots_are_refused(cli, files, monkeypatch):
    monkeypatch.setitem(LIMITS, "shots", 8)
    assert "9 shots, over the limit of 8" in cli(ADAPT, status=2).err


def test_a_full_disk_leaves_the_old_file(cli, files, monkeypatch):
    def full(descriptor):
        raise OSError(28, os.strerror(28))

    Path("out.safetensors").write_text("precious")
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in cli(f"{ADAPT} --method wa --force", status=2).err
    assert Path("out.safetensors").read_text() == "precious"
    assert not list(files.glob(".*"))


def test_options_override_the_config_file(cli, files, source, same_weights):
    Path("my.toml").write_text("\ufeffsteps = 2\nrate = 0.5\n", encoding="utf-8")
    cli(f"{ADAPT} --method ft --config my.toml", rate=0.1)
    expected = degnet.adapt(source, "shots", "ft", settings={"steps": 2, "rate": 0.1}, device="cpu")
    assert same_weights(degnet.load("out.safetensors"), expected)


def test_names_stay_text(cli, files, source, shots, write_folder):
    names = ("[bold]a :smile:", "=1+1", "$x^$\x1b[31m")
    degnet.Classifier(source.network, replace(source.card, classes=names)).save("odd.safetensors")
    write_folder(files / "odd", replace(shots, classes=names))
    table = cli("evaluate odd.safetensors odd --confusion matrix.png").out
    assert "[bold]a :smile:" in table
    assert "$x^$\\x1b[31m" in table
    rows = list(csv.DictReader(io.StringIO(cli("predict odd.safetensors odd --csv").out)))
    assert "'=1+1" in {row["label"] for row in rows}


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "degnet_cli", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert {"typer", "torch", "numpy", "rich"} & set(imported) == {"typer"}


def test_every_public_name_can_be_imported():
    assert all(callable(getattr(degnet, name)) for name in degnet.__all__)


def test_an_unknown_preset_is_refused_beside_a_shape_too(cli):
    assert "huge" in cli("profile kernels --preset huge --shape hsic:1,8,4", status=2).err


def test_profile_stages_compares_with_eager_and_traces(cli, files, brief):
    command = "profile stages source.safetensors handwritten.npz --method degnet --together 2"
    profile = cli(f"{command} --trace trace.json --json", **brief("degnet")).json
    assert profile["ours"]["stages"].keys() == profile["eager"]["stages"].keys()
    assert "Adapting" in profile["ours"]["stages"]
    assert "aten::convolution" in Path("trace.json").read_text()


def test_the_model_outlasts_an_interrupted_cross_validation(cli, files, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("degnet.cross_validate", interrupt)
    cli("adapt source.safetensors shots --method wa --cross-validate --out a.safetensors", 130)
    assert degnet.load("a.safetensors").classes == ("0", "1", "7")
