"""Taking in weights as training scripts save them, without running anything that they hold."""

import argparse
import pathlib
import pickle
import re
import struct
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from degnet.errors import DegnetError, listed
from degnet.files import StrPath, damaged, existing
from degnet.zoo.architectures import find_architecture
from degnet.zoo.card import Card, ClassNames
from degnet.zoo.classifier import Classifier, blank_network
from degnet.zoo.model_file import starts_as_safetensors

WRAPPERS = {"module", "_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"}
AVERAGED = re.compile(r"(?<![a-z])(ema|swa|averaged?)(?![a-z])", re.IGNORECASE)
UNREADABLE = (
    *(pickle.UnpicklingError, struct.error, SafetensorError),
    *(RuntimeError, OSError, EOFError, LookupError, ValueError),
)

Weights = dict[str, Tensor]


class Imported(NamedTuple):
    model: Classifier
    found_under: str
    """Where in the file the weights were; empty for its top level."""
    averaged: bool


def import_checkpoint(
    path: StrPath,
    arch: str,
    classes: ClassNames,
    *,
    size: int | None = None,
    channels: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    under: str | None = None,
) -> Imported:
    """Load a checkpoint strictly into `arch`: the weights `under` a key, or any averaged ones."""
    card = Card.of(find_architecture(arch), classes, size, channels, mean, std)
    stored = _flatten(_read(existing(path)))
    network = blank_network(card)
    wanted = {_unwrapped(key): value for key, value in network.state_dict().items()}
    candidates = dict(_candidates(stored, wanted))
    faults = {prefix: _faults(weights, wanted) for prefix, weights in candidates.items()}
    fitting = [prefix for prefix in candidates if not faults[prefix]]
    if not fitting:
        nearest = min(faults.values(), key=len, default=["none of its layers is in the file"])
        more = f" and {len(nearest) - 3} more" if len(nearest) > 3 else ""
        raise DegnetError(
            f"{path} does not fit {card.arch} with {len(classes)} classes: "
            f"{'; '.join(nearest[:3])}{more}. Check --classes, --size, --channels and --arch, "
            "which may need to start with torchvision/."
        )
    ranks = {prefix: _signs_of_averaging(prefix, stored) for prefix in fitting}
    preferred = [prefix for prefix in fitting if ranks[prefix] == max(ranks.values())]
    prefix, *others = preferred if under is None else [_named(under, fitting, path)]
    weights = wanted | candidates[prefix]
    if any(not _same(candidates[other], candidates[prefix]) for other in others):
        raise DegnetError(
            f"{path} holds several models, under {_keys([prefix, *others])}. Choose with --under."
        )
    if not all(weights[key].isfinite().all() for key in wanted):
        raise DegnetError(f"{path} holds weights that are not finite. Use an earlier checkpoint.")
    network.load_state_dict({key: weights[_unwrapped(key)] for key in network.state_dict()})
    model = Classifier(network, card).check_runs()
    return Imported(model, prefix.rstrip("."), prefix in preferred and ranks[prefix] > 0)


def _named(key: str, prefixes: list[str], path: StrPath) -> str:
    for prefix in prefixes:
        if prefix.rstrip(".") == _unwrapped(key):
            return prefix
    raise DegnetError(f"{path} has no such model under '{key}', only {_keys(prefixes)}.")


def _signs_of_averaging(prefix: str, stored: Weights) -> int:
    """Counted, since a wrapper named `ema` may hold both `online_model` and `ema_model`."""
    if not stored.get(f"{prefix}n_averaged", 1):
        return -1  # torch's AveragedModel still holds the untrained weights
    return len(AVERAGED.findall(re.sub("(?<=[a-z])(?=[A-Z])", "_", prefix)))


def _keys(prefixes: list[str]) -> str:
    return listed(prefix.rstrip(".") for prefix in prefixes)


