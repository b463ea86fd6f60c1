"""Generating and adapting: from a user's model and shots to a method, and back."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from degnet.data.images import LabelledImages
from degnet.data.load import Labelled, Unlabelled, labelled_for, load_pictures
from degnet.data.pixels import Shape, stack
from degnet.data.sampler import Sampler
from degnet.errors import DegnetError
from degnet.limits import check_limit
from degnet.methods import DEFAULT_METHOD
from degnet.methods.method import Method, Problem
from degnet.methods.registry import find_method
from degnet.runtime import Device, pick_device, seeded
from degnet.settings import Overrides, override
from degnet.zoo.classifier import Classifier


@torch.inference_mode(False)
def generate(
    model: Classifier,
    shots: Labelled,
    method: str = DEFAULT_METHOD,
    *,
    settings: Overrides | None = None,
    seed: int = 0,
    device: Device = None,
) -> LabelledImages:
    """Train the method's generator against `model`, and return the images that it draws."""
    recipe = find_method(method)
    return _generate(recipe, method, _pose(model, shots, device), settings, seed)


@torch.inference_mode(False)
def adapt(
    model: Classifier,
    shots: Labelled,
    method: str = DEFAULT_METHOD,
    *,
    generated: Labelled | None = None,
    unlabeled: Unlabelled | None = None,
    settings: Overrides | None = None,
    seed: int = 0,
    device: Device = None,
) -> Classifier:
    """A new classifier for the domain of `shots`, on the CPU. `model` is left untouched."""
    recipe = find_method(method)
    resolved = override(recipe.settings, settings)
    problem = _pose(model, shots, device)
    if (pool := checked_unlabeled(method, unlabeled, model.shape)) is not None:
        problem = replace(problem, unlabeled=pool.to(problem.device))
    if generated is None and recipe.generates_first:
        generated = _generate(recipe, method, problem, settings, seed)
    if generated is not None:
        if not recipe.generate:
            raise DegnetError(f"Method '{method}' uses no generated images. Leave out --generated.")
        images = labelled_for(model.classes, generated)
        problem = replace(problem, generated=_on_device(images, model, problem.device))

    with seeded(seed, "adapt", problem.device):
        adapted = recipe.adapt(problem, resolved).handed_back()
    if not all(tensor.isfinite().all() for tensor in adapted.state_dict().values()):
        raise DegnetError("The adapted weights are not finite. Lower the rate with --set.")
    return adapted


def _generate(
    recipe: Method[Any], name: str, problem: Problem, settings: Overrides | None, seed: int
) -> LabelledImages:
    if not recipe.generate:
        raise DegnetError(f"Method '{name}' generates no images. Choose another --method.")
    with seeded(seed, "generate", problem.device):
        return recipe.generate(problem, override(recipe.settings, settings))


def checked_shots(model: Classifier, shots: Labelled) -> LabelledImages:
    """The shots in the model's classes and size, decoded."""
    images = labelled_for(model.classes, shots)
    images.require()
    check_limit("shots", len(images), images.name, "Draw fewer with --shots.")
    return images.decoded(model.shape)


def checked_unlabeled(method: str, unlabeled: Unlabelled | None, shape: Shape) -> Tensor | None:
    if unlabeled is None:
        return None
    if not find_method(method).takes_unlabeled:
        raise DegnetError(f"Method '{method}' uses no unlabelled images. Leave out --unlabeled.")
    pictures = load_pictures(unlabeled)
    check_limit("unlabelled images", len(pictures), "--unlabeled", "Give a part of them.")
    return stack(pictures, shape)


def _pose(model: Classifier, shots: Labelled, device: Device) -> Problem:
    device = pick_device(device)
    return Problem(model.copy_to(device), _on_device(checked_shots(model, shots), model, device))


def _on_device(images: LabelledImages, model: Classifier, device: torch.device) -> Sampler:
    images.require()
    return Sampler(images.pixels(model.shape), images.labels, device)
