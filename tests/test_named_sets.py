"""torchvision's own readers, on small files in the real formats. Only the transfer is replaced."""

import bz2
import pickle
import struct

import numpy as np
import pytest
import scipy.io
import torch
from torchvision import datasets

import degnet
from degnet.data.arrays import from_arrays, npz_bytes

CIFAR = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
STL = ["airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck"]
LABELS = np.arange(10, dtype=np.uint8)


def pictures(size, channels):
    return np.random.default_rng(0).integers(0, 256, (10, channels, size, size), dtype=np.uint8)


def mnist(folder):
    images, raw = pictures(28, 1), folder / "MNIST/raw"
    raw.mkdir(parents=True)
    for part in ("train", "t10k"):
        header = struct.pack(">4i", 2051, 10, 28, 28)
        (raw / f"{part}-images-idx3-ubyte").write_bytes(header + images.tobytes())
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2i", 2049, 10) + bytes(LABELS)
        )
    return images


def usps(folder):
    images = pictures(16, 1) // 128 * 255
    lines = [
        f"{label + 1} " + " ".join(f"{at + 1}:{x / 127.5 - 1}" for at, x in enumerate(image.flat))
        for label, image in enumerate(images)
    ]
    (folder / "usps.t.bz2").write_bytes(bz2.compress("\n".join(lines).encode()))
    return images


def svhn(folder):
    images, labels = pictures(32, 3), np.where(LABELS == 0, 10, LABELS)[:, None]
    scipy.io.savemat(folder / "test_32x32.mat", {"X": images.transpose(2, 3, 1, 0), "y": labels})
    return images


def cifar10(folder):
    images, raw = pictures(32, 3), folder / "cifar-10-batches-py"
    raw.mkdir()
    batch = {"data": images.reshape(10, -1), "labels": LABELS.tolist()}
    (raw / "test_batch").write_bytes(pickle.dumps(batch))
    (raw / "batches.meta").write_bytes(pickle.dumps({"label_names": CIFAR}))
    return images


def stl10(folder):
    images, raw = pictures(96, 3), folder / "stl10_binary"
    raw.mkdir()
    (raw / "test_X.bin").write_bytes(images.transpose(0, 1, 3, 2).tobytes())
    (raw / "test_y.bin").write_bytes(bytes(LABELS + 1))
    (raw / "class_names.txt").write_text("\n".join(STL))
    return images


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    def offline(*arguments, **options):
        raise OSError("no network")

    monkeypatch.setenv("DEGNET_DATA", str(tmp_path))
    monkeypatch.setattr("urllib.request.urlopen", offline)
    (tmp_path / "downloads").mkdir()
    return tmp_path / "downloads"


@pytest.mark.parametrize("write", [mnist, usps, svhn, cifar10, stl10])
def test_original_files_are_read_and_kept_as_npz(downloads, monkeypatch, write):
    for module in (datasets.utils, datasets.svhn, datasets.cifar, datasets.stl10):
        monkeypatch.setattr(module, "check_integrity", lambda *arguments: True)
    expected, name = write(downloads), write.__name__
    data = degnet.load_images(f"{name}:test")
    assert data.images.equal(torch.from_numpy(expected))
    assert data.labels.tolist() == list(range(10))
    assert list(data.classes) == {"cifar10": CIFAR, "stl10": STL}.get(name, list("0123456789"))
    assert (downloads.parent / f"{name}-test.npz").exists()


def test_a_failed_download_says_where_files_go(downloads):
    with pytest.raises(degnet.DegnetError, match=r"Cannot download svhn .* DEGNET_DATA"):
        degnet.load_images("svhn")


def store(folder, name, classes):
    for split in ("train", "test"):
        data = from_arrays(pictures(32, 3), LABELS, classes)
        (folder / f"{name}-{split}.npz").write_bytes(npz_bytes(data))


def test_cifar_and_stl_meet_on_nine_classes(downloads):
    store(downloads.parent, "cifar10", CIFAR)
    store(downloads.parent, "stl10", STL)
    task = degnet.load_task("cifar10", "stl10")
    assert " ".join(task.source.classes) == "airplane car bird cat deer dog horse ship truck"
    assert task.source.labels.tolist() == list(range(9))
    assert task.target.labels.tolist() == task.test.labels.tolist() == [0, 2, 1, 3, 4, 5, 6, 7, 8]
    assert degnet.load_task("cifar10", "cifar10").source.classes == tuple(CIFAR)


@pytest.mark.parametrize(
    ("name", "expected"), [("svhn", ("lenet", 28, 1)), ("stl10", ("resnet", 32, 3))]
)
def test_named_sets_choose_the_model_however_they_are_stored(downloads, name, expected):
    store(downloads.parent, name, STL)
    card = degnet.pretrain(degnet.load_images(name), settings={"steps": 1, "batch": 4}).card
    assert (card.arch, card.size, card.channels) == expected
