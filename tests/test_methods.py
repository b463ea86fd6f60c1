import copy
import math
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import degnet
from degnet.data.pixels import Shape
from degnet.data.sampler import Sampler
from degnet.methods import losses
from degnet.methods.batch_norm import statistics_gaps
from degnet.methods.fada import draw_pairs, join_pairs
from degnet.methods.fine_tuning import centroid_labels
from degnet.methods.registry import METHODS
from degnet.stages.generated import effective_rank, measure_diversity, spread
from degnet.zoo.generator import Generator


@pytest.fixture
def adapt(source, shots, brief):
    def run(method, seed=0, given=None, **changes):
        settings = brief(method, **changes)
        return degnet.adapt(
            source, shots, method, settings=settings, seed=seed, device="cpu", **given or {}
        )

    return run


@pytest.mark.parametrize("method", METHODS)
def test_method_is_seeded_and_leaves_the_caller_alone(adapt, source, same_weights, method):
    before, state = copy.deepcopy(source), torch.get_rng_state()
    adapted = adapt(method)
    assert torch.get_rng_state().equal(state)
    assert same_weights(source, before)
    assert same_weights(adapted, adapt(method))
    assert same_weights(adapted, source) == (method == "wa")


@pytest.mark.parametrize("method", ["degnet-plus", "degnet", "tohan"])
def test_generation_leaves_weights_and_buffers_untouched(
    source, shots, brief, same_weights, method
):
    frozen = source.copy_to(torch.device("cpu"))
    problem = degnet.Problem(frozen, Sampler(shots.images, shots.labels, frozen.device))
    recipe = METHODS[method].but(**brief(method))
    assert recipe.generate(problem, recipe.settings).counts() == [8, 8, 8]
    assert same_weights(frozen, source)
    assert all(weight.grad is None for weight in frozen.parameters())


@pytest.mark.parametrize(
    ("method", "without"),
    [
        ("degnet", {"diversity": 0}),
        ("degnet", {"similarity": 0}),
        ("degnet", {"confusion": 0}),
        ("degnet", {"supervised_generated": 2}),
        ("degnet-no-diversity", {"diversity": 0.1}),
        ("degnet-separate", {"separate": False}),
        ("tohan", {"compare": "features"}),
        ("tohan", {"similarity": 0}),
        ("tohan-augmented", {"augment": False}),
        ("s-fada", {"classification": 0}),
        ("t-fada", {"similarity": 0}),
        ("st-fada", {"two_step": False}),
        ("shot", {"information": 0}),
        ("dkdhtl", {"least_label_share": 1, "most_label_share": 1}),
        ("ft-augmented", {"restyle": False}),
        ("degnet-plus", {"diversity": 0}),
        ("degnet-plus", {"similarity": 0}),
        ("degnet-plus", {"statistics": 0}),
    ],
)
def test_defining_term_changes_the_model(adapt, same_weights, method, without):
    assert not same_weights(adapt(method), adapt(method, **without))


def test_ft_trains_the_head_and_shot_all_but_the_head(adapt, source, same_weights):
    for method, head_moves, encoder_moves in [("ft", 1, 0), ("shot", 0, 1), ("ft-full", 1, 1)]:
        adapted = adapt(method)
        assert same_weights(adapted.head, source.head) != head_moves
        assert same_weights(adapted.network[:-1], source.network[:-1]) != encoder_moves


def test_hsic_raises_the_effective_rank(source, shots, brief):
    def rank(weight):
        settings = brief("degnet", diversity=weight, generator_steps=60, per_class=32)
        images = degnet.generate(source, shots, "degnet", settings=settings)
        return measure_diversity(source, images).effective_rank

    assert rank(30) > 1.3 * rank(0)


