"""The default method reads its settings from the model and the shots."""

from dataclasses import replace

import pytest
import torch

import degnet
from degnet.data import restyle
from degnet.data.pixels import to_float, to_uint8
from degnet.data.sampler import Sampler
from degnet.data.warp import scaling, transform, warp
from degnet.methods.batch_norm import reestimate
from degnet.methods.plus.generation import LARGE, SMALL, channels_in_use, statistics_loss
from degnet.methods.plus.lessons import FEATURE_WEIGHT, Lessons
from degnet.methods.plus.muon import orthogonalised
from degnet.methods.plus.reading import Reading, measure_distance, read_domain
from degnet.methods.plus.recipe import _share_of_rate, negate_input
from degnet.methods.plus.settings import AdaptationSettings
from degnet.methods.plus.view import View
from degnet.methods.symmetry import mirror_chances

CPU = torch.device("cpu")


@pytest.fixture
def read(source, printed):
    def run(change):
        torch.manual_seed(0)
        shots = printed.draw(8)
        changed = Sampler(to_uint8(change(to_float(shots.images))), shots.labels, CPU)
        known = Sampler(printed.images, printed.labels, CPU)
        return read_domain(degnet.Problem(source.copy_to(CPU), changed, known))

    return run


def test_the_source_domain_is_near(read):
    reading = read(lambda images: images)
    assert (reading.distance, reading.clutter, reading.polarity) == (0, 0, 1)
    assert not reading.view.negative


def test_negatives_are_far_and_inverted(read):
    reading = read(lambda images: 1 - images)
    assert (reading.distance, reading.polarity, reading.view.negative) == (1, -1, True)


def test_narrow_figures_show_in_the_layout(read):
    narrow = scaling(torch.tensor([0.7]), torch.zeros(1))
    assert read(lambda images: transform(images, narrow)).view.log_width < -0.25


def test_a_turned_domain_is_far_and_its_layout_turns_back(read, printed):
    reading = read(lambda images: images.rot90(1, (2, 3)))
    assert reading.distance == 1
    turn = reading.view._replace(log_width=0, log_height=0).layout(CPU)
    images = to_float(printed.images[:3])
    torch.testing.assert_close(transform(images, turn), images.rot90(1, (2, 3)), atol=1e-4, rtol=0)


def test_without_batch_norm_a_stretch_shows_the_distance(printed):
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(256, 3))
    source = degnet.wrap(network, printed.classes, size=16, channels=1)
    source = degnet.adapt(source, printed, "ft", settings={"steps": 200, "rate": 0.02})
    images = to_float(printed.images[:9])
    for view, expected in [(View(), 0), (View(log_width=0.3, log_height=0.3), 1)]:
        assert measure_distance(source, images, printed.labels[:9], view, busy=0) == expected


def test_busy_margins_are_clutter(read):
    assert read(lambda images: images.lerp(torch.rand_like(images), 0.6)).clutter == 1


@pytest.mark.parametrize(("turns", "chance"), [(0, 0.5), (1, 0)])
def test_only_classes_that_survive_a_mirror_are_mirrored(turns, chance):
    images = torch.zeros(2, 1, 16, 16, dtype=torch.uint8)
    images[0, :, :8], images[1, :, 8:] = 255, 255
    data = degnet.LabelledImages(images.rot90(turns, (2, 3)), torch.arange(2), ("a", "b"))
    model = degnet.pretrain(data, size=16, settings={"steps": 40, "batch": 16}, device="cpu")
    assert mirror_chances(model, Sampler(data.images, data.labels, CPU)).tolist() == [chance] * 2


def test_a_negated_model_sees_negatives_as_the_source_sees_originals():
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 8), torch.nn.Flatten())
    model = degnet.wrap(network, "ab", size=8, mean=[0.1, 0.2, 0.6], std=[0.3])
    images = torch.rand(4, 3, 8, 8)
    expected = model(images)
    negate_input(model)
    torch.testing.assert_close(model(1 - images), expected, atol=1e-5, rtol=0)


def test_matching_tones_takes_the_histogram_and_keeps_the_order():
    images = torch.linspace(0.4, 0.6, 256).view(1, 1, 16, 16)
    tones = torch.linspace(0, 1, 256).square().view(1, 1, 256)
    torch.testing.assert_close(
        restyle.match_tones(images, tones).flatten(2), tones, atol=0.05, rtol=0
    )


@pytest.mark.parametrize("shape", [(20, 60), (60, 20)])
def test_orthogonalising_evens_out_singular_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    values = torch.linalg.svdvals(*orthogonalised(matrix))
    assert 0.6 < values.min() < values.max() < 1.3


