"""Each method is a short recipe over shared losses and parts, found by name."""

DEFAULT_METHOD = "degnet-plus"
