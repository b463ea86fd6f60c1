"""HSIC in torch, a band of rows of the Gram matrices at a time."""

import torch
from torch import Tensor

from degnet_kernels.chunked.rows import chunks, valid_rows, without_padding
from degnet_kernels.conventions import TINY, result_dtype

MIN_BAND_ROWS = 32  # thinner bands would leave the matrix products waiting on memory


def hsic(
    x: Tensor,
    y: Tensor | None,
    lengths: Tensor | None,
    bandwidth: float | None,
    need_dx: bool,
    need_dy: bool,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """HSIC of each batch entry, and its gradients."""
    dtype = result_dtype(x, y)
    x = x.to(dtype)
    valid, count = valid_rows(x, lengths)
    count = count.clamp_min(1)
    left = _Gram(x, valid, count, bandwidth)
    right = left if y is None else _Gram(y.to(dtype), valid, count, bandwidth)
    bands = list(chunks(x, x.shape[1], MIN_BAND_ROWS))

    # tr(KHLH) is the product of the row-centred matrices, less that of the centred row means.
    products = torch.empty_like(left.row_means)
    for band in bands:
        k = left.centre_rows(*band)
        products[band] = (k * (k if y is None else right.centre_rows(*band))).sum(-1, True)
    left_offsets = left.offsets()
    right_offsets = left_offsets if y is None else right.offsets()
    products = without_padding(products - count * left_offsets * right_offsets, valid)
    norm = (count - 1).clamp_min(1) ** -2
    value = products.sum((1, 2)) * norm.flatten()  # not a view, which could not change in place

    weight = 2 * norm if y is None else norm  # alone, x stands on both sides
    dx = left.gradient(right, right_offsets, weight, bands) if need_dx else None
    dy = right.gradient(left, left_offsets, weight, bands) if need_dy else None
    return value, dx, dy


def _expm1(exponents: Tensor) -> Tensor:
    """eˣ − 1 for x ≤ 0, by tanh: as exact as `Tensor.expm1`, which is slow on a processor."""
    half = exponents.mul(0.5).tanh_()
    return half.div_(torch.rsub(half, 0.5, alpha=0.5))


class _Gram:
    """The Gaussian Gram matrix of one input, held as the points z with K = exp(−‖zᵢ − zⱼ‖²)."""

    def __init__(
        self, x: Tensor, valid: Tensor | None, count: Tensor, bandwidth: float | None
    ) -> None:
        self.valid, self.count, self.adaptive = valid, count, bandwidth is None
        # Subtracting a row before the mean makes identical rows exactly zero.
        x = without_padding(x - x[:, :1], valid)
        x = without_padding(x - x.sum(1, keepdim=True) / count, valid)
        if bandwidth is None:
            two_sigma_squared = x.square().sum((1, 2), keepdim=True) * 2 / count
            self.scale = two_sigma_squared.masked_fill_(two_sigma_squared < TINY, 1).rsqrt_()
        else:
            self.scale = torch.full_like(count, 0.5**0.5 / bandwidth)
        self.z = x.mul_(self.scale)
        self.squares = self.z.square().sum(-1, keepdim=True)
        self.row_means = torch.empty_like(self.squares)

    def exponents(self, entries: slice, rows: slice) -> Tensor:
        """A band of log K."""
        z, squares = self.z[entries], self.squares[entries]
        # Autocast leaves in-place products alone.
        band = (squares[:, rows] + squares.mT).baddbmm_(z[:, rows], z.mT, beta=-1, alpha=2)
        band.clamp_max_(0).diagonal(rows.start, 1, 2).zero_()
        return band

    def valid_columns(self, band: Tensor, entries: slice) -> Tensor:
        return band if self.valid is None else band.mul_(self.valid[entries].mT)

    def centre_rows(self, entries: slice, rows: slice) -> Tensor:
        """A band of KH; records the row means of K − 1, which keeps its digits when K ≈ 1."""
        band = self.valid_columns(_expm1(self.exponents(entries, rows)), entries)
        means = band.sum(-1, keepdim=True) / self.count[entries]
        self.row_means[entries, rows] = means
        return self.valid_columns(band.sub_(means), entries)

    def offsets(self) -> Tensor:
        """The row means less their own mean."""
        total = without_padding(self.row_means, self.valid).sum(1, keepdim=True)
        return self.row_means - total / self.count

    def gradient(
        self, other: "_Gram", offsets: Tensor, weight: Tensor, bands: list[tuple[slice, slice]]
    ) -> Tensor:
        """∂(weight · tr(KHLH)) / ∂x, with L the `other` matrix and `offsets` its own."""
        dz = self.z.new_empty(self.z.shape)
        for entries, rows in bands:
            exponents = self.exponents(entries, rows)
            pull = _expm1(exponents if other is self else other.exponents(entries, rows))
            pull.sub_(other.row_means[entries, rows]).sub_(offsets[entries].mT)
            pull = self.valid_columns(pull.mul_(exponents.exp_()), entries)
            pull.diagonal(rows.start, 1, 2).zero_()  # large, and would only cancel itself
            z = self.z[entries]
            dz[entries, rows] = (z[:, rows] * -pull.sum(-1, keepdim=True)).baddbmm_(pull, z)
        dz = without_padding(dz, self.valid)
        if self.adaptive:  # the bandwidth undoes any change of scale, and Σ‖z‖² = N / 2
            radial = (dz * self.z).sum((1, 2), keepdim=True) * 2 / self.count
            dz.addcmul_(self.z, radial, value=-1)
        return dz.mul_(4 * weight * self.scale)
