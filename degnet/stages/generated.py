"""A generated set as the user gets it: images, a sample sheet and figures of diversity."""

from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor

from degnet.data.arrays import GENERATED_KEY, npz_bytes
from degnet.data.images import LabelledImages
from degnet.data.load import GENERATED_FILE, check_no_class_folders
from degnet.data.sampler import Sampler
from degnet.files import StrPath, json_bytes, seal, write_files
from degnet.methods.losses import diversity_loss
from degnet.pictures import contact_sheet, png_bytes
from degnet.runtime import Device, pick_device
from degnet.zoo.classifier import Classifier

SHEET_FILE, DIVERSITY_FILE = "sheet.png", "diversity.json"
GENERATED_FILES = (GENERATED_FILE, SHEET_FILE, DIVERSITY_FILE)

MEASURED_PER_CLASS = 32
"""HSIC's bias depends on the count, so sets are compared at one: by default the paper's."""


@dataclass(frozen=True)
class Diversity:
    """Means over classes, on the source model's semantic features."""

    root_hsic: float
    effective_rank: float
    spread: float
    agreement: float
    """The share of images that the source model gives their intended class."""


def effective_rank(features: Tensor) -> Tensor:
    """(tr G)² / ‖G‖² for the centred Gram matrix G of (..., N, D): how many directions are used."""
    centred = features - features.mean(-2, keepdim=True)
    gram = centred @ centred.mT
    return centred.square().sum((-2, -1)).square() / gram.square().sum((-2, -1)).clamp(min=1e-30)


def spread(features: Tensor) -> Tensor:
    """The root mean square distance to the centroid."""
    return features.var(-2, correction=0).sum(-1).sqrt()


def measure_diversity(
    model: Classifier,
    images: LabelledImages,
    device: Device = None,
    per_class: int = MEASURED_PER_CLASS,
) -> Diversity:
    model = model.copy_to(pick_device(device))
    images = images.matched(model.classes)
    images.require()
    sampler = Sampler(images.pixels(model.shape), images.labels, model.device)
    features, _, logits = model.read_all(sampler.images)
    by_class = features[sampler.table[:, : min(per_class, *images.counts())]]
    return Diversity(
        root_hsic=float(diversity_loss(by_class)),
        effective_rank=float(effective_rank(by_class).mean()),
        spread=float(spread(by_class).mean()),
        agreement=float(logits.argmax(1).eq(sampler.labels).to(torch.float64).mean()),
    )


def save_generated(
    model: Classifier,
    generated: LabelledImages,
    folder: StrPath,
    *,
    origin: str = "",
    device: Device = None,
) -> Diversity:
    """Write the images, a sheet with a row for each class, and the figures of diversity."""
    check_no_class_folders(Path(folder), generated.classes)
    diversity = measure_diversity(model, generated, device)
    header = {GENERATED_KEY: seal("generated set", {"origin": origin})}
    write_files(
        {
            Path(folder, SHEET_FILE): png_bytes(contact_sheet(generated, model.shape, columns=16)),
            Path(folder, DIVERSITY_FILE): json_bytes(asdict(diversity)),
            # Last, since it marks the stage as finished.
            Path(folder, GENERATED_FILE): npz_bytes(generated, **header),
        }
    )
    return diversity
