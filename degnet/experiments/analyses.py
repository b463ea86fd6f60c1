"""The analyses and figures of the two papers, for any model and target."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch

from degnet.data.images import LabelledImages
from degnet.data.load import labelled_for
from degnet.data.pixels import to_float
from degnet.data.tasks import own_test, without_shots
from degnet.methods.registry import settings_by_method
from degnet.pictures import MOST_ROWS, contact_sheet, literal, panels, show, tiled
from degnet.runtime import Device
from degnet.settings import Overrides
from degnet.stages.adapt import adapt, generate
from degnet.stages.evaluate import evaluate
from degnet.stages.generated import MEASURED_PER_CLASS, Diversity, measure_diversity
from degnet.zoo.classifier import Classifier
from degnet_kernels import pairwise_l1

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAIRS_A_CLASS = 4
POINTS_A_CLASS = 100


@dataclass(frozen=True)
class Study:
    """A source model and one draw of shots, on which methods are compared."""

    model: Classifier
    target: str
    shots_a_class: int
    settings: Overrides
    seed: int = 0
    device: Device = None

    @cached_property
    def images(self) -> LabelledImages:
        return labelled_for(self.model.classes, self.target)

    @cached_property
    def shots(self) -> LabelledImages:
        return self.images.draw(self.shots_a_class, self.seed).cached(self.model.shape)

    def diversity(self, methods: Sequence[str]) -> dict[str, Diversity]:
        """DEG-Net's Table 5."""
        real = self.images.take(self.images.shuffled_ranks(self.seed) < MEASURED_PER_CLASS)
        sets = {"target": real} | self._generated(methods)
        fewest = min(min(each.counts()) for each in sets.values())
        return {
            name: measure_diversity(self.model, each, self.device, per_class=fewest)
            for name, each in sets.items()
        }

    def samples(self, methods: Sequence[str]) -> "Figure":
        """TOHAN's Figure 7."""
        sets = {"shots": self.shots} | self._generated(methods)
        figure, axes = panels(len(sets), 5, (2.6, 3.6))
        for panel, (name, images) in zip(axes, sets.items(), strict=True):
            show(panel, contact_sheet(images, self.model.shape, columns=7), name)
        return figure

    def copying(self, methods: Sequence[str]) -> tuple["Figure", dict[str, float]]:
        """DEG-Net's Figure 1a, and how far a generated pixel is from the nearest shot's."""
        shots, sets = self.shots.pixels(self.model.shape), self._generated(methods)
        figure, axes = panels(len(sets), 4, (3.0, 4.1))
        targets, gaps = to_float(shots).flatten(1), {}
        for panel, (name, generated) in zip(axes, sets.items(), strict=True):
            images = generated.pixels(self.model.shape)
            distances, nearest = pairwise_l1(to_float(images).flatten(1), targets).min(1)
            gaps[name] = float(distances.mean()) / images[0].numel()
            pairs = torch.stack([images, shots[nearest]], dim=1)
            by_class = pairs.unflatten(0, (len(self.model.classes), -1))
            sheet = tiled(by_class[:MOST_ROWS, :PAIRS_A_CLASS].flatten(1, 2))
            show(panel, sheet, f"{name}: gap {gaps[name]:.3f}")
        figure.supxlabel("Each generated image has its nearest shot on its right.", size=9)
        return figure, gaps

    def volume(
        self, method: str, source: str, test: str | None, amounts: Sequence[int]
    ) -> tuple["Figure", dict[str, dict[int, float]]]:
        """DEG-Net's Figure 1b: real images stand in for generated ones, as a yardstick."""
        # Target images that join in must not be among those scored.
        most = self.shots_a_class + max(amounts)
        joining = self.images.drawn(most, self.seed)
        scored = without_shots(self._test(test), self.images.take(joining), self.model.shape)
        pools = {
            "source": labelled_for(self.model.classes, source),
            "target": self.images.take(joining & ~self.images.drawn(self.shots_a_class, self.seed)),
            "generated": self._generated([method])[method],
        }

        def score(pool: LabelledImages) -> float:
            adapted = adapt(
                self.model, self.shots, method, generated=pool, **self._how(self.settings)
            )
            return evaluate(adapted, scored, device=self.device).accuracy

        drawn = {
            name: {n: pool.draw(n, self.seed) for n in amounts} for name, pool in pools.items()
        }
        curves = {name: {n: score(pool) for n, pool in own.items()} for name, own in drawn.items()}
        figure, (axes,) = panels(1, 1, (5, 3.5))
        for name, curve in curves.items():
            axes.plot(list(curve), [100 * each for each in curve.values()], "o-", label=name)
        axes.set(xlabel="images a class", ylabel="accuracy (%)", title=literal(method))
        axes.legend(frameon=False)
        return figure, curves

    def tsne(self, methods: Sequence[str], test: str | None) -> "Figure":
        """TOHAN's Figure 8."""
        from sklearn.manifold import TSNE

        scored = self._test(test)
        scored = scored.take(scored.shuffled_ranks(self.seed) < POINTS_A_CLASS)
        scored = without_shots(scored, self.shots, self.model.shape)
        pixels = scored.pixels(self.model.shape)
        chosen = settings_by_method(methods, self.settings)
        figure, axes = panels(len(chosen), 4, (3.4, 3.4))
        for panel, (method, settings) in zip(axes, chosen.items(), strict=True):
            model = adapt(self.model, self.shots, method, **self._how(settings))
            embeddings = model.read_all(pixels).embedding.numpy()
            layout = TSNE(perplexity=min(30, len(scored) / 3), random_state=self.seed % 2**32)
            points = layout.fit_transform(embeddings)
            for label, name in enumerate(model.classes):
                across, up = points[scored.labels.numpy() == label].T
                panel.scatter(across, up, s=6, label=literal(name))
            panel.set(title=literal(method), xticks=[], yticks=[])
        if len(self.model.classes) <= 10:
            axes[-1].legend(loc="upper left", bbox_to_anchor=(1, 1), markerscale=2, frameon=False)
        return figure

    def _how(self, settings: Overrides) -> dict[str, Any]:
        return {"settings": settings, "seed": self.seed, "device": self.device}

    def _test(self, test: str | None) -> LabelledImages:
        return own_test(self.model.classes, self.target, test) or self.images

    def _generated(self, methods: Sequence[str]) -> dict[str, LabelledImages]:
        return {
            method: generate(self.model, self.shots, method, **self._how(settings))
            for method, settings in settings_by_method(methods, self.settings).items()
        }
