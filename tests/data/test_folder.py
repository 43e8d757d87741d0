"""Class folders and CSV files, as people really have them."""

import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.data.image_files import class_files, contents, encoded, picture, validation
from tests.data.original_files import offline, snapshot, write  # noqa: F401
from tfdist.data import index
from tfdist.data.images import check_image
from tfdist.data.listing import Item
from tfdist.data.prepare import find_prepared, prepare_dataset
from tfdist.data.streamed import IndexManifest
from tfdist.util.errors import InputError

AGES = [9, 25, 100, 25, 9, 25]


def prepare(path, said=None):
    return prepare_dataset("folder", path, print if said is None else said.append)


def test_splits_labels_and_statistics(tmp_path):
    train, val = class_files(6, "set/Train/"), class_files(2, "set/val/", first=6)
    folder = write(tmp_path / "in", train | val | class_files(3, "set/test/", first=8))
    data = prepare(folder)
    for split, files in (("train", train), ("test", val)):
        assert contents(data, split) == {file: name.split("/")[2] for name, file in files.items()}
    images = np.stack([picture(n) for n in range(6)])
    assert data.shape == (12, 12, 3)
    assert data.mean == pytest.approx(images.mean(axis=(0, 1, 2)))
    assert data.std == pytest.approx(images.std(axis=(0, 1, 2)))


def test_a_tenth_is_held_out_by_content_alone(tmp_path):
    files, said = class_files(40), []
    data = prepare(write(tmp_path / "a", files), said)
    train, test = contents(data, "train"), contents(data, "test")
    assert (len(train), len(test), len(train | test)) == (36, 4, 40)
    assert any("4 of the 40 images are held out" in line for line in said)
    renamed = {f"{name[:4]}{99 - n}.png": file for n, (name, file) in enumerate(files.items())}
    assert contents(prepare(write(tmp_path / "b", renamed)), "test") == test


def test_every_ordinary_kind_of_image_is_read_as_it_looks(tmp_path):
    image = picture(1, (16, 16))
    grey = image.convert("L")
    exif = Image.Exif()
    exif[0x0112] = 6
    best = {"quality": 98, "subsampling": 0}
    kinds = {
        "cmyk.jpg": (encoded(image.convert("CMYK"), "JPEG", **best), image),
        "deep.png": (encoded(Image.fromarray(np.asarray(grey, np.uint16) * 257)), grey),
        "exif.png": (encoded(image, exif=b"Exif\0\0nonsense"), image),
        "grey.JPG": (encoded(grey, "JPEG", **best), grey),
        "more/ü 1.webp": (encoded(image, "WEBP", lossless=True), image),
        "palette.gif": (encoded(image.quantize(), "GIF"), image),
        "png.JPEG": (encoded(image), image),
        "progressive.jpeg": (encoded(image, "JPEG", progressive=True, **best), image),
        "rgba.PNG": (encoded(image.convert("RGBA")), image),
        "scan.tif": (encoded(image, "TIFF"), image),
        "turned.jpg": (encoded(image.rotate(90), "JPEG", exif=exif, **best), image),
        "windows.bmp": (encoded(image, "BMP"), image),
    }
    files = class_files(2, "train/", size=(16, 16))
    files |= {f"test/cat/{name}": content for name, (content, _) in kinds.items()}
    found, _ = validation(prepare(write(tmp_path / "in", files)))
    for got, (name, (_, expected)) in zip(found, kinds.items(), strict=True):
        assert np.abs(got - np.asarray(expected.convert("RGB"))).mean() < 2.5, name


def test_unreadable_files_are_named_every_time_and_litter_is_not(tmp_path):
    bad = {
        "cat/cut.jpg": encoded(picture(0, (64, 64)), "JPEG")[:-100],
        "cat/cut.png": encoded(picture(0))[:-20],
        "dog/empty.jpg": b"",
        "dog/page\x1b.jpg": b"<html>",
    }
    litter = ["cat/._000.png", ".DS_Store", ".cache/x.png", "__MACOSX/cat/0.png", "dog/Thumbs.db"]
    folder = write(
        tmp_path / "in", class_files() | bad | dict.fromkeys([*litter, "dog/a.txt"], b"x")
    )
    (folder / "cat/gone.png").symlink_to("nowhere")
    (folder / "cat/circle").symlink_to(".")
    os.mkfifo(folder / "cat/pipe.png")
    for _ in range(2):
        said = []
        data = prepare(folder, said)
        named = [line.split(":")[0].strip() for line in said if line.startswith("  ")]
        assert named == [
            "cat/cut.jpg",
            "cat/cut.png",
            "cat/gone.png",
            "cat/pipe.png",
            "dog/empty.jpg",
            "dog/page .jpg",
        ]
        assert any("label: 1, such as dog/a.txt" in line for line in said)
    assert data.unreadable == 6
    assert data.fingerprint == prepare(write(tmp_path / "clean", class_files())).fingerprint


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_tensorflow_decodes_whatever_damage_passes_the_check(format):
    whole, generator, passed = encoded(picture(0, (24, 24)), format), np.random.default_rng(0), 0
    cases = [whole[:-cut] for cut in range(1, 20)] + [whole + b"trailer"]
    for _ in range(400):
        damaged = bytearray(whole)
        damaged[generator.integers(len(whole))] = generator.choice(
            [0, 255, generator.integers(256)]
        )
        cases.append(bytes(damaged))
    for content in cases:
        image = check_image(Item(name="", path="", split="train", label="", content=content))
        if not isinstance(image, str):
            passed += 1
            content = image.converted or content
            if tf.io.is_jpeg(content):
                decoded = tf.io.decode_and_crop_jpeg(content, [0, 0, *image.size], 3)
            else:
                decoded = tf.io.decode_png(content, 3)
            assert decoded.shape[:2] == image.size
    assert 0 < passed < len(cases)


def test_small_images_keep_their_size_and_grey_ones_their_one_channel(tmp_path):
    files = {
        n: encoded(Image.open(io.BytesIO(f)).convert("L"))
        for n, f in class_files(size=(10, 14)).items()
    }
    files["cat/odd.png"] = encoded(picture(99, (500, 20)).convert("L"))
    assert prepare(write(tmp_path / "a", files)).shape == (10, 14, 1)
    assert prepare(write(tmp_path / "b", class_files(4, size=(256, 256)))).shape == (224, 224, 3)


def test_the_index_follows_the_files_and_the_fingerprint_only_the_examples(tmp_path):
    folder = write(tmp_path / "in", class_files())
    untouched = snapshot(folder)
    assert find_prepared("folder", folder) is None
    assert not (tmp_path / "cache").exists()
    first = prepare(folder)
    assert (find_prepared("folder", folder), snapshot(folder)) == (first, untouched)
    copy = shutil.copytree(folder, tmp_path / "elsewhere", copy_function=shutil.copy)
    assert prepare(copy).fingerprint == first.fingerprint

    index.rows_path(first.folder, "train").write_bytes(b"damage")
    assert find_prepared("folder", folder) is None
    assert prepare(folder) == first
    (folder / "cat/018.png").rename(folder / "dog/000.png")
    assert prepare(folder).fingerprint != first.fingerprint


def test_an_index_of_format_1_is_still_read():
    folder = Path(__file__).parents[1] / "fixtures/index-1"
    data = IndexManifest.model_validate_json((folder / "manifest.json").read_bytes()).data
    found = contents(data.model_copy(update={"folder": folder}), "train")
    assert {Image.open(io.BytesIO(f)).getpixel((0, 0)): n for f, n in found.items()} == {
        10: "a",
        20: "b",
    }


@pytest.fixture
def faces(tmp_path):
    return write(tmp_path / "in", {f"0{n % 2}/é {n}.png": encoded(picture(n)) for n in range(6)})


def table(row, header="", ending="\n"):
    rows = [row.format(f"0{n % 2}/é {n}.png", age, n) for n, age in enumerate(AGES)]
    return header + ending.join(rows)


@pytest.mark.parametrize(
    "content",
    [
        table("{},{}", "path,label\n").encode(),
        table("{1},{0}").encode(),
        table('"{}";{},0;', "sep=;\r\nFaces, 2020\r\n\r\nBild;Alter;\r\n", "\r\n;;\r\n").encode(
            "cp1252"
        ),
        table("{2}\t{1}.0\t{0}\t1", "\tAge (years)\tfull_path\tgender\n").encode("utf-16"),
        table(" {} , {} ", "File Name , Class\n").replace("/", "\\").encode("utf-8-sig"),
    ],
    ids=["plain", "no header", "German Excel", "pandas", "Windows"],
)
def test_a_csv_of_ages_reads_the_same_however_it_was_saved(faces, content):
    (faces / "ages.csv").write_bytes(content)
    data = prepare(faces)
    assert json.loads((data.folder / index.CLASSES).read_text()) == ["9", "25", "100"]
    expected = {encoded(picture(n)): str(age) for n, age in enumerate(AGES)}
    assert contents(data, "train") | contents(data, "test") == expected
    assert data.unreadable == 0


def test_a_csv_gives_splits_and_names_its_bad_rows(faces):
    rows = ["00/é 0.png,a,train", "01/é 1.png,b,train", "00/é 2.png,a,val", "01/é 3.png,b,test"]
    rows += ["00/é 4.png,NaN,train", "lost.png,a,train", "01/é 5.png,B,train", "Total,7,"]
    (faces / "all.csv").write_text("\n".join(["path,label,split", *rows]))
    said = []
    data = prepare(faces / "all.csv", said)
    assert contents(data, "test") == {encoded(picture(2)): "a"}
    assert (data.train_size, data.classes) == (3, 3)
    assert "3 classes: B, a and b. The labels are from column 'label' of all.csv" in said[1]
    assert "Note: labels such as 'B' and 'b' are separate classes" in said
    assert said[-3:] == [
        "  00/é 4.png (row 6 of all.csv): it has no label",
        "  lost.png (row 7 of all.csv): No such file or directory",
        "  Total (row 9 of all.csv): it is not named as an image",
    ]


PNG = encoded(picture(0))


@pytest.mark.parametrize(
    ("files", "given", "message"),
    [
        ({}, "", "does not exist"),
        ({"cat/1.png": PNG}, "", "neither two class folders"),
        ({"cat/1.png": PNG, "dog/1.png": b"?"}, "", "has 1 class,"),
        ({"cat/1.png": b"?", "dog/1.png": b"?"}, "", r"(?s)no image that can be read.*cat/1\.png"),
        (class_files(2, "train/") | {"val/a/1.png": PNG, "val/b/1.png": PNG}, "", "share no class"),
        ({"set.tar.xz": b"?"}, "set.tar.xz", "Unpack it"),
        ({"a.csv": b"1.png,x", "b.csv": b"1.png,x"}, "", "several lists"),
        ({"a.csv": b"path,sex,height\n1.png,0,180"}, "", "none is clearly the label"),
        ({"a.csv": b"id,label\n1,x"}, "a.csv", "does not start as a list"),
        ({"a.csv": b"path,label,split\n1.png,x,trian"}, "", "row 2 .* 'trian'"),
        ({"a.csv": b'1.png,x\n2.png,"y\n3.png,z\n'}, "", r"row 2 .*\n.* never closed"),
        ({"a.csv": b'1.png,x\n2.png,"y\n3.png,"z"\n'}, "", "row 2 runs on into the rows"),
        ({"a.csv": b"1.png,\x81", "cat/1.png": PNG, "dog/1.png": PNG}, "", "not text"),
    ],
)
def test_what_cannot_be_trained_on_is_refused_and_leaves_no_index(tmp_path, files, given, message):
    with pytest.raises(InputError, match=message):
        prepare(write(tmp_path / "in", files) / given)
    assert not list(tmp_path.glob("cache/**/index*"))
