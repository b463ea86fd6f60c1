"""Adapt an image classifier to a new domain from a few labelled images and no source data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from degnet.data.images import LabelledImages as LabelledImages
    from degnet.data.load import load_images as load_images
    from degnet.data.tasks import load_task as load_task
    from degnet.errors import DegnetError as DegnetError
    from degnet.loop import Descent as Descent
    from degnet.loop import train as train
    from degnet.methods.method import Method as Method
    from degnet.methods.method import Problem as Problem
    from degnet.methods.registry import register_method as register_method
    from degnet.progress import reporting as reporting
    from degnet.stages.adapt import adapt as adapt
    from degnet.stages.adapt import generate as generate
    from degnet.stages.cross_validate import cross_validate as cross_validate
    from degnet.stages.evaluate import evaluate as evaluate
    from degnet.stages.evaluate import predict as predict
    from degnet.stages.generated import save_generated as save_generated
    from degnet.stages.pretrain import pretrain as pretrain
    from degnet.stages.run import run as run
    from degnet.zoo.checkpoints import import_checkpoint as import_checkpoint
    from degnet.zoo.classifier import Classifier as Classifier
    from degnet.zoo.classifier import load as load
    from degnet.zoo.classifier import wrap as wrap
    from degnet.zoo.export import export as export
    from degnet_kernels import hsic as hsic
    from degnet_kernels import mean_l1 as mean_l1
    from degnet_kernels import pairwise_l1 as pairwise_l1

# Names are imported on first use, so that `degnet --help` never waits for torch.
_EXPORTS = {
    "degnet.data.images": ["LabelledImages"],
    "degnet.data.load": ["load_images"],
    "degnet.data.tasks": ["load_task"],
    "degnet.errors": ["DegnetError"],
    "degnet.loop": ["Descent", "train"],
    "degnet.methods.method": ["Method", "Problem"],
    "degnet.methods.registry": ["register_method"],
    "degnet.progress": ["reporting"],
    "degnet.stages.adapt": ["adapt", "generate"],
    "degnet.stages.cross_validate": ["cross_validate"],
    "degnet.stages.evaluate": ["evaluate", "predict"],
    "degnet.stages.generated": ["save_generated"],
    "degnet.stages.pretrain": ["pretrain"],
    "degnet.stages.run": ["run"],
    "degnet.zoo.checkpoints": ["import_checkpoint"],
    "degnet.zoo.classifier": ["Classifier", "load", "wrap"],
    "degnet.zoo.export": ["export"],
    "degnet_kernels": ["hsic", "mean_l1", "pairwise_l1"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'degnet' has no attribute '{name}'")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
