"""Splitting a batch of rows into chunks, and telling valid rows from padding."""

from collections.abc import Iterator

import torch
from torch import Tensor

# A core wants its share of a chunk to stay in its cache; an accelerator wants few launches.
CORE_CHUNK_ELEMENTS = 300_000
ACCELERATOR_CHUNK_ELEMENTS = 2**23


def chunk_elements(x: Tensor) -> int:
    return CORE_CHUNK_ELEMENTS * torch.get_num_threads() if x.is_cpu else ACCELERATOR_CHUNK_ELEMENTS


def chunks(x: Tensor, elements_per_row: int, min_rows: int = 1) -> Iterator[tuple[slice, slice]]:
    """Cover the first two axes of `x` with (entries, rows) slices of bounded size."""
    batch, n = x.shape[:2]
    rows = max(min_rows, chunk_elements(x) // elements_per_row)
    entries = max(1, rows // n)
    for entry in range(0, batch, entries):
        for row in range(0, n, rows):
            yield slice(entry, entry + entries), slice(row, row + rows)


def valid_rows(x: Tensor, lengths: Tensor | None) -> tuple[Tensor | None, Tensor]:
    """The (B, N, 1) mask of valid rows, or None if all are, and their (B, 1, 1) count."""
    batch, n = x.shape[:2]
    if lengths is None:
        return None, x.new_full((batch, 1, 1), n)
    lengths = lengths.clamp(0, n)[:, None, None]
    return torch.arange(n, device=x.device)[:, None] < lengths, lengths.to(x.dtype)


def without_padding(x: Tensor, valid: Tensor | None) -> Tensor:
    """Zero the padding by selection, since multiplying would keep its NaNs."""
    return x if valid is None else torch.where(valid, x, 0)
