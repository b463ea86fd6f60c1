"""A network together with its class names and the input that it takes."""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import torch
from torch import Tensor, nn

from degnet.data.images import in_output_order
from degnet.data.pixels import PIXELS_PER_BATCH, Shape, to_float, to_uint8
from degnet.errors import DegnetError, listed
from degnet.files import StrPath, existing, write_files
from degnet.runtime import is_eager, mixed_precision, small_layers
from degnet.zoo import model_file
from degnet.zoo.architectures import find_architecture
from degnet.zoo.card import CUSTOM, Card, ClassNames, as_floats
from degnet.zoo.convolution import shortcuts
from degnet_kernels.shortcuts import Shortcuts

BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d
Module = TypeVar("Module", bound=nn.Module)


class Readout(NamedTuple):
    features: Tensor
    """Semantic features, for the generator's losses."""
    embedding: Tensor
    """The encoder's output g(x), for the group discriminator."""
    logits: Tensor


class Classifier(nn.Module):
    """Takes images (N, C, H, W) in [0, 1] at its own size, and gives logits."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, card: Card) -> None:
        super().__init__()
        self.network, self.card = network, card
        self.register_buffer("mean", torch.tensor(card.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(card.std).view(-1, 1, 1), persistent=False)
        layers = dict(network.named_modules())
        for name in (card.features, card.head):
            if name is not None and name not in layers:
                known = listed(filter(None, layers), most=30)
                raise DegnetError(f"The network has no layer '{name}'. Its layers are {known}.")
        self.head_name = card.head or _find_head(layers, len(card.classes))
        self.eval()

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.classes

    @property
    def shape(self) -> Shape:
        return self.card.shape

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def head(self) -> nn.Module:
        return self.network.get_submodule(self.head_name)

    @property
    def batch_norms(self) -> list[BatchNorm]:
        norms = [layer for layer in self.modules() if isinstance(layer, BatchNorm)]
        return [layer for layer in norms if layer.track_running_stats]

    def forward(self, images: Tensor) -> Tensor:
        images = (images - self.mean) / self.std
        output = self.network(images.contiguous() if self.card.arch == CUSTOM else images)
        # Inception and its kin add auxiliary logits while they train.
        logits = output[0] if isinstance(output, tuple) else output
        if not isinstance(logits, Tensor):
            kind = type(logits).__name__
            raise DegnetError(f"The network gives a {kind}. Make it return its logits.")
        return logits

    def read(self, images: Tensor) -> Readout:
        """The pass that training uses: three depths at once, in mixed precision."""
        seen: dict[str, Tensor] = {}
        device = images.device
        with ExitStack() as hooks, mixed_precision(device), shortcuts(device):
            hooks.enter_context(
                self.head.register_forward_pre_hook(lambda _, x: seen.update(embedding=x[0]))
            )
            if self.card.features:
                layer = self.network.get_submodule(self.card.features)
                # A copy, since the next layer may work in place.
                hook = layer.register_forward_hook(
                    lambda _, x, y: seen.update(features=y.to(torch.float32, copy=True))
                )
                hooks.enter_context(hook)
            with small_layers(self.network, device):
                logits = self(images)
        embedding = _as_vectors(seen["embedding"])
        features = _as_vectors(seen["features"]) if self.card.features else embedding
        return Readout(features, embedding, logits.float())

    @torch.no_grad()
    def read_all(self, images: Tensor) -> Readout:
        """`read` for any number of uint8 images, in bounded memory."""
        batches = images.split(max(1, PIXELS_PER_BATCH // self.shape.size**2))
        parts = [self.read(to_float(batch.to(self.device))) for batch in batches]
        return Readout(*map(torch.cat, zip(*parts, strict=True)))

    def belief(self, images: Tensor, labels: Tensor) -> Tensor:
        """The probability that it gives each image's own class."""
        probabilities = self.read_all(to_uint8(images)).logits.softmax(-1)
        return probabilities.gather(1, labels[:, None])[:, 0]

    def copy_to(self, device: torch.device, trainable: bool = False) -> Self:
        """An independent copy, in training mode if trainable and otherwise frozen."""
        twin = _copied(self).to(device).train(trainable).requires_grad_(trainable)
        twin.zero_grad()
        # A user's own module may call .view, which channels-last tensors refuse.
        usual = is_eager() or self.card.arch == CUSTOM
        layout = torch.contiguous_format if usual else torch.channels_last
        for weight in twin.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.to(memory_format=layout)
        return twin

    def handed_back(self) -> Self:
        """A copy as users expect a module: on the CPU, contiguous, in evaluation mode."""
        twin = _copied(self).cpu().eval().requires_grad_(True)
        twin.zero_grad()
        for weight in twin.parameters():
            weight.data = weight.data.clone(memory_format=torch.contiguous_format)
        return twin

    def save(self, path: StrPath, origin: str = "") -> None:
        """Write one safetensors file. `origin` identifies the work that it came from."""
        write_files({Path(path): model_file.encode(self.network.state_dict(), self.card, origin)})

    def check_runs(self) -> Self:
        """Find out now, not in the middle of training, that the card does not fit the network."""
        size, channels = self.shape
        try:
            with torch.no_grad():
                logits = self.read(torch.zeros(2, channels, size, size, device=self.device)).logits
        except KeyError as error:
            raise DegnetError("The layers named as features and head must both run.") from error
        except (RuntimeError, AssertionError) as error:
            raise DegnetError(
                f"{self.card.arch} cannot take {size} px with {channels} channels ({error}). "
                "Check --size and --channels."
            ) from error
        if logits.shape != (2, len(self.classes)):
            raise DegnetError(
                f"The network gives {logits.shape[-1]} outputs for {len(self.classes)} class names."
            )
        return self


