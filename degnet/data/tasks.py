"""A task: what a source model learns from, where shots are drawn, and what it is scored on."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from degnet.data.images import LabelledImages
from degnet.data.load import labelled_for, load_images
from degnet.data.named import common_names, parse_name, within
from degnet.data.pixels import Shape, batches
from degnet.errors import DegnetError
from degnet.files import StrPath


@dataclass(frozen=True)
class Task:
    source: LabelledImages
    target: LabelledImages
    test: LabelledImages | None = None


def split(
    target: LabelledImages, test: LabelledImages | None, shots: int, seed: int, shape: Shape
) -> tuple[LabelledImages, LabelledImages]:
    """The shots, and the images to score on: without a test set of its own, all that are left."""
    drawn = target.draw(shots, seed)
    return drawn, without_shots(target if test is None else test, drawn, shape)


def without_shots(test: LabelledImages, shots: LabelledImages, shape: Shape) -> LabelledImages:
    """Pixels at the model's size decide, since shots are often copied out of a larger set."""
    trained_on = {image.tobytes() for image in shots.pixels(shape).numpy()}
    test = test.cached(shape)
    images = (image for batch in batches(test.images, shape) for image in batch.numpy())
    unseen = torch.tensor([image.tobytes() not in trained_on for image in images])
    if not unseen.any():
        raise DegnetError(
            f"{test.name} has no images left to test on, since all are shots. "
            "Draw fewer, or give other images as --test."
        )
    return test if unseen.all() else test.take(unseen)


def load_task(
    source: StrPath, target: StrPath, test: StrPath | None = None, held_out: bool = False
) -> Task:
    """Two named sets keep the classes that they share. `held_out` leaves the test set unseen."""
    known, new = load_images(source), load_images(target)
    if parse_name(source) and parse_name(target):
        ours, theirs = common_names(known.classes), common_names(new.classes)
        if not set(ours) <= set(theirs):
            known = within([name for name in ours if name in theirs], known)
    new = within(known.classes, new) if parse_name(target) else new.matched(known.classes)
    return Task(known, new, None if held_out else own_test(known.classes, target, test))


def own_test(classes: Sequence[str], target: object, test: StrPath | None) -> LabelledImages | None:
    """The given test set, or else the one that a named target brings."""
    if not test and (named := parse_name(target)):
        test = named[0]
    return labelled_for(classes, test, "test") if test else None
