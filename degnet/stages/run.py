"""The whole chain in one folder, taken up again after the last finished stage."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from degnet.data.arrays import read_npz
from degnet.data.images import digest
from degnet.data.load import GENERATED_FILE, Unlabelled, load_images
from degnet.data.tasks import Task, split
from degnet.errors import DegnetError
from degnet.files import StrPath, check_writable, fingerprint, json_bytes, write_files
from degnet.methods import DEFAULT_METHOD
from degnet.methods.registry import find_method
from degnet.pictures import overview, png_bytes
from degnet.runtime import Device, pick_device
from degnet.settings import Overrides, override, plain_values
from degnet.stages.adapt import adapt, checked_unlabeled, generate
from degnet.stages.evaluate import evaluate
from degnet.stages.generated import GENERATED_FILES, save_generated
from degnet.stages.pretrain import plan_pretraining, pretrain
from degnet.zoo.classifier import load
from degnet.zoo.model_file import read_header


@dataclass(frozen=True)
class Outcome:
    accuracy_before: float
    accuracy: float
    method: str
    shots: int
    seed: int
    classes: tuple[str, ...]
    test_images: int
    reused: tuple[str, ...]
    """The stages that were found finished."""
    shots_in_test: int = 0
    """Images of the task's own test set that equal a shot, and were not scored."""


def run(
    task: Task,
    shots: int,
    out: StrPath,
    method: str = DEFAULT_METHOD,
    *,
    arch: str | None = None,
    size: int | None = None,
    channels: int | None = None,
    unlabeled: Unlabelled | None = None,
    settings: Overrides | None = None,
    source_settings: Overrides | None = None,
    seed: int = 0,
    device: Device = None,
    force: bool = False,
) -> Outcome:
    """Pretrain, generate, adapt and evaluate. `force` replaces stages made from other inputs."""
    device, recipe = pick_device(device), find_method(method)
    resolved = plain_values(override(recipe.settings, settings))
    card, pretraining = plan_pretraining(task.source, arch, size, channels, source_settings)
    drawn, test = split(task.target, task.test, shots, seed, card.shape)
    drawn_origin, drawn = drawn.fingerprint, drawn.cached(card.shape)
    unlabeled = checked_unlabeled(method, unlabeled, card.shape)

    # Each stage's file records a digest of all that went into it.
    source_origin = fingerprint(task.source.fingerprint, asdict(card), asdict(pretraining), seed)
    generated_origin = fingerprint(source_origin, drawn_origin, method, resolved)
    extra = None if unlabeled is None else digest(unlabeled)
    adapted_origin = fingerprint(generated_origin, extra)
    out = Path(out).expanduser()
    source_path, adapted_path = Path(out, "source.safetensors"), Path(out, "adapted.safetensors")
    folder = Path(out, "generated") if recipe.generates_first else None
    finished = {
        "pretrain": _is_finished(source_path, source_origin, force),
        "generate": folder and _is_finished(folder / GENERATED_FILE, generated_origin, force),
        "adapt": _is_finished(adapted_path, adapted_origin, force),
    }
    result_path, picture_path = Path(out, "result.json"), Path(out, "overview.png")
    for path in [result_path, picture_path, *(folder / name for name in GENERATED_FILES if folder)]:
        check_writable(path, force or bool(finished["pretrain"]))

    if not finished["pretrain"]:
        pretrain(
            task.source,
            card.arch,
            size=card.size,
            channels=card.channels,
            settings=asdict(pretraining),
            seed=seed,
            device=device,
        ).save(source_path, source_origin)
    source = load(source_path)
    if folder and not finished["generate"]:
        images = generate(source, drawn, method, settings=resolved, seed=seed, device=device)
        save_generated(source, images, folder, origin=generated_origin, device=device)
    generated = load_images(folder) if folder else None
    if not finished["adapt"]:
        adapt(
            source,
            drawn,
            method,
            generated=generated,
            unlabeled=unlabeled,
            settings=resolved,
            seed=seed,
            device=device,
        ).save(adapted_path, adapted_origin)

    before, after = (evaluate(each, test, device=device) for each in (source, load(adapted_path)))
    reused = tuple(stage for stage, done in finished.items() if done)
    accuracies = before.accuracy, after.accuracy
    left_out = 0 if task.test is None else len(task.test) - len(test)
    outcome = Outcome(*accuracies, method, shots, seed, card.classes, len(test), reused, left_out)
    picture = overview(drawn, generated, card.shape, before.accuracy, after.accuracy)
    write_files({result_path: json_bytes(asdict(outcome)), picture_path: png_bytes(picture)})
    return outcome


def _is_finished(path: Path, origin: str, force: bool) -> bool:
    check_writable(path, force=True)
    if not path.exists():
        return False
    read: Callable[[Path], dict[str, object]] = read_npz if path.suffix == ".npz" else read_header
    try:
        if read(path).get("origin") == origin:
            return True
    except DegnetError:
        if not force:
            raise
    if not force:
        raise DegnetError(
            f"{path} was made from other data or settings. Choose another --out, or pass --force "
            "to replace it."
        )
    return False