@pytest.mark.parametrize(("rows", "blocks"), [(40, 1), (131, 1), (256, 2)])
@pytest.mark.parametrize("rank", [3, 40])
def test_orthogonalising_the_gram_matrix_equals_plain_newton_schulz(rows, blocks, rank):
    torch.manual_seed(0)
    matrix, expected = torch.randn(rows, rank) @ torch.randn(rank, 300), []
    for block in matrix.double().chunk(blocks):
        left, values, right = torch.linalg.svd(block / block.norm(), full_matrices=False)
        for _ in range(4):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        expected.append(left * values @ right)
    torch.testing.assert_close(
        *orthogonalised(matrix), torch.cat(expected).float(), atol=1e-3, rtol=0
    )


def test_matrices_orthogonalised_together_come_out_as_they_do_alone():
    torch.manual_seed(0)
    matrices = [torch.randn(shape) for shape in [(64, 800), (256, 300), (90, 33), (40, 40)]]
    alone = [next(orthogonalised(matrix)) for matrix in matrices]
    torch.testing.assert_close(list(orthogonalised(*matrices)), alone, atol=1e-4, rtol=0)


def lessons_for(source, printed, shots_a_class, batch=128, unlabeled=None, **reading):
    shots = printed.draw(shots_a_class)
    samplers = (Sampler(each.images, each.labels, CPU) for each in (shots, printed))
    problem = degnet.Problem(source.copy_to(CPU), *samplers, unlabeled=unlabeled)
    far = Reading(1, 0, 1, torch.zeros(3), View(), source_clutter=0)
    settings = AdaptationSettings(batch=batch)
    return Lessons(problem, problem.student(), replace(far, **reading), settings)


@pytest.mark.parametrize(("shots", "clutter", "count"), [(1, 0, 79), (4, 0, 39), (4, 1, 66)])
def test_generated_images_give_way_as_shots_grow(source, printed, shots, clutter, count):
    assert lessons_for(source, printed, shots, clutter=clutter).generated_count == count


PHOTOS = {"mirroring": torch.full((3,), 0.5), "source_clutter": 1}


@pytest.mark.parametrize(("source_clutter", "sketched"), [(0, 0), (1, 76)])
def test_only_photos_are_sketched(source, printed, source_clutter, sketched):
    lessons = lessons_for(source, printed, 4, **PHOTOS | {"source_clutter": source_clutter})
    (images,), _, *remembered = lessons.batches(1)
    assert (len(images), sum(each.shape[1] for each in remembered)) == (128, sketched)


def test_sketches_cost_as_much_as_their_embeddings_have_turned(source, printed):
    lessons = lessons_for(source, printed, 2, **PHOTOS)
    (images,), (targets,), (remembered,) = lessons.batches(1)
    present = lessons.model.eval().read(images).embedding[-len(remembered) :]
    plain, kept, reversed_ = (
        lessons.loss(images, targets, each, progress=torch.zeros(())).item()
        for each in (None, present, -present)
    )
    assert (kept, reversed_) == pytest.approx((plain, plain + 2 * FEATURE_WEIGHT), abs=1e-4)


@pytest.mark.parametrize(
    ("batch", "unlabelled", "real", "sketched"),
    [(128, False, 52, 76), (128, True, 52 + 64, 76), (2, False, 2, 2)],
)
def test_batch_norm_sees_sketches_apart(source, printed, batch, unlabelled, real, sketched):
    lessons = lessons_for(
        source, printed, 2, batch, printed.images if unlabelled else None, **PHOTOS
    )
    (images,), (targets,), (remembered,) = lessons.batches(1)
    passes = []
    lessons.model.register_forward_pre_hook(lambda _, inputs: passes.extend(inputs))
    lessons.loss(images, targets, remembered, progress=torch.zeros(()))
    assert [len(each) for each in passes[-2:]] == [real, sketched]
    assert torch.equal(passes[-1], images[-sketched:])


def sketches_of_a_box(source, printed, restyling=1, **reading):
    torch.manual_seed(0)
    augment = lessons_for(source, printed, 2, **PHOTOS, **reading).augment
    augment.shots.images = augment.shots.images.expand(-1, 3, -1, -1)
    augment.restyling = restyling
    photos = torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1).repeat(256, 1, 48, 48)
    photos[:, :, 12:36, 12:36] += 0.1
    return augment.of_generated(photos, torch.zeros(256, dtype=torch.long))


@pytest.mark.parametrize(("polarity", "bright"), [(-1, 0.9), (0, 0.5), (1, 0.1)])
def test_photos_are_sketched_on_the_ground_of_the_shots(source, printed, polarity, bright):
    shown = sketches_of_a_box(source, printed, polarity=polarity)
    assert shown.diff(dim=1).abs().max() < 1e-5
    assert (shown[..., 0, 0] > 0.5).float().mean() == pytest.approx(bright, abs=0.1)


