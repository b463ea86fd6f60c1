"""Each method is a short recipe over shared losses and parts, found by name."""

from typing import Literal

DEFAULT_METHOD = "degnet-plus"

EffortName = Literal["quick", "standard", "thorough"]
