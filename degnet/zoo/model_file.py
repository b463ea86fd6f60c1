"""The model file: safetensors, with the card and a checksum in its metadata."""

import zlib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from degnet.errors import DegnetError
from degnet.files import damaged, seal, unseal
from degnet.zoo.card import Card

METADATA_KEY = "degnet"


def plain_weights(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Contiguous CPU tensors that share no memory, as safetensors requires."""
    return {
        key: value.detach().cpu().clone(memory_format=torch.contiguous_format)
        for key, value in state.items()
    }


def encode(state: Mapping[str, Tensor], card: Card, origin: str) -> bytes:
    weights = plain_weights(state)
    content = {"card": asdict(card), "weights_crc32": _checksum(weights), "origin": origin}
    return safetensors.torch.save(weights, {METADATA_KEY: seal("model", content)})


def decode(path: Path) -> tuple[dict[str, Tensor], Card]:
    content = read_header(path)
    weights = safetensors.torch.load_file(path)
    if _checksum(weights) != content["weights_crc32"]:
        raise damaged(path, "its weights do not match their checksum")
    card: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in content["card"].items()
    }
    return weights, Card(**card)


def read_header(path: Path) -> dict[str, Any]:
    foreign = DegnetError(
        f"{path} is not a degnet model. If it is a checkpoint, convert it with `degnet import`."
    )
    if path.is_dir():
        raise DegnetError(f"{path} is a folder. Give a model file, such as source.safetensors.")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
    except SafetensorError as error:
        raise (damaged(path, error) if starts_as_safetensors(path) else foreign) from error
    if METADATA_KEY not in metadata:
        raise foreign
    return unseal("model", metadata[METADATA_KEY], path)


def starts_as_safetensors(path: Path) -> bool:
    """Eight bytes of length and then JSON, or too few bytes to tell."""
    with path.open("rb") as file:
        return file.read(9)[8:] in (b"{", b"")


def _checksum(weights: Mapping[str, Tensor]) -> int:
    checksum = 0
    for key in sorted(weights):
        checksum = zlib.crc32(weights[key].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum
