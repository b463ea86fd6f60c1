"""Untidy folders and lists give the same images as clean ones, or name the cause."""

import io
import shutil
import unicodedata
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import degnet
from degnet import DegnetError
from degnet.data.arrays import npz_bytes
from degnet.data.lists import read_class_names
from degnet.data.pixels import Shape, conform, resample, stack
from degnet.limits import LIMITS

SHAPE = Shape(16, 1)


def contents(path, classes=("0", "1", "7")):
    data = degnet.load_images(path).matched(classes)
    images = (image.numpy().tobytes() for image in data.pixels(SHAPE))
    return sorted(zip(data.labels.tolist(), images, strict=True))


def litter(folder):
    for name in [".DS_Store", "README.txt", "0/._000.png", "0/Thumbs.db", "1/notes.pdf"]:
        (folder / name).write_text("litter")
    for name in ["__MACOSX", ".ipynb_checkpoints", "1/.thumbnails"]:
        shutil.copytree(folder / "0", folder / name)


def nest(folder):
    (folder / "0/day 1/morning").mkdir(parents=True)
    image = next(folder.glob("0/*.png"))
    image.rename(folder / "0/day 1/morning" / image.name)


def link_in_a_circle(folder):
    (folder / "0/again").symlink_to(folder / "0")


def add_empty_placeholder(folder):
    (folder / "unsorted").mkdir()


def resaved(change, suffix=".png", **options):
    def apply(folder):
        for path in list(folder.rglob("*.png")):
            with Image.open(path) as image:
                changed = change(image.copy())
            path.unlink()
            changed.save(path.with_suffix(suffix), **options)

    return apply


def as_ink_on_nothing(image):
    return Image.merge("LA", [Image.new("L", image.size, 0), image.point(lambda x: 255 - x)])


def turned_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


UNTIDY = {
    "litter": litter,
    "nested": nest,
    "linked": link_in_a_circle,
    "placeholder": add_empty_placeholder,
    "upper case": resaved(lambda image: image, ".PNG"),
    "bitmap": resaved(lambda image: image, ".Bmp"),
    "rgb": resaved(lambda image: image.convert("RGB")),
    "rgba": resaved(lambda image: image.convert("RGBA")),
    "palette": resaved(lambda image: image.convert("P")),
    "cmyk": resaved(lambda image: image.convert("CMYK"), ".tif"),
    "transparent": resaved(as_ink_on_nothing),
    "16 bits": resaved(lambda image: Image.fromarray(np.array(image, np.uint16) * 257)),
    "32 bits": resaved(lambda image: image.convert("I"), ".tiff"),
    "float": resaved(lambda image: Image.fromarray(np.array(image, np.float32) / 255), ".tiff"),
    "exif": resaved(lambda image: image.transpose(Image.Transpose.ROTATE_90), exif=turned_exif()),
}


@pytest.mark.parametrize("kind", UNTIDY)
def test_untidy_folder_equals_the_clean_one(files, kind):
    clean = contents("shots")
    UNTIDY[kind](files / "shots")
    assert contents("shots") == clean


def test_mixed_sizes_reach_the_size_of_the_model(files):
    Image.new("RGB", (300, 41), (90, 90, 90)).save("shots/0/a.png")
    assert (0, bytes([90] * 256)) in contents("shots")


def test_class_names_match_across_case_accents_and_spaces(tmp_path, shots, write_folder):
    classes = ("Crème brûlée", "golf ball", "10")
    saved = (unicodedata.normalize("NFD", "crème BRÛLÉE"), "Golf_Ball ", "10")
    clean = write_folder(tmp_path / "clean", replace(shots, classes=classes))
    untidy = write_folder(tmp_path / "untidy", replace(shots, classes=saved))
    assert contents(untidy, classes) == contents(clean, classes)


