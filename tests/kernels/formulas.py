"""The definitions, written as in the paper, with dense float64 matrices and a loop over entries."""

import torch


def pairwise_l1(x, y, weighted=False):
    delta = x.unsqueeze(-2) - y.unsqueeze(-3)
    if not weighted:
        return delta.abs().sum(-1)
    squared_norm = (delta**2).sum(-1)
    norm = torch.where(squared_norm > 0, squared_norm, 1).sqrt()
    return (delta.abs() ** 3).sum(-1) / norm


def mean_l1(x, y, weighted=False, lengths=None):
    if x.ndim > 2:
        return _each_entry(mean_l1, x, y, weighted, lengths)
    distances = pairwise_l1(x, y[:lengths], weighted)
    return distances.sum() / max(distances.numel(), 1)


def hsic(x, y=None, bandwidth=None, lengths=None):
    y = x if y is None else y
    if x.ndim > 2:
        return _each_entry(hsic, x, y, bandwidth, lengths)
    k, l = _gaussian(x[:lengths], bandwidth), _gaussian(y[:lengths], bandwidth)  # noqa: E741
    n = len(k)
    h = torch.eye(n, dtype=k.dtype) - 1 / max(n, 1)
    return torch.trace(k @ h @ l @ h) / max(n - 1, 1) ** 2


def _gaussian(rows, bandwidth):
    squared = ((rows[:, None] - rows[None, :]) ** 2).sum(-1)
    if bandwidth is not None:
        return torch.exp(-squared / (2 * bandwidth**2))
    return torch.exp(-squared / (squared.mean() if squared.any() else 1))


def _each_entry(formula, x, y, option, lengths):
    lengths = [None] * len(x) if lengths is None else lengths
    return torch.stack([formula(a, b, option, n) for a, b, n in zip(x, y, lengths, strict=True)])
