"""What programs hand to the API: datasets, images in memory, and their own modules."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import ConcatDataset, Subset, TensorDataset
from torchvision.datasets import ImageFolder

import degnet
from degnet import DegnetError
from degnet.data.load import labelled_for

UNSORTED = ("7", "0", "1")


def names_in(dataset):
    return [UNSORTED[label] for label in labelled_for(UNSORTED, dataset).labels]


def test_joined_datasets_are_matched_by_name(files):
    shutil.copytree("shots/7", "sevens/7")
    whole, sevens = ImageFolder("shots"), ImageFolder("sevens")
    assert names_in(whole + sevens) == list("000111777777")
    assert names_in(Subset(sevens + Subset(whole, [4, 0]), [-1, 3, 0])) == list("017")


@pytest.mark.parametrize("transform", [torch.tensor, lambda label: UNSORTED.index("017"[label])])
def test_a_target_transform_is_applied_once(files, transform):
    dataset = ImageFolder("shots", target_transform=transform)
    del dataset.targets  # as in many of torchvision's sets
    assert names_in(dataset) == list("000111777")


def test_a_wrapper_may_name_the_classes(shots):
    joined = ConcatDataset([TensorDataset(shots.images, shots.labels)] * 2)
    joined.classes = shots.classes
    assert names_in(Subset(joined, range(18))) == [shots.classes[n] for n in shots.labels] * 2


def test_paths_serve_as_images(files, source):
    dataset = ImageFolder("shots")
    paths, labels = zip(*dataset.samples, strict=True)
    expected = degnet.evaluate(source, "shots").confusion
    for given in [(list(paths), labels), dataset.samples]:
        assert degnet.evaluate(source, given).confusion.equal(expected)
    assert degnet.predict(source, map(Path, paths)) == degnet.predict(source, "shots")


def test_a_dataset_can_be_predicted_and_pretrained_on(files, source, same_weights):
    dataset = ImageFolder("shots")
    ours, expected = (degnet.predict(source, each) for each in (dataset, "shots"))
    assert [each[1:] for each in ours] == [each[1:] for each in expected]
    models = (degnet.pretrain(each, size=16, settings={"steps": 1}) for each in (dataset, "shots"))
    assert same_weights(*models)


def test_one_image_gives_one_prediction(files, source):
    image = Image.open(next(files.glob("shots/7/*"))).convert("RGB")
    (expected,), pixels = degnet.predict(source, [image]), np.asarray(image)
    for given in [image, pixels, pixels[..., :1], pixels[None, ..., 0]]:
        assert degnet.predict(source, given) == [expected]
    with pytest.raises(DegnetError, match="one colour image or three grey"):
        degnet.predict(source, pixels.transpose(2, 0, 1))
    with pytest.raises(DegnetError, match="not a batch"):
        degnet.predict(source, np.zeros((30, 256)))
    with pytest.raises(DegnetError, match="no image"):
        degnet.predict(source, [None])


def linear(*more, norm=lambda layer: layer):
    return nn.Sequential(nn.Flatten(), norm(nn.Linear(256, 8)), nn.Linear(8, 3), *more)


def wrapped(network, classes=UNSORTED, **options):
    return degnet.wrap(network, classes, **{"size": 16, "channels": 1} | options)


@pytest.mark.parametrize("classes", [{"0": 1, "1": 2, "7": 0}, {2: "1", 0: "7", 1: "0"}])
def test_a_mapping_gives_the_order_of_the_classes(classes):
    assert wrapped(linear(), classes).classes == UNSORTED


def test_numpy_and_torch_numbers_can_be_saved(tmp_path):
    model = wrapped(linear(), size=np.int64(16), mean=torch.tensor([0.5]), std=np.float32(0.25))
    model.save(tmp_path / "model.safetensors")
    card = degnet.load(tmp_path / "model.safetensors", linear()).card
    assert (card.size, card.mean, card.std) == (16, (0.5,), (0.25,))


class InADictionary(nn.Module):
    def forward(self, logits):
        return {"logits": logits}


@pytest.mark.parametrize(
    ("ending", "options", "cause"),
    [
        (nn.Softmax(1), {}, "not logits. Remove its last softmax"),
        (nn.Sigmoid(), {}, "not logits. Remove its last sigmoid"),
        (InADictionary(), {}, "gives a dict"),
        (nn.Identity(), {"size": (16, 16)}, "one number"),
        (nn.Identity(), {"classes": {"0", "1", "7"}}, "as a list"),
        (nn.Identity(), {"classes": {"0": 1, "1": 2, "7": 3}}, "from 0"),
    ],
)
def test_wrap_names_what_would_go_wrong(ending, options, cause):
    with pytest.raises(DegnetError, match=cause):
        wrapped(linear(ending), **options)


def test_a_sigmoid_inside_a_network_is_no_fault():
    assert wrapped(linear(nn.Sigmoid(), nn.Linear(3, 3))).classes == UNSORTED


class KeepsActivations(nn.Module):
    def forward(self, logits):
        self.kept = {"logits": [logits]}
        return logits


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("norm", [nn.utils.spectral_norm, nn.utils.weight_norm])
def test_a_module_may_hold_tensors_with_a_history(shots, same_weights, norm):
    model = wrapped(linear(KeepsActivations(), norm=norm))
    assert not same_weights(degnet.adapt(model, shots, "ft-full", settings={"steps": 2}), model)
