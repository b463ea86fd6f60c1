"""What adaptation gains, estimated from the shots alone."""

from dataclasses import dataclass
from math import sqrt

from degnet.data.images import LabelledImages
from degnet.data.load import Labelled, Unlabelled
from degnet.errors import DegnetError, listed
from degnet.methods import DEFAULT_METHOD
from degnet.runtime import Device
from degnet.settings import Overrides
from degnet.stages.adapt import adapt, checked_shots
from degnet.stages.evaluate import predict
from degnet.zoo.classifier import Classifier


@dataclass(frozen=True)
class Estimate:
    accuracy_before: float
    accuracy: float
    gain: float
    gain_interval: tuple[float, float]
    """95%, for the sampling of the held-out shots."""
    folds: int
    images: int


def cross_validate(
    model: Classifier,
    shots: Labelled,
    method: str = DEFAULT_METHOD,
    *,
    folds: int = 3,
    unlabeled: Unlabelled | None = None,
    settings: Overrides | None = None,
    seed: int = 0,
    device: Device = None,
) -> Estimate:
    """Score each shot with a model that neither generated from it nor adapted on it."""
    images = checked_shots(model, shots)
    counts = images.counts()
    folds = usable_folds(images, folds)
    # A class's only shot is never held out. Starting classes apart keeps the folds even.
    spare = images.labels.new_tensor(counts)[images.labels] > 1
    fold_of = (images.shuffled_ranks(seed) + images.labels) % folds
    scores: list[tuple[bool, ...]] = []
    for fold in range(folds):
        held = spare & (fold_of == fold)
        if not held.any():
            continue
        adapted = adapt(
            model,
            images.take(~held),
            method,
            unlabeled=unlabeled,
            settings=settings,
            seed=seed,
            device=device,
        )
        test = images.take(held)
        guesses = (predict(each, test, device=device) for each in (model, adapted))
        for label, *pair in zip(test.labels.tolist(), *guesses, strict=True):
            scores.append(tuple(guess.label == model.classes[label] for guess in pair))
    before, after = (sum(column) / len(scores) for column in zip(*scores, strict=True))
    interval = paired_interval(
        scores.count((False, True)), scores.count((True, False)), len(scores)
    )
    return Estimate(before, after, after - before, interval, folds, len(scores))


def usable_folds(shots: LabelledImages, wanted: int) -> int:
    folds = min(wanted, max(shots.counts()))
    if folds < 2:
        raise DegnetError(
            f"Cross-validation needs two folds, and a second shot of {listed(shots.classes)}."
        )
    return folds


def paired_interval(fixed: int, broken: int, images: int) -> tuple[float, float]:
    """Wald's interval with one image added to each kind of change, so it never has no width."""
    up, down = (fixed + 1) / (images + 2), (broken + 1) / (images + 2)
    margin = 1.96 * sqrt((up + down - (up - down) ** 2) / (images + 2))
    return max(-1.0, up - down - margin), min(1.0, up - down + margin)
