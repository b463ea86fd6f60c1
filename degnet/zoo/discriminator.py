"""The group discriminator of FADA (Motiian et al., 2017)."""

from torch import nn

GROUPS = 4


def group_discriminator(embedding_width: int, bounded: bool) -> nn.Module:
    """From two joined embeddings to logits for the group that the pair belongs to.

    A final softmax bounds those logits, so that a sure discriminator cannot wreck the encoder.
    """
    return nn.Sequential(
        nn.Linear(2 * embedding_width, 64),
        nn.ReLU(),
        nn.Linear(64, 64),
        nn.ReLU(),
        nn.Linear(64, GROUPS),
        nn.Softmax(-1) if bounded else nn.Identity(),
    )