def test_similarity_draws_tohan_to_the_shots(source, shots, brief):
    def distance(method):
        images = degnet.generate(source, shots, method, settings=brief(method, generator_steps=40))
        return torch.cdist(images.images.flatten(1) / 255, shots.images.flatten(1) / 255).amin(1)

    assert distance("t-fada").mean() < 0.7 * distance("s-fada").mean()


def test_the_default_gains_on_a_far_domain(source, handwritten, brief):
    negatives = degnet.LabelledImages(255 - handwritten.images, handwritten.labels, source.classes)
    settings = brief("degnet-plus", generator_steps=30, steps=80, batch=32)
    adapted = degnet.adapt(source, negatives.draw(2), settings=settings)
    assert degnet.evaluate(source, negatives).accuracy < 0.6
    assert degnet.evaluate(adapted, negatives).accuracy > 0.9


def test_an_interleaving_method_adapts_on_the_images_it_is_given(adapt, printed, same_weights):
    one, other = ({"generated": printed.draw(4, seed)} for seed in (0, 1))
    assert not same_weights(adapt("degnet", given=one), adapt("degnet", given=other))
    assert same_weights(adapt("degnet", given=one), adapt("degnet", given=one, similarity=5))


@pytest.mark.parametrize("method", ["degnet-plus", "shot"])
def test_unlabelled_images_count_but_their_labels_do_not(adapt, handwritten, same_weights, method):
    images = handwritten.draw(30)
    mislabelled = degnet.LabelledImages(images.images, images.labels * 0, images.classes)
    adapted = adapt(method, given={"unlabeled": images})
    assert same_weights(adapted, adapt(method, given={"unlabeled": mislabelled}))
    assert not same_weights(adapted, adapt(method))


class Plain(nn.Module):
    """No batch norm, and a `.view` that channels-last would break."""

    def __init__(self, classes):
        super().__init__()
        self.conv, self.out = nn.Conv2d(3, 4, 5, 3), nn.Linear(4 * 6 * 6, classes)

    def forward(self, x):
        return self.out(self.conv(x).relu().view(len(x), -1))


@pytest.mark.parametrize("method", ["degnet-plus", "degnet"])
def test_any_module_adapts_with_many_classes_of_unequal_size(tmp_path, brief, same_weights, method):
    model = degnet.wrap(Plain(50), range(50), size=21, features="conv")
    labels = torch.cat([torch.arange(50), torch.tensor([3, 3, 7])])
    adapted = degnet.adapt(
        model, (torch.rand(53, 3, 30, 25), labels), method, settings=brief(method)
    )
    assert not same_weights(adapted, model)
    adapted.save(tmp_path / "mine.safetensors")
    assert same_weights(degnet.load(tmp_path / "mine.safetensors", Plain(50)), adapted)


def test_adapting_works_inside_inference_mode(adapt, same_weights):
    with torch.inference_mode():
        inside = adapt("degnet-plus")
    assert same_weights(inside, adapt("degnet-plus"))


def test_a_published_method_refuses_a_step_too_large(source, shots):
    with pytest.raises(degnet.DegnetError, match="per_class=10416"):
        degnet.adapt(source, shots, "tohan", settings={"per_class": 20_000})


def test_training_from_scratch_gets_the_long_schedule(shots):
    from degnet.stages.pretrain import plan_pretraining

    for pretrained, steps in [("true", 300), ("false", 3000)]:
        assert (
            plan_pretraining(shots, "resnet18", settings={"pretrained": pretrained})[1].steps
            == steps
        )


def test_a_wrong_layer_name_is_named():
    with pytest.raises(degnet.DegnetError, match=r"no layer 'fc'.*'conv', 'out'"):
        degnet.wrap(Plain(2), "ab", size=21, features="fc")


def test_users_can_register_a_method(source, shots, monkeypatch):
    @dataclass(frozen=True)
    class Settings:
        bias: float = 1.0

    def adapt(problem, settings):
        model = problem.student()
        model.head.bias.data.fill_(settings.bias)
        return model

    monkeypatch.setattr("degnet.methods.registry.METHODS", dict(METHODS))
    degnet.register_method("mine", degnet.Method(Settings(), adapt))
    assert degnet.adapt(source, shots, "mine", settings={"bias": "3"}).head.bias.tolist() == [3] * 3


