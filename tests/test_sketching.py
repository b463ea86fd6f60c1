"""Photos become drawings of the same shapes."""

import pytest
import torch

from degnet.data import sketching


@pytest.fixture
def boxes():
    """Dark squares, from pixel 8 to 23, on a ground that brightens a little to the right."""
    torch.manual_seed(0)
    images = (0.7 + torch.arange(32) / 3200).repeat(32, 3, 32, 1)
    images[:, :, 8:24, 8:24] -= 0.5
    return images


@pytest.mark.parametrize(
    ("draw", "widths"), [(sketching.shaded, {4}), (sketching.outlined, {1, 2})]
)
def test_lines_follow_the_edges_and_leave_the_rest_blank(boxes, draw, widths):
    ink = draw(boxes)[:, 0, 16] < 0.5
    assert set(ink[:, 6:10].sum(1).tolist()) <= widths
    assert not ink[:, [*range(6), *range(10, 22), *range(26, 32)]].any()


@pytest.mark.parametrize("draw", sketching.STYLES)
def test_a_faint_photo_gives_the_same_drawing(boxes, draw):
    boxes += 0.01 * torch.rand_like(boxes)
    drawings = []
    for images in (boxes, 0.4 + boxes / 4):
        torch.manual_seed(0)
        drawings.append(draw(images))
    torch.testing.assert_close(*drawings, atol=0.02, rtol=0)


@pytest.mark.parametrize("draw", sketching.STYLES)
def test_a_blank_photo_gives_no_ink(draw):
    assert draw(torch.full((8, 3, 16, 16), 0.25)).min() >= 0.5


def test_either_the_figure_or_its_ground_is_inked(boxes):
    drawings = sketching.inked(boxes)[:, 0]
    contrast = drawings[:, 16, 16] - drawings[:, 0, 0]
    assert contrast.min() < -0.9
    assert contrast.max() > 0.7


def test_a_vignette_clears_the_corners_and_keeps_the_middle():
    drawings = sketching.vignetted(torch.zeros(16, 1, 32, 32))
    assert drawings[..., 16, 16].max() < 0.01
    assert drawings[..., 0, 0].min() > 0.85
