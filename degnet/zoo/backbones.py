"""Our own compact networks. Both pool before batch norm, which quarters its work."""

from collections import OrderedDict

from torch import Tensor, nn

from degnet.data.pixels import Shape
from degnet.errors import DegnetError


def _stage(inputs: int, outputs: int, kernel: int, padding: int, pool: bool) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=padding, bias=False),
        nn.MaxPool2d(2) if pool else nn.Identity(),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )


def lenet(classes: int, shape: Shape) -> nn.Module:
    side = ((shape.size - 4) // 2 - 4) // 2
    if side < 1:
        raise DegnetError(f"lenet needs at least 16 px, not {shape.size}. Raise --size.")
    layers = OrderedDict[str, nn.Module](
        first=_stage(shape.channels, 32, kernel=5, padding=0, pool=True),
        second=_stage(32, 64, kernel=5, padding=0, pool=True),
        features=nn.Sequential(nn.Flatten(), nn.Linear(64 * side**2, 256)),
        norm=nn.Sequential(nn.BatchNorm1d(256), nn.ReLU(), nn.Dropout(0.25)),
        embedding=nn.Sequential(nn.Linear(256, 84), nn.ReLU(), nn.Linear(84, 64)),
        head=nn.Linear(64, classes),
    )
    return nn.Sequential(layers)


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(*(_stage(width, width, 3, 1, pool=False) for _ in range(2)))

    def forward(self, maps: Tensor) -> Tensor:
        change: Tensor = self.branch(maps)
        return maps + change


def resnet(classes: int, shape: Shape) -> nn.Module:
    layers = OrderedDict[str, nn.Module](
        first=_stage(shape.channels, 32, kernel=3, padding=1, pool=True),
        second=nn.Sequential(_stage(32, 64, kernel=3, padding=1, pool=True), Residual(64)),
        third=nn.Sequential(_stage(64, 128, kernel=3, padding=1, pool=True), Residual(128)),
        features=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        head=nn.Linear(128, classes),
    )
    return nn.Sequential(layers)
