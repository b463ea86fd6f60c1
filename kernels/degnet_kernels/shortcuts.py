"""Letting faster versions stand in for torch's functions, inside any network."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

Table = Mapping[Callable[..., Any], Callable[..., Tensor | None]]
"""For each function, a shortcut with its arguments. One that does not apply returns None."""


class Shortcuts(TorchFunctionMode):
    """Within this context, the functions of `table` try their shortcut first."""

    def __init__(self, table: Table) -> None:
        super().__init__()
        self.table = table

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = self.table[func](*args, **kwargs or {}) if func in self.table else None
        return func(*args, **kwargs or {}) if result is None else result


def biased(maps: Tensor, bias: Tensor | None) -> Tensor:
    """The last step of a convolution."""
    return maps if bias is None else maps + bias.to(maps.dtype)[:, None, None]
