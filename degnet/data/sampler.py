"""Images on the device, drawn from at random without a round trip to the host."""

import torch
from torch import Tensor

from degnet.data.pixels import to_float


class Sampler:
    """uint8 images sorted by class. Every class has at least one."""

    def __init__(self, images: Tensor, labels: Tensor, device: torch.device) -> None:
        order = labels.argsort(stable=True)
        self.images = images[order].to(device)
        self.labels = labels[order].to(device)
        self.counts = self.labels.bincount()
        self.firsts = self.counts.cumsum(0) - self.counts
        places = torch.arange(int(self.counts.max()), device=device)
        self.table = self.firsts[:, None] + places % self.counts[:, None]
        """Rows by class, (classes, most in a class). Short classes start over."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        return to_float(self.images[rows])

    def rows_of(self, labels: Tensor) -> Tensor:
        """A random row of each given class."""
        draws = torch.randint_like(labels, 1 << 30)
        return self.firsts[labels] + draws % self.counts[labels]

    def some_of_each(self, most: int) -> Tensor:
        """Up to `most` different rows, taking the classes in turn."""
        present = torch.arange(self.table.shape[1], device=self.table.device) < self.counts[:, None]
        return self.table.T[present.T][:most]

    def balanced_rows(self, count: int) -> Tensor:
        """Random rows, as evenly spread over the classes as `count` allows."""
        classes = len(self.counts)
        order = shuffled(classes, self.labels.device)
        return self.rows_of(order[torch.arange(count, device=order.device) % classes])


def shuffled(count: int, device: torch.device) -> Tensor:
    """A random permutation that a CUDA graph can record."""
    return torch.rand(count, device=device).argsort()
