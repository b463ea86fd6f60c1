"""DEG-Net, TOHAN and the two-step methods: one recipe under different settings."""

from dataclasses import dataclass

import torch

from degnet.data.images import LabelledImages
from degnet.data.sampler import Sampler
from degnet.methods.fada import FadaSettings, fada
from degnet.methods.generation import Generation, GenerationSettings
from degnet.methods.method import Method, Problem
from degnet.zoo.classifier import Classifier


@dataclass(frozen=True)
class PublishedSettings(FadaSettings, GenerationSettings):
    two_step: bool = False
    """Finish training the generator before adaptation starts."""


def generate(problem: Problem, settings: PublishedSettings) -> LabelledImages:
    generation = Generation(problem, settings)
    generation.run(settings.generator_steps)
    return problem.labelled(generation.pool)


def adapt(problem: Problem, settings: PublishedSettings) -> Classifier:
    """Algorithm 1: the generator's last steps alternate with those of the classifier."""
    if problem.generated:
        return fada(problem, problem.generated, settings, refresh=lambda: None)
    generation = Generation(problem, settings)
    shared_steps = 0 if settings.two_step else settings.steps
    generation.run(max(1, settings.generator_steps - shared_steps))
    pool = Sampler(generation.pool, generation.labels, problem.device)

    def refresh() -> None:
        if settings.two_step:
            with torch.no_grad():
                generation.draw()
        else:
            generation.step()
        pool.images.copy_(generation.pool)

    return fada(problem, pool, settings, refresh)


DEGNET = Method(PublishedSettings(), adapt, generate, interleaves=True)
DEGNET_NO_DIVERSITY = DEGNET.but(diversity=0)
DEGNET_SEPARATE = DEGNET_NO_DIVERSITY.but(separate=True)
TOHAN = DEGNET_SEPARATE.but(compare="pixels", similarity=0.2)
TOHAN_AUGMENTED = TOHAN.but(augment=True)
ST_FADA = TOHAN.but(two_step=True)
S_FADA = ST_FADA.but(similarity=0)
T_FADA = ST_FADA.but(classification=0, similarity=1)
