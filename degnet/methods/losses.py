"""The equations of the DEG-Net paper, one function each, under the paper's numbers."""

import torch
import torch.nn.functional as F
from torch import Tensor

from degnet.runtime import is_eager, uses_layer_kernels
from degnet_kernels import hsic, mean_l1, pairwise_l1, plain


def classification_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Eq. 6: the source model should be sure of each generated image's class."""
    if uses_layer_kernels(logits.device):
        from degnet_kernels import layers

        if logits.numel() <= layers.MOST_LOGITS:
            return layers.squared_doubt(logits, labels)
    return (logits.softmax(-1).gather(1, labels[:, None]) - 1).square().mean()


def largest_distance(points: Tensor) -> Tensor:
    """M of Eq. 7, over (N, D) points."""
    return pairwise_l1(points, points, weighted=True).max().clamp(min=1e-12)


def similarity_loss(
    generated: Tensor, shots: Tensor, counts: Tensor, largest: Tensor | float
) -> Tensor:
    """Eq. 7: each class of `generated` (K, B, D) should lie near its `counts` shots (K, n, D)."""
    mean_distances = plain.mean_l1 if is_eager() else mean_l1
    return mean_distances(generated, shots, weighted=True, lengths=counts).mean() / largest


def diversity_loss(features: Tensor) -> Tensor:
    """Eq. 10: the features (K, B, D) within each class should be weakly dependent."""
    dependence = plain.hsic(features) if is_eager() else hsic(features)
    # The root has no derivative at zero.
    return F.threshold(dependence, 1e-12, 1e-12).sqrt().mean()


def discriminator_loss(group_logits: Tensor) -> Tensor:
    """Eq. 12: name the group of each pair, from logits (4 groups, pairs, 4)."""
    return -group_logits.log_softmax(-1).diagonal(dim1=0, dim2=2).mean()


def confusion_loss(group_logits: Tensor) -> Tensor:
    """The group terms of Eq. 13: pairs that hold a shot should pass for generated pairs."""
    # The entries (1, 0) and (3, 2) of the table of true and named groups.
    return -2 * group_logits.log_softmax(-1).diagonal(-1, dim1=0, dim2=2)[:, ::2].mean()


def confusion_weight(progress: Tensor) -> Tensor:
    """γ of Eq. 13, as adaptation goes from 0 to 1: the paper's 2 / (1 + exp(−10p)) − 1."""
    return torch.tanh(5 * progress)


def information_loss(logits: Tensor) -> Tensor:
    """SHOT's objective: be sure of each image, and use every class."""
    probabilities = logits.softmax(-1)
    overall = probabilities.mean(0)
    return F.cross_entropy(logits, probabilities) + (overall * (overall + 1e-6).log()).sum()
