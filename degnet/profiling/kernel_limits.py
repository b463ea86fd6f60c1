"""The least time that a card's arithmetic allows for a forward and backward pass."""

import torch

from degnet.profiling.kernel_cases import Case

# Per processor and clock, by capability: float32 instructions, float16 tensor multiply-adds.
RATES = {
    (8, 0): (64, 1024),
    (8, 6): (128, 512),
    (8, 9): (128, 512),
    (9, 0): (128, 2048),
    (10, 0): (128, 4096),
}
# Per pair and feature: the forward pass, then the gradient of each input.
PLAIN_INSTRUCTIONS = 2 + 2 * 2
WEIGHTED_INSTRUCTIONS = 4 + 2 * 3
# The Gram matrix and the gradient, each as the three float16 products that match float32.
HSIC_MULTIPLY_ADDS = 2 * 3


def least_ms(case: Case, device: torch.device) -> float | None:
    """At the card's peak clock; None for a device whose rates are not listed."""
    if device.type != "cuda" or torch.version.hip:
        return None
    card = torch.cuda.get_device_properties(device)
    clock_khz: int | None = getattr(card, "clock_rate", None)
    if not clock_khz or (card.major, card.minor) not in RATES:
        return None
    instructions, multiply_adds = RATES[card.major, card.minor]
    if case.operation == "hsic":
        clocks = HSIC_MULTIPLY_ADDS / multiply_adds
    else:
        clocks = (WEIGHTED_INSTRUCTIONS if case.weighted else PLAIN_INSTRUCTIONS) / instructions
    return float(case.elements * clocks / card.multi_processor_count / clock_khz)