@pytest.mark.parametrize(("restyling", "share"), [(1, 0.5), (0, 0)])
def test_half_of_the_sketches_are_lines(source, printed, restyling, share):
    shown = sketches_of_a_box(source, printed, restyling, polarity=-1)[:, 0]
    blank = (shown[:, 24, 24] > 0.95) & (shown[:, 0, 0] > 0.99)
    lines = blank & (shown.amin((1, 2)) < 0.3)
    assert lines.float().mean() == pytest.approx(share, abs=0.1)


def test_without_restyling_half_of_the_photos_are_negatives(source, printed):
    shown = sketches_of_a_box(source, printed, restyling=0)
    assert shown.diff(dim=1).abs().max() < 1e-5
    assert 0.25 < (shown.mean((1, 2, 3)) > 0.5).float().mean() < 0.75


def test_batch_norm_is_measured_afresh_with_every_batch_alike():
    layers = torch.nn.BatchNorm2d(1), torch.nn.Flatten(), torch.nn.Linear(64, 2)
    model = degnet.wrap(torch.nn.Sequential(*layers), "ab", size=8, channels=1)
    levels = [1.0, 2.0, 4.0, 9.0]
    reestimate(model, lambda: torch.full((2, 1, 8, 8), levels.pop()), batches=4)
    assert model.batch_norms[0].running_mean.item() == pytest.approx(4)


def test_colour_in_the_last_of_many_shots_counts():
    images = torch.zeros(200, 3, 8, 8, dtype=torch.uint8)
    images[-1, 0] = 60
    assert channels_in_use(Sampler(images, torch.arange(200) % 2, CPU)) == 3


@pytest.mark.parametrize("size", [16, 72])
@pytest.mark.parametrize(("tint", "coloured"), [(0, False), (1, False), (60, True)])
def test_images_are_generated_in_colour_only_for_a_target_with_colour(size, tint, coloured):
    layers = [torch.nn.Conv2d(3, 4, 8, 8), torch.nn.BatchNorm2d(4), torch.nn.AdaptiveAvgPool2d(1)]
    network = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(4, 2))
    images = torch.full((2, 3, size, size), 100, dtype=torch.uint8)
    images[1, 0] += tint
    shots = degnet.LabelledImages(images, torch.arange(2), ("a", "b"))
    settings = {"generator_steps": 2, "per_class": 4}
    drawn = degnet.generate(degnet.wrap(network, "ab", size=size), shots, settings=settings).images
    assert drawn.shape == (8, 3, size, size)
    assert drawn.diff(dim=1).any() == coloured


@pytest.mark.parametrize(("manner", "total"), [(SMALL, 1 + 2 + 4 + 8 + 8), (LARGE, 2 + 4 + 8)])
def test_large_images_leave_out_the_statistics_of_the_first_layers(manner, total):
    assert statistics_loss(list(torch.tensor([1.0, 2, 4, 8])), manner) == total * 3 / 4
    assert statistics_loss([], manner) == 0


@pytest.mark.parametrize(("statistics", "held"), [(10, True), (0, False)])
def test_without_batch_norm_large_images_keep_a_usual_exposure(statistics, held):
    layers = torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(1, 2)
    torch.nn.init.zeros_(layers[-1].weight)
    source = degnet.wrap(torch.nn.Sequential(*layers), "ab", size=72, channels=1)
    images = torch.zeros(2, 1, 72, 72, dtype=torch.uint8)
    shots = degnet.LabelledImages(images, torch.arange(2), ("a", "b"))
    settings = {"generator_steps": 40, "per_class": 4, "statistics": statistics}
    drawn = to_float(degnet.generate(source, shots, settings=settings).images)
    exposure = [drawn.mean().item(), drawn.std((1, 2, 3)).mean().item()]
    assert (exposure == pytest.approx([0.5, 0.22], abs=0.04)) == held


@pytest.mark.parametrize(("norm", "share"), [(torch.nn.BatchNorm1d, 1.6), (torch.nn.LayerNorm, 1)])
def test_only_a_model_with_batch_norm_learns_faster_from_sketches(norm, share):
    network = torch.nn.Sequential(torch.nn.Flatten(), norm(64), torch.nn.Linear(64, 3))
    model = degnet.wrap(network, "abc", size=8, channels=1)
    assert _share_of_rate(model, Reading(1, 0, 1, view=View(), **PHOTOS)) == pytest.approx(share)


def test_freehand_bends_a_line_that_a_plain_warp_leaves():
    torch.manual_seed(0)
    lines = torch.zeros(64, 1, 32, 32).index_fill(3, torch.tensor([15, 16]), 1)
    torch.testing.assert_close(warp(lines, 0), lines)
    ink = warp(lines, 0, freehand=1)[:, 0]
    places = ink @ torch.arange(32.0) / ink.sum(-1)
    bows = places[:, 16] - (places[:, 0] + places[:, -1]) / 2
    assert 0.5 < bows.std() < 2
