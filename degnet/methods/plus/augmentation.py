"""Batches that look like the new domain, as strongly as the reading calls for."""

import torch
from torch import Tensor

from degnet.data import restyle, sketching
from degnet.data.warp import mirror, sometimes, transform, warp
from degnet.methods.method import Problem
from degnet.methods.plus.reading import Reading
from degnet.methods.plus.view import View

GLYPH_SIZE = 32


class Augmentation:
    def __init__(self, problem: Problem, reading: Reading, restyling: bool) -> None:
        shots = problem.shots
        self.shots, self.reading = shots, reading
        self.restyling = reading.distance * restyling
        # Unlabelled images show the real variety, which hard bending only imitates.
        self.freehand = reading.freehand * (problem.unlabeled is None)
        turn, log_width, log_height, _ = reading.view
        # A stretch fitted to photos is mostly chance.
        stretch = reading.push * log_width, reading.push * log_height
        self.layout = View(turn, *stretch).layout(shots.images.device)
        self.mirroring = reading.mirroring * (turn == 0)
        thumbnails = shots.images[:, :, :: 1 + shots.images.shape[-1] // 64]
        self.tones = restyle.sorted_tones(thumbnails)

    def vary(self, images: Tensor, labels: Tensor, strength: float = 1.0) -> Tensor:
        """Other examples of the same classes in the same style."""
        push, clutter = self.reading.push, self.reading.clutter
        images = mirror(images, self.mirroring[labels])
        # Free-standing figures bend far more than print in a cluttered frame.
        elastic = 0.06 * (2 - clutter) * self.reading.drawn
        images = warp(images, strength * (0.5 + 0.5 * push), elastic, self.freehand)
        return restyle.vary_weight(images, 0.7 * push) if push else images

    def of_shots(self, images: Tensor, labels: Tensor) -> Tensor:
        chance = 0.3 + 0.3 * self.reading.clutter
        # Large drawings hold details, which the hardest bending would wipe out.
        strength = 0.8 + 0.6 * self.freehand * min(1, GLYPH_SIZE / images.shape[-1])
        return self._restyle(self.vary(images, labels, strength), chance * self.reading.drawn)

    def of_generated(self, images: Tensor, labels: Tensor) -> Tensor:
        reading = self.reading
        if reading.photos_to_drawings:
            return self._sketched(images, labels)
        if self.restyling:
            images = transform(self._with_polarity(images), self.layout)
            if crowding := 0.7 * reading.clutter * reading.push:
                images = restyle.crowd(images, crowding)
        return self._restyle(self.vary(images, labels), 0.6 + 0.3 * reading.clutter)

    def _sketched(self, images: Tensor, labels: Tensor) -> Tensor:
        """No one way of drawing a photo looks like the shots. Across several, only shapes count."""
        images = warp(mirror(images, self.reading.mirroring[labels]), 0.7)
        shots = self.shots[self.shots.balanced_rows(len(images))]
        shown = restyle.match_saturation(images, shots)
        shown = sometimes(0.5, 1 - shown, shown)
        if not self.restyling:
            return shown
        for choices, draw in enumerate(sketching.STYLES, start=2):
            shown = sometimes(1 / choices, draw(images), shown)
        shown = sometimes(0.5, sketching.vignetted(shown), shown)
        # Bright figures on a dark ground call for chalk instead of ink.
        return sometimes((1 + self.reading.polarity) / 2, 1 - shown, shown)

    def _with_polarity(self, images: Tensor) -> Tensor:
        if not self.reading.polarity:
            return 1 - images if self.reading.view.negative else images
        wrong = self.reading.polarity * restyle.polarity(images) < 0
        return torch.where(wrong[:, None, None, None], 1 - images, images)

    def _restyle(self, images: Tensor, chance: float) -> Tensor:
        """Each image takes the look of a random shot."""
        reading = self.reading
        if not chance * self.restyling:
            return images
        classes = torch.randint(len(self.shots.counts), (len(images),), device=images.device)
        rows = self.shots.rows_of(classes)
        references = self.shots[rows]
        styled = restyle.vary_focus(restyle.match_saturation(images, references))
        if not reading.polarity:
            styled = sometimes(0.5 * reading.drawn, 1 - styled, styled)
        matched = restyle.match_tones(styled, self.tones[rows] / 255)
        styled = sometimes(0.5, matched, restyle.match_contrast(styled, references))
        styled = sometimes(0.5 + 0.5 * reading.clutter, restyle.vary_tones(styled), styled)
        styled = sometimes(reading.drawn, restyle.borrow_margins(styled, references), styled)
        images = sometimes(chance * self.restyling, styled.clamp(0, 1), images)
        return sometimes(0.5 * reading.push, restyle.erase_patch(images), images)