def test_equations_by_hand():
    logits = torch.tensor([[0.75, 0.25]]).log()
    assert losses.classification_loss(logits, torch.tensor([1])) == pytest.approx(0.75**2)
    generated, shots = torch.tensor([[[3.0, -4.0]]]), torch.tensor([[[0.0, 0.0], [9.0, 9.0]]])
    assert losses.similarity_loss(generated, shots, torch.tensor([1]), 2) == pytest.approx(9.1)
    assert losses.diversity_loss(shots) == pytest.approx(1 - math.exp(-2), rel=1e-5)
    beliefs = torch.tensor([0.1, 0.2, 0.3, 0.4]).log().expand(4, 1, 4)
    assert losses.discriminator_loss(beliefs) == pytest.approx(-math.log(0.0024) / 4)
    assert losses.confusion_loss(beliefs) == pytest.approx(-math.log(0.1 * 0.3))
    assert losses.confusion_weight(torch.tensor(0.1)) == pytest.approx(math.tanh(0.5))
    assert losses.information_loss(30 * torch.eye(2)) == pytest.approx(-math.log(2), abs=1e-4)
    cross = torch.tensor([[2.0, 0], [-2, 0], [0, 2], [0, -2]])
    assert (effective_rank(cross), spread(cross)) == pytest.approx((2, 2))


def test_pairs_fall_into_the_four_groups():
    labels = torch.arange(3).repeat_interleave(2)
    images = Sampler(torch.zeros(6, 1, 1, 1), labels, torch.device("cpu"))
    generated, shots = (labels[rows[1], None] for rows in draw_pairs(images, images, 2, 12))
    first, second = join_pairs(generated, shots + 10).unbind(-1)
    assert (first < 10).all()
    assert (second >= 10).tolist() == [[is_shot] * 12 for is_shot in (False, True, False, True)]
    assert (second % 10 == first).tolist() == [[same] * 12 for same in (True, True, False, False)]


def test_centroids_correct_an_unsure_label():
    embeddings = torch.tensor([[5.0, 0], [5, 1], [0, 5], [1, 5]])
    logits = torch.tensor([[4.0, 0], [0, 0.1], [0, 4], [0, 4]])
    assert centroid_labels(embeddings, logits).tolist() == [0, 0, 1, 1]


def test_statistics_gap_and_its_gradient_match_the_formula(source):
    model, images = source.copy_to(torch.device("cpu")), torch.rand(9, 1, 16, 16).requires_grad_()
    with statistics_gaps(model) as gaps:
        model(images)
    norm = model.batch_norms[0]
    variance, mean = torch.var_mean(model.network.first[:2](2 * images - 1), (0, 2, 3))
    usual = norm.running_var + norm.eps
    expected = (mean - norm.running_mean) ** 2 / usual + ((variance + norm.eps) / usual).sqrt().sub(
        1
    ) ** 2
    torch.testing.assert_close(gaps[0], expected.mean())
    torch.testing.assert_close(
        *(torch.autograd.grad(x, images) for x in (gaps[0], expected.mean()))
    )


@pytest.mark.parametrize("size", [8, 28, 45, 112])
@pytest.mark.parametrize("separate", [False, True])
def test_generator_draws_any_size_and_separate_ones_share_nothing(size, separate):
    generator = Generator(2, Shape(size, 3), separate)
    codes = torch.randn(4, 100, requires_grad=True)
    images = generator(codes, torch.tensor([0, 0, 1, 1]))
    assert images.shape == (4, 3, size, size)
    F.mse_loss(images[:2], torch.zeros_like(images[:2])).backward()
    assert codes.grad[2:].any() != separate