def _find_head(layers: dict[str, nn.Module], classes: int) -> str:
    for name, layer in reversed(layers.items()):
        if isinstance(layer, nn.Linear | nn.Conv2d) and len(layer.weight) == classes:
            return name
    raise DegnetError(f"No layer of the network has {classes} outputs, one for each class name.")


def _as_vectors(activations: Tensor) -> Tensor:
    """Feature maps are averaged over places, and sequences over tokens."""
    axes = {4: (2, 3), 3: (1,)}.get(activations.ndim)
    return activations.float().mean(axes) if axes else activations.float()


def blank_network(card: Card) -> nn.Module:
    """A network to load weights into. Building it leaves the caller's random state alone."""
    with torch.random.fork_rng([]):
        return find_architecture(card.arch).build(len(card.classes), card.shape)


def load(path: StrPath, network: nn.Module | None = None) -> Classifier:
    """Open a model file. A model made with `wrap` needs a `network` of its class to fill."""
    weights, card = model_file.decode(existing(path))
    if network is None and card.arch == CUSTOM:
        raise DegnetError(
            f"{path} holds a custom module. Open it in Python: degnet.load(path, network=...)."
        )
    network = blank_network(card) if network is None else _copied(network).cpu()
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise DegnetError(f"The weights in {path} do not fit the network: {error}") from error
    return Classifier(network, card)


def wrap(
    network: nn.Module,
    classes: ClassNames,
    *,
    size: int,
    channels: int = 3,
    mean: Sequence[float] = (0.0,),
    std: Sequence[float] = (1.0,),
    features: str | None = None,
    head: str | None = None,
) -> Classifier:
    """A classifier from a copy of any module that maps normalised images to logits."""
    names = tuple(map(str, in_output_order(classes)))
    card = Card(CUSTOM, names, size, channels, as_floats(mean), as_floats(std), features, head)
    model = Classifier(_copied(network).cpu().float(), card).check_runs()
    _check_gives_logits(model)
    return model


@torch.no_grad()
def _check_gives_logits(model: Classifier) -> None:
    size, channels = model.shape
    squashed: list[Tensor] = []

    def watch(input: Tensor, **_: object) -> None:
        squashed.append(input.sigmoid().flatten())

    with Shortcuts({torch.sigmoid: watch, Tensor.sigmoid: watch}):
        outputs = model(torch.linspace(0, 1, 2 * channels * size**2).view(2, channels, size, size))
    ends_in_softmax = (outputs >= 0).all() and (outputs.sum(1) - 1).abs().max() < 1e-5
    if ends_in_softmax or any(map(outputs.flatten().equal, squashed)):
        ending = "softmax" if ends_in_softmax else "sigmoid"
        raise DegnetError(f"The network gives probabilities, not logits. Remove its last {ending}.")


def _copied(module: Module) -> Module:
    """torch refuses to copy a tensor with a history, such as an activation that a module keeps."""

    def without_history(tensor: Tensor, _: object) -> Tensor | None:
        return None if tensor.is_leaf else tensor.detach().to("cpu", copy=True)

    with Shortcuts({Tensor.__deepcopy__: without_history}):
        return copy.deepcopy(module)
