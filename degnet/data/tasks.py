"""A task: what a source model learns from, where shots are drawn, and what it is scored on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from degnet.data.images import LabelledImages
from degnet.data.load import Labelled, labelled_for, load_images
from degnet.data.named import parse_name
from degnet.errors import DegnetError
from degnet.files import StrPath

SYNONYMS = {"automobile": "car"}


@dataclass(frozen=True)
class Task:
    source: LabelledImages
    target: LabelledImages
    test: LabelledImages | None = None
    """Without one, models are scored on the target images that were not drawn."""

    def split(self, shots: int, seed: int) -> tuple[LabelledImages, LabelledImages]:
        """The shots, and the images to score on."""
        drawn = self.target.drawn(shots, seed)
        if self.test is None and drawn.all():
            raise DegnetError(
                f"{self.target.name} has no images left to test on after {shots} shots a class. "
                "Draw fewer, or give --test."
            )
        return self.target.take(drawn), self.test or self.target.take(~drawn)


def test_split(target: object, test: StrPath | None) -> StrPath | None:
    """A named target brings its own test split."""
    named = parse_name(target)
    return test or (f"{named[0]}:test" if named and named[1] != "test" else None)


def load_task(
    source: StrPath, target: StrPath, test: StrPath | None = None, held_out: bool = False
) -> Task:
    """Two named sets keep the classes that they share. `held_out` leaves the test set unseen."""
    known = load_images(source)
    if parse_name(source) and parse_name(target):
        ours, theirs = (_renamed(each).classes for each in (known, load_images(target)))
        if not set(ours) <= set(theirs):
            known = _within([name for name in ours if name in theirs], known)
    test = None if held_out else test_split(target, test)
    scored = load_for(known.classes, test, "test") if test else None
    return Task(known, load_for(known.classes, target), scored)


def split_target(
    classes: Sequence[str], target: Labelled, test: StrPath | None, shots: int, seed: int
) -> tuple[LabelledImages, LabelledImages]:
    """The shots and the test images for a model that is already trained."""
    images, test = load_for(classes, target), test_split(target, test)
    return Task(images, images, load_for(classes, test, "test") if test else None).split(
        shots, seed
    )


def load_for(classes: Sequence[str], data: Labelled, split: str = "train") -> LabelledImages:
    """A named set is cut down to `classes`; in a user's own, an unknown class is an error."""
    if parse_name(data):
        return _within(classes, load_images(str(data), split))
    return labelled_for(classes, data, split)


def _renamed(data: LabelledImages) -> LabelledImages:
    return replace(data, classes=tuple(SYNONYMS.get(name, name) for name in data.classes))


def _within(classes: Sequence[str], data: LabelledImages) -> LabelledImages:
    spelling = {SYNONYMS.get(name, name): name for name in classes}
    names = tuple(spelling.get(name, name) for name in _renamed(data).classes)
    kept = torch.tensor([name in classes for name in names])
    if kept.sum() < 2:
        raise DegnetError(f"{data.name} shares no two classes with the other side of the task.")
    return replace(data, classes=names).take(kept[data.labels]).matched(classes)
