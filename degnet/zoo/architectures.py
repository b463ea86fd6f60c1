"""Architectures by name: our own, and any classifier of timm or torchvision."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import nn

from degnet.data.pixels import Shape
from degnet.errors import DegnetError
from degnet.zoo import backbones

Builder = Callable[[int, Shape], nn.Module]


@dataclass(frozen=True)
class Architecture:
    """How to build a network, and the input that it takes unless told otherwise."""

    name: str
    build: Builder
    shape: Shape
    mean: tuple[float, ...] = (0.5,)
    std: tuple[float, ...] = (0.5,)
    features: str | None = None
    """The layer that gives semantic features; by default the input of the head."""
    build_pretrained: Builder | None = None
    fixed_size: bool = False


ARCHITECTURES = {
    "lenet": Architecture("lenet", backbones.lenet, Shape(28, 1), features="features"),
    "resnet": Architecture("resnet", backbones.resnet, Shape(32, 3)),
}


def find_architecture(name: str) -> Architecture:
    """A bare name is looked up in our zoo, then in timm, then in torchvision."""
    library, _, model = name.rpartition("/")
    found = ARCHITECTURES.get(name)
    if not found and library in ("", "timm"):
        found = _from_timm(model)
    if not found and library in ("", "torchvision"):
        found = _from_torchvision(model)
    if not found:
        raise DegnetError(
            f"Unknown architecture '{name}'. Use {', '.join(ARCHITECTURES)}, timm/NAME or "
            "torchvision/NAME, such as timm/resnet18.a1_in1k."
        )
    return found


def _from_timm(model: str) -> Architecture | None:
    import timm

    if not timm.is_model(model):
        return None
    try:
        config = timm.get_pretrained_cfg(model) or timm.models.PretrainedCfg()
    except RuntimeError:  # an unknown tag of weights
        return None

    def build(classes: int, shape: Shape, pretrained: bool = False) -> nn.Module:
        sized: dict[str, Any] = {"img_size": shape.size} if config.fixed_input_size else {}
        return timm.create_model(
            model, pretrained, num_classes=classes, in_chans=shape.channels, **sized
        )

    channels, size, _ = config.input_size
    return Architecture(
        f"timm/{model}",
        build,
        Shape(size, channels),
        tuple(config.mean),
        tuple(config.std),
        build_pretrained=partial(build, pretrained=True) if config.has_weights else None,
        fixed_size=config.fixed_input_size,
    )


def _from_torchvision(model: str) -> Architecture | None:
    from torchvision import models

    if model not in models.list_models(models):
        return None
    weights = models.get_model_weights(model).DEFAULT

    def build(classes: int, shape: Shape) -> nn.Module:
        if shape.channels != 3:
            raise DegnetError(f"torchvision/{model} takes 3 channels. Leave out --channels.")
        options: dict[str, Any] = {"image_size": shape.size} if model.startswith("vit_") else {}
        if model in ("googlenet", "inception_v3"):
            options = {"transform_input": True, "init_weights": True}
        try:
            network: nn.Module = models.get_model(model, num_classes=classes, **options)
        except AssertionError as error:
            raise DegnetError(f"{model} cannot take {shape.size} px: {error}") from error
        return network

    def build_pretrained(classes: int, shape: Shape) -> nn.Module:
        network = build(classes, shape)
        state = network.state_dict()
        trained = models.get_model(model, weights=weights, progress=False).state_dict()
        if model.startswith("vit_"):
            patch = state["conv_proj.weight"].shape[-1]
            trained = models.vision_transformer.interpolate_embeddings(shape.size, patch, trained)
        fitting = {key: value for key, value in trained.items() if value.shape == state[key].shape}
        network.load_state_dict(state | fitting)
        return network

    preset = weights.transforms()
    return Architecture(
        f"torchvision/{model}",
        build,
        Shape(preset.crop_size[0], 3),
        tuple(preset.mean),
        tuple(preset.std),
        build_pretrained=build_pretrained,
        fixed_size=model.startswith(("vit_", "maxvit_", "inception_", "alexnet")),
    )
