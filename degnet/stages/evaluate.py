"""Using a classifier: labels for images, and accuracy where the labels are known."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from degnet.data.load import Labelled, Unlabelled, labelled_for, load_pictures
from degnet.data.pixels import Pictures, batches, to_float
from degnet.errors import DegnetError
from degnet.progress import report
from degnet.runtime import Device, pick_device
from degnet.zoo.classifier import Classifier


class Prediction(NamedTuple):
    path: str | None
    """None for an image that is no file."""
    label: str
    probability: float


@dataclass(frozen=True)
class Evaluation:
    classes: tuple[str, ...]
    confusion: Tensor
    """Counts of images: true class by row, predicted class by column."""

    @property
    def images(self) -> int:
        return int(self.confusion.sum())

    @property
    def accuracy(self) -> float:
        return int(self.confusion.trace()) / self.images

    @property
    def per_class(self) -> dict[str, float | None]:
        """None for a class of which the test set has no image."""
        right, counts = self.confusion.diagonal().tolist(), self.confusion.sum(1).tolist()
        rows = zip(self.classes, right, counts, strict=True)
        return {name: hits / count if count else None for name, hits, count in rows}

    @property
    def at_chance(self) -> bool:
        """No better than guessing, as when class names are in the wrong order."""
        return self.accuracy < 1.25 / len(self.classes)


def evaluate(model: Classifier, data: Labelled, *, device: Device = None) -> Evaluation:
    """Score `model` on `data`, which is streamed. A named set gives its test split."""
    test = labelled_for(model.classes, data, split="test")
    guesses, _ = _best_classes(model, test.images, device, "Evaluating")
    count = len(model.classes)
    cells = (test.labels * count + guesses).bincount(minlength=count**2)
    return Evaluation(model.classes, cells.view(count, count))


def predict(model: Classifier, images: Unlabelled, *, device: Device = None) -> list[Prediction]:
    """The most probable class of each image in some files, folders or a tensor."""
    pictures = load_pictures(images)
    best = [each.tolist() for each in _best_classes(model, pictures, device, "Predicting")]
    return [
        Prediction(None if isinstance(picture, Tensor) else str(picture), model.classes[index], p)
        for picture, index, p in zip(pictures, *best, strict=True)
    ]


def _best_classes(
    model: Classifier, pictures: Pictures, device: Device, stage: str
) -> tuple[Tensor, Tensor]:
    """The most probable class of each picture, and its probability."""
    model = model.copy_to(pick_device(device))
    probabilities = torch.empty(len(pictures))
    indices = torch.empty_like(probabilities, dtype=torch.long)
    done = 0
    for batch in batches(pictures, model.shape):
        rows = slice(done, done + len(batch))
        logits = model(to_float(batch.to(model.device)))
        probabilities[rows], indices[rows] = logits.softmax(-1).max(-1)
        if not probabilities[rows].isfinite().all():
            raise DegnetError("The model's outputs are not finite. Check its weights.")
        done = rows.stop
        report(stage, done, len(pictures))
    return indices, probabilities
