"""Handing a model over to run without degnet."""

import io
import json
import logging
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from degnet.data.pixels import resample, to_float
from degnet.errors import DegnetError
from degnet.files import StrPath, write_files
from degnet.zoo.classifier import Classifier
from degnet.zoo.model_file import plain_weights


class Deployed(nn.Module):
    """From uint8 RGB images (N, H, W, 3) of any size to class probabilities."""

    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model.handed_back()
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(
            to_float(resample(images.permute(0, 3, 1, 2), self.model.shape))
        )
        return logits.softmax(-1)


def _program(model: Classifier) -> torch.export.ExportedProgram:
    example = torch.zeros(2, model.shape.size + 5, model.shape.size + 9, 3, dtype=torch.uint8)
    free: Any = dict.fromkeys(range(3), torch.export.Dim.DYNAMIC)
    return torch.export.export(Deployed(model), (example,), dynamic_shapes=(free,))


def _onnx(model: Classifier) -> bytes:
    if not find_spec("onnxscript"):
        raise DegnetError(
            "ONNX export needs the onnx extra. In degnet's folder: pip install '.[onnx]'"
        )
    # The exporter logs about operators that we never use.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        exported = torch.onnx.export(
            _program(model), input_names=["images"], output_names=["probabilities"], verbose=False
        )
    assert exported is not None
    exported.model.metadata_props["classes"] = json.dumps(model.classes)
    return bytes(exported.model_proto.SerializeToString())


def _torch_export(model: Classifier) -> bytes:
    buffer = io.BytesIO()
    torch.export.save(_program(model), buffer, extra_files={"classes": json.dumps(model.classes)})
    return buffer.getvalue()


def _state_dict(model: Classifier) -> bytes:
    buffer = io.BytesIO()
    torch.save(plain_weights(model.network.state_dict()), buffer)
    return buffer.getvalue()


def _safetensors(model: Classifier) -> bytes:
    return safetensors.torch.save(plain_weights(model.network.state_dict()), {"format": "pt"})


FORMATS: dict[str, Callable[[Classifier], bytes]] = {
    ".onnx": _onnx,
    ".pt2": _torch_export,
    ".pt": _state_dict,
    ".pth": _state_dict,
    ".safetensors": _safetensors,
}


def export(model: Classifier, path: StrPath) -> None:
    """Write ONNX, a `torch.export` program or a plain state dict, as the suffix says."""
    encode = FORMATS.get(Path(path).suffix.lower())
    if not encode:
        raise DegnetError(f"Cannot tell the format of {path}. End it in {', '.join(FORMATS)}.")
    write_files({Path(path): encode(model)})