def test_a_class_missing_from_the_test_set_shifts_no_other(files, source):
    whole = degnet.evaluate(source, "shots").per_class
    shutil.rmtree("shots/0")
    assert degnet.evaluate(source, "shots").per_class == whole | {"0": None}


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("path,label\n", "{path},{label}\n"),
        ("", "{path},{label}\n"),
        ("\ufeffPath;Label\r\n", "{path};{label}\r\n"),
        ("sep=;\nfile;class\n", "{path};{label};;\n;;\n"),
        ("My photos, May\n\nid\tLabel\tFile name\n", "1\t{label}\t{path}\n"),
        ('"image_path", "label"\n', '"{windows}", " {label} "\n\n'),
    ],
)
def test_list_as_spreadsheets_save_it_equals_the_folder(files, header, line):
    paths = [path.relative_to(files) for path in files.glob("shots/*/*")]
    lines = [
        line.format(path=path, label=path.parent.name, windows="\\".join(path.parts))
        for path in paths
    ]
    (files / "list.csv").write_bytes((header + "".join(lines)).encode())
    assert contents("list.csv") == contents("shots")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"path,label\nnone.png,0\n", "line 2: there is no file 'none.png'"),
        (b"path,label\nprinted.npz,\n", "has no label"),
        (b"printed.npz,0\nprinted.npz,1\n", "two labels"),
        (b"path,label\n", "lists no images"),
        ("é.png,0".encode("cp1252"), "not UTF-8"),
    ],
)
def test_faulty_list_names_the_cause(files, content, cause):
    (files / "list.csv").write_bytes(content)
    with pytest.raises(DegnetError, match=cause):
        degnet.load_images("list.csv")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("names.txt", "\ufeffzebra \r\n\r\nant\r\n"),
        ("names.json", '["zebra", "ant"]'),
        ("names.json", '{"ant": 1, "zebra": 0}'),
        ("names.json", '{"1": "ant", "0": "zebra"}'),
        ("names.json", '{"01": "ant", "00": "zebra"}'),
    ],
)
def test_class_names_keep_the_order_of_the_outputs(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_class_names(tmp_path / name) == ["zebra", "ant"]


def test_an_oversized_image_is_refused(files, monkeypatch):
    monkeypatch.setitem(LIMITS, "pixels in an image", 255)
    with pytest.raises(DegnetError, match="256 pixels in an image"):
        degnet.load_images("shots").pixels(Shape(16, 1))


@pytest.mark.filterwarnings("error")
def test_pillows_size_warning_is_silenced_for_our_reading_alone(files, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 200)
    assert len(degnet.load_images("shots").pixels(Shape(16, 1))) == 9
    with pytest.raises(Image.DecompressionBombWarning):
        Image.open(io.BytesIO(next(files.glob("shots/0/*")).read_bytes()))


def test_tensors_and_datasets_serve_as_shots(files, source, shots, brief, same_weights):
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import ToTensor

    def adapted(given):
        return degnet.adapt(source, given, "ft", settings=brief("ft"), device="cpu")

    expected = adapted("shots")
    for given in [
        shots,
        (shots.images, shots.labels),
        [list(shots.images), shots.labels],
        (shots.images[:, 0].numpy() / 255, shots.labels.tolist()),
        torch.utils.data.TensorDataset(shots.images, shots.labels),
        ImageFolder("shots"),
        ImageFolder("shots", ToTensor()),
    ]:
        assert same_weights(adapted(given), expected)
    with pytest.raises(DegnetError, match="without normalisation"):
        adapted((shots.images / 127.5 - 1, shots.labels))


def test_draws_are_seeded_balanced_and_nested(handwritten):
    drawn = handwritten.drawn(4, seed=1)
    assert handwritten.take(drawn).counts() == [4, 4, 4]
    assert drawn.equal(handwritten.drawn(4, seed=1))
    assert not drawn.equal(handwritten.drawn(4, seed=2))
    assert drawn[handwritten.drawn(2, seed=1)].all()


@pytest.mark.parametrize("channels", [1, 3])
def test_a_large_photo_shrinks_as_in_an_exported_model(channels):
    seeded = torch.Generator().manual_seed(0)
    photo = torch.randint(256, (1, 705, 1000, 3), dtype=torch.uint8, generator=seeded)
    photo, shape = photo.permute(0, 3, 1, 2), Shape(37, channels)
    assert conform(photo, shape).equal(resample(photo, shape).byte())


@pytest.mark.parametrize(("room", "held"), [(9 * 256, True), (9 * 256 - 1, False)])
def test_test_images_are_held_only_while_they_fit(files, monkeypatch, room, held):
    monkeypatch.setattr("degnet.data.images.CACHED_BYTES", room)
    images = degnet.load_images("shots")
    cached = images.cached(SHAPE)
    assert isinstance(cached.images, torch.Tensor) == held
    assert cached.pixels(SHAPE).equal(images.pixels(SHAPE))


@pytest.mark.parametrize("test", ["everything", "everything.npz"])
def test_shots_copied_out_of_the_test_set_are_not_scored(
    cli, files, source, handwritten, write_folder, test
):
    write_folder(files / "everything", handwritten)
    (files / "everything.npz").write_bytes(npz_bytes(handwritten))
    adapt = "adapt source.safetensors shots --method wa --out out.safetensors --json --test"
    assert "all are shots" in cli(f"{adapt} shots", status=2).err
    result = cli(f"{adapt} {test}")
    rest = handwritten.take(~handwritten.drawn(3))
    assert result.json["accuracy"] == degnet.evaluate(source, rest).accuracy
    assert "9 of the test images are shots" in result.err


def test_a_run_says_how_many_test_images_were_shots(cli, files):
    run = "run printed.npz handwritten.npz --shots 2 --method wa --set source.steps=1 --json"
    result = cli(f"{run} --test handwritten.npz")
    assert result.json["shots_in_test"] == 6
    assert "6 of the test images are shots" in result.err
    assert "are shots" not in cli(run).err


def test_a_generated_set_never_hides_class_folders(cli, files, source, shots):
    assert "class folders" in cli("generate source.safetensors shots --out shots", status=2).err
    degnet.save_generated(source, shots, ".")
    assert len(degnet.load_images(".")) == 9, "other folders may lie beside it"
    shutil.copy("generated.npz", "shots")
    with pytest.raises(DegnetError, match="class folders '0', '1', '7'"):
        degnet.load_images("shots")


def test_splits_are_not_taken_for_classes(files):
    for split in ("train", "Val", "extra"):
        shutil.copytree("shots", files / "set" / split)
    with pytest.raises(DegnetError, match="holds the splits"):
        degnet.load_images("set")


@pytest.mark.parametrize("heading", ["", "path\n"])
def test_a_list_to_predict_needs_no_labels(files, source, heading):
    paths = sorted(path.relative_to(files).as_posix() for path in files.glob("shots/*/*"))
    (files / "list.txt").write_text(heading + "\n".join(paths))
    assert degnet.predict(source, "list.txt") == degnet.predict(source, "shots")


def test_a_dark_16_bit_pgm_stays_dark(tmp_path):
    for name in ("dark.pgm", "dark.png"):
        Image.fromarray(np.full((16, 16), 250, np.uint16)).save(tmp_path / name)
    assert stack(sorted(tmp_path.iterdir()), SHAPE).unique().tolist() == [1]


def test_thumbnails_resized_together_equal_those_resized_alone():
    seeded = torch.Generator().manual_seed(0)
    sizes = [(3, 20, 31)] * 7 + [(1, 9, 9)] * 5 + [(3, 120, 100)] * 3 + [(3, 20, 31)] * 6
    images = [torch.randint(256, size, dtype=torch.uint8, generator=seeded) for size in sizes]
    assert stack(images, SHAPE).equal(torch.cat([conform(each[None], SHAPE) for each in images]))