def _inert_types() -> list[Any]:
    """What training scripts keep beside their weights. Building these runs none of their code."""
    numbers: Any = np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]
    dtypes = {type(np.dtype(code)) for code in "?bhilqBHILQefdU"}
    return [
        *(
            argparse.Namespace,
            SimpleNamespace,
            OrderedDict,
            defaultdict,
            dict,
            list,
            int,
            float,
            range,
            slice,
            torch.torch_version.TorchVersion,
        ),
        *(np.dtype, np.ndarray, *dtypes, *numbers),
        *((each, f"numpy.core.multiarray.{each.__name__}") for each in numbers),
        *(
            (pathlib.PurePath, f"{module}.{name}")
            for module in ("pathlib", "pathlib._local")
            for name in ("PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath")
        ),
    ]


def _read(path: Path) -> object:
    if path.is_dir():
        raise DegnetError(f"{path} is a folder. Give the checkpoint file.")
    try:
        if starts_as_safetensors(path):
            return safetensors.torch.load_file(path)
        with (
            torch.serialization.safe_globals(_inert_types()),
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,
        ):
            return torch.load(file, map_location="cpu", weights_only=True)
    except UNREADABLE as error:
        remedy = "Ask for the weights alone, saved by torch.save(model.state_dict(), path)."
        if code := re.search(r"GLOBAL (\S+)|(TorchScript)", str(error)):
            raise DegnetError(
                f"{path} holds a {code[1] or code[2]} object, and loading that could run code. "
                f"{remedy}"
            ) from error
        if isinstance(error, pickle.UnpicklingError):
            raise DegnetError(
                f"{path} is no checkpoint, or is pickled in a way that is unsafe to load. {remedy}"
            ) from error
        raise damaged(path, "it cannot be read as a checkpoint") from error


def _unwrapped(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in WRAPPERS)


def _flatten(stored: object, prefix: str = "") -> Weights:
    """Every tensor under its dotted path, so that nesting and name prefixes are one case."""
    if isinstance(stored, Tensor):
        return {_unwrapped(prefix.rstrip(".")): stored}
    if isinstance(stored, list | tuple):
        stored = dict(enumerate(stored))
    found: Weights = {}
    for key, value in stored.items() if isinstance(stored, Mapping) else ():
        found |= _flatten(value, f"{prefix}{key}.")
    return found


def _candidates(stored: Weights, wanted: Weights) -> Iterator[tuple[str, Weights]]:
    """Each prefix under which the network's first weight appears, with all that lies under it."""
    first, layers = next(iter(wanted)), {key.split(".")[0] for key in wanted}
    prefixes = [key.removesuffix(first) for key in stored if f".{key}".endswith(f".{first}")]
    copies = [each for each in prefixes if all(each + key in stored for key in _needed(wanted))]
    for prefix in prefixes:
        others = tuple(each for each in copies if len(each) > len(prefix))
        own = [key for key in stored if key.startswith(prefix) and not key.startswith(others)]
        under = {key.removeprefix(prefix): stored[key] for key in own}
        # Counters and optimiser state may sit beside the model; a stray layer may not.
        stray = (".weight", ".bias", "_token")
        kept = [key for key in under if key.split(".")[0] in layers or key.endswith(stray)]
        yield prefix, {key: under[key] for key in kept}


def _needed(wanted: Weights) -> list[str]:
    """Old files lack batch norm's counters, and many lack the heads that only training uses."""
    return [key for key in wanted if not re.match(r"aux\d|AuxLogits|.*num_batches_tracked", key)]


def _faults(weights: Weights, wanted: Weights) -> list[str]:
    needed = _needed(wanted)
    return [
        *(
            f"{key} is {tuple(weights[key].shape)}, not {tuple(wanted[key].shape)}"
            for key in needed
            if key in weights and weights[key].shape != wanted[key].shape
        ),
        *(f"{key} is missing" for key in needed if key not in weights),
        *(f"{key} is not expected" for key in weights if key not in wanted),
    ]


def _same(one: Weights, other: Weights) -> bool:
    return all(one[key].float().equal(other[key].float()) for key in one.keys() & other.keys())
