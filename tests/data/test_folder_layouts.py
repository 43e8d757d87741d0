"""Datasets in the shapes that public ones have: which images are trained on, and as what."""

import json

import pytest

from tests.commands import tfdist
from tests.data.image_files import contents, encoded, picture
from tests.data.original_files import offline, write  # noqa: F401
from tfdist.data.prepare import prepare_dataset
from tfdist.spec.labelling import Labelling
from tfdist.spec.run_spec import make_spec
from tfdist.util.errors import InputError

CLASSES = ("ant", "bee", "wasp")
TRAIN, TEST, SPARE = range(12), range(12, 18), range(18, 22)
EVERY = range(18)
PICTURES = [encoded(picture(n)) for n in range(22)]


def fill(pattern, n, start=0):
    """{c} is the class, {k} its number, {n} the image's number, and {i} that within its split."""
    return pattern.format(c=CLASSES[n % 3], k=n % 3, n=n, i=n - start, j=n - start + 1)


def images(pattern, numbers):
    return {fill(pattern, n, numbers[0]): PICTURES[n] for n in numbers}


def rows(name, pattern, numbers, header=None):
    lines = [*filter(None, [header]), *(fill(pattern, n, numbers[0]) for n in numbers)]
    return {name: "\n".join(lines).encode()}


def two(train, test):
    return images(train, TRAIN) | images(test, TEST)


def prepare(tmp_path, files, said=None, dataset="folder", **labelling):
    folder = write(tmp_path / "in", files)
    return prepare_dataset(
        dataset, folder, [].append if said is None else said.append, Labelling(**labelling)
    )


def labelled(numbers, names=CLASSES):
    return {PICTURES[n]: names[n % 3] for n in numbers}


KAGGLE_IMAGENET = (
    two("ILSVRC/Data/CLS-LOC/train/{c}/{c}_{n}.JPEG", "ILSVRC/Data/CLS-LOC/val/val_{j:04}.JPEG")
    | images("ILSVRC/Data/CLS-LOC/test/test_{j:04}.JPEG", SPARE)
    | {"ILSVRC/Annotations/CLS-LOC/val/val_0001.xml": b"<annotation/>"}
    | rows("ILSVRC/ImageSets/CLS-LOC/train_cls.txt", "{c}/{c}_{n} {j}", TRAIN)
    | rows("ILSVRC/ImageSets/CLS-LOC/val.txt", "val_{j:04} {j}", TEST)
    | rows("LOC_train_solution.csv", "{c}_{n},{c} 1 2 3 4", range(5), "ImageId,PredictionString")
    | rows(
        "LOC_val_solution.csv",
        "val_{j:04},{c} 1 2 3 {n} {c} 4 5 6 7",
        TEST,
        "ImageId,PredictionString",
    )
    | rows(
        "LOC_sample_submission.csv", "test_{j:04},ant 1 2 3 4", SPARE, "ImageId,PredictionString"
    )
    | rows("LOC_synset_mapping.txt", "{c} an insect, small", range(3))
)
FLAT_VALIDATION = two("train/{c}/{n}.png", "val/v{i}.png")
POOL = images("images/{c}_{n}.png", EVERY)

SPLIT = {
    "other names": two("training_set/{c}/{n}.png", "test_set/{c}/{n}.png"),
    "unpacked twice": two("seg_train/seg_train/{c}/{n}.png", "seg_test/seg_test/{c}/{n}.png")
    | images("seg_pred/seg_pred/{n}.png", SPARE),
    "one name": two("x/TrainSet/{c}/{n}.png", "x/rest/{c}/{n}.png"),
    "only the test named": two("main/{c}/{n}.png", "Testing/{c}/{n}.png"),
    "classes first": two("{c}/train/{n}.png", "{c}/test/{n}.png"),
    "beside figures": two("set/train/{c}/{n}.png", "set/valid/{c}/{n}.png")
    | images("test/{n}.png", SPARE),
    "beside more to train on": two("train/{c}/{n}.png", "val/{c}/{n}.png")
    | images("extra/{c}/{n}.png", SPARE),
    "a list of splits with no header": images("images/{c}/{n}.png", EVERY)
    | {
        "split.csv": "\n".join(
            fill("{c}/{n}.png," + ("train", "test")[n in TEST], n) for n in EVERY
        ).encode()
    },
    "classes in their own order": FLAT_VALIDATION
    | {
        "classes.txt": b"wasp\nbee\nant",
        "val.txt": "\n".join(f"v{n - 12}.png {2 - n % 3}" for n in TEST).encode(),
    },
    "a table of the validation images": FLAT_VALIDATION
    | rows("truth.csv", "v{i}.png,{c}", TEST, "file,label"),
    "results beside the splits": two("train/{c}/{n}.png", "test/{c}/{n}.png")
    | rows("results.csv", "test/{c}/{n}.png,ant", TEST, "file,label"),
    "Tiny ImageNet": two("train/{c}/images/{n}.JPEG", "val/images/val_{i}.JPEG")
    | images("test/images/test_{i}.JPEG", SPARE)
    | rows("train/ant/ant_boxes.txt", "{n}.JPEG\t0\t1\t5\t6", range(1))
    | rows("val/val_annotations.txt", "val_{i}.JPEG\t{c}\t0\t1\t{n}\t9", TEST)
    | rows("wnids.txt", "{c}", range(3)),
    "Kaggle's ImageNet": KAGGLE_IMAGENET,
    "val.txt of names": FLAT_VALIDATION | rows("val.txt", "v{i}.png {c}", TEST),
    "val.txt of numbers": FLAT_VALIDATION | rows("meta/val.txt", "v{i}.png {k}", TEST),
    "a table of the test images": two("Train/{c}/{n}.png", "Test/{i}.png")
    | rows("Test.csv", "9,{c},Test/{i}.png", TEST, "Width,ClassId,Path"),
    "Food-101": images("images/{c}/{n}.jpg", EVERY)
    | rows("meta/train.txt", "{c}/{n}", TRAIN)
    | rows("meta/test.txt", "{c}/{n}", TEST)
    | rows("meta/classes.txt", "{c}", range(3)),
    "paths with spaces": images("Images/{c}/a b {n}.jpg", EVERY)
    | rows("TrainImages.txt", "{c}/a b {n}.jpg", TRAIN)
    | rows("TestImages.txt", "{c}/a b {n}.jpg", TEST),
    "ids that the splits share": two("train/{i}.png", "test/{i}.png")
    | rows("train.csv", "{i},{i},{c}", TRAIN, ",id,label")
    | rows("test.csv", "{i},{i},{c}", TEST, ",id,label"),
    "one table of both folders": two("train/{n:05}.png", "valid/{n:05}.png")
    | rows("labels.csv", "{n};{c}", EVERY, "Image ID;Species"),
    "split lists and a table": POOL
    | rows("labels.csv", "{c}_{n},{c}", EVERY, "id,label")
    | rows("splits/train.txt", "{c}_{n}", EVERY)
    | rows("splits/val.txt", "{c}_{n}", TEST),
    "a table in each split": two("train/{i}.png", "valid/{i}.png")
    | {
        f"{name}/_classes.csv": b"filename, ant, bee, wasp\n"
        + "\n".join(
            f"{i}.png, {n % 3 == 0:d}, {n % 3 == 1:d}, {n % 3 == 2:d}"
            for i, n in enumerate(numbers)
        ).encode()
        for name, numbers in (("train", TRAIN), ("valid", TEST))
    },
    "paths of another machine": POOL
    | {
        "all.csv": "\n".join(
            [
                "path,label,is_valid",
                *(fill(f"C:\\in\\images\\{{c}}_{{n}}.png,{{c}},{n in TEST}", n) for n in EVERY),
            ]
        ).encode()
    },
}


@pytest.mark.parametrize("layout", SPLIT)
def test_the_given_splits_are_used(tmp_path, layout):
    data = prepare(tmp_path, SPLIT[layout])
    assert (contents(data, "train"), contents(data, "test")) == (labelled(TRAIN), labelled(TEST))
    assert not data.unreadable


UNSPLIT = {
    "ids with no extension": images("train/a{n}.jpg", EVERY)
    | images("test/b{n}.jpg", SPARE)
    | rows("labels.csv", "a{n},{c},seen", EVERY, "id,breed,Notes")
    | rows("sample_submission.csv", "b{n},ant", SPARE, "id,breed"),
    "numbers in both folders": images("train/{j}.png", EVERY)
    | images("test/{j}.png", SPARE)
    | rows("trainLabels.csv", "{j},{c}", EVERY, "id,label")
    | rows("test.csv", "{j}", SPARE, "id"),
    "a sample submission": images("train/{c}/{n}.png", EVERY)
    | images("test/{n}.png", SPARE)
    | rows("sample_submission.csv", "test/{n}.png,{c}", SPARE, "file,species"),
    "folders that are parts": two("part_1/I{n}.jpg", "part_2/I{n}.jpg")
    | rows("metadata.csv", "L{k},I{n},{c}", EVERY, "lesion,image_id,label"),
    "a copy inside": images("set/{c}/{n}.png", EVERY) | images("set/set/{c}/{n}.png", EVERY),
    "a backup": images("train/{c}/{n}.png", EVERY) | images("backup/{c}/{n}.png", TEST),
    "class names by number": images("{c}/{n}.png", EVERY)
    | rows("classes.csv", "{n},x{c}", range(3), "id,name"),
    "a test file with other columns": images("train/a{n}.png", EVERY)
    | images("test/b{n}.png", SPARE)
    | rows("train.csv", "{n},a{n}.png,{c}", EVERY, "id,image,label")
    | rows("test.csv", "{n},b{n}.png", SPARE, "id,image"),
    "a test file with a made-up label": images("train/a{n}.png", EVERY)
    | images("test/b{n}.png", SPARE)
    | rows("train.csv", "a{n},{c}", EVERY, "id,label")
    | rows("test.csv", "b{n},0", SPARE, "id,label"),
    "ids of the training folder": images("train/{j}.png", EVERY)
    | images("test/{j}.png", SPARE)
    | rows("labels.csv", "{j},{c}", EVERY, "id,label"),
    "credits": images("{c}/{n}.jpg", EVERY) | rows("LICENSE.txt", "{c}/{n}.jpg CC-BY", EVERY),
    "a training log": images("{c}/{n}.jpg", EVERY)
    | rows("log.csv", "{n},0.{n}", EVERY, "epoch,loss"),
    "masks": images("images/{c}/{n}.jpg", EVERY) | images("segmentations/{c}/{n}.png", SPARE),
}


@pytest.mark.parametrize("layout", UNSPLIT)
def test_without_labelled_test_images_some_are_held_out(tmp_path, layout):
    data = prepare(tmp_path, UNSPLIT[layout])
    assert contents(data, "train") | contents(data, "test") == labelled(EVERY)
    assert (data.test_size, data.unreadable) == (1, 0)


@pytest.mark.parametrize(
    "names",
    [
        ("bus", "car", "train"),
        ("bullet_train", "valley", "zebra"),
        ("a", "b", "test_tube"),
        ("image", "table", "text"),
        ("invalid", "other", "valid"),
    ],
)
def test_a_class_may_have_a_splits_name(tmp_path, names):
    data = prepare(tmp_path, {f"{names[n % 3]}/{n}.png": PICTURES[n] for n in EVERY})
    assert contents(data, "train") | contents(data, "test") == labelled(EVERY, names)


UNDECIDED = {
    "no names": (
        two("lernen/{c}/{n}.png", "probe/{c}/{n}.png"),
        "--train-on lernen",
        {"train_on": "lernen"},
    ),
    "labels in names": (
        two("train/{c}.{n}.jpg", "val/{c} ({n}).jpg") | images("test1/{n}.jpg", SPARE),
        "ant, bee and wasp. For those, give --labels names",
        {"labels": "names"},
    ),
    "labels inside names": (
        two("train/{n}x{c}x{n}.jpg", "test/{n}x{c}x.jpg"),
        "names:PATTERN",
        {"labels": "names:x(.*)x"},
    ),
    "Oxford's pets": (
        POOL
        | images("annotations/trimaps/{c}_{n}.png", SPARE)
        | rows("annotations/trainval.txt", "{c}_{n} {k} 1 {n}", TRAIN)
        | rows("annotations/test.txt", "{c}_{n} {k} 1 {n}", TEST),
        "--labels names",
        {"labels": "names"},
    ),
    "several columns": (
        POOL
        | rows("train.csv", "{c}_{n},{c},{n}", TRAIN, "id,dx,size")
        | rows("val.csv", "{c}_{n},{c},{n}", TEST, "id,dx,size"),
        "--labels dx",
        {"labels": "dx"},
    ),
    "several tables": (
        two("train/{n}.png", "test/{n}.png")
        | rows("a.csv", "{n}.png,x{k}", EVERY)
        | rows("b.csv", "{n}.png,{c}", EVERY),
        "--labels a.csv",
        {"labels": "b.csv:2"},
    ),
    "a table that disagrees": (
        two("train/{c}/{n}.png", "test/{c}/{n}.png")
        | rows("credits.csv", "train/{c}/{n}.png,u{i}", TRAIN, "file,author"),
        "--labels folders",
        {"labels": "folders"},
    ),
    "versions": (
        two("big/train/{c}/{n}.png", "big/test/{c}/{n}.png")
        | images("small/train/{c}/{n}.png", SPARE)
        | images("small/test/{c}/{n}.png", SPARE),
        "/in/big",
        {"train_on": "big"},
    ),
    "ages beside the label": (
        POOL
        | rows("train.csv", "{c}_{n},{c},{n}", TRAIN, "id,dx,age")
        | rows("val.csv", "{n},{c}_{n},{c}", TEST, "age,id,dx"),
        "--labels dx",
        {"labels": "dx"},
    ),
    "several folds": (
        images("images/{c}/{n}.png", EVERY)
        | rows("labels/train1.txt", "{c}/{n}.png", TRAIN)
        | rows("labels/train2.txt", "{c}/{n}.png", TEST),
        "--train-on labels/train1.txt",
        {"train_on": "train1.txt", "validate_on": "labels/train2.txt"},
    ),
}


@pytest.mark.parametrize("layout", UNDECIDED)
def test_what_no_rule_decides_is_refused_with_the_flag_that_does(tmp_path, layout):
    files, advice, labelling = UNDECIDED[layout]
    with pytest.raises(InputError) as refusal:
        prepare(tmp_path, files)
    assert advice in refusal.value.fix
    data = prepare(tmp_path, files, **labelling)
    assert (contents(data, "train"), contents(data, "test")) == (labelled(TRAIN), labelled(TEST))


def test_classes_with_like_folders_inside_need_the_flag(tmp_path):
    files = two("{c}/indoors/{n}.png", "{c}/outdoors/{n}.png")
    with pytest.raises(InputError, match="--labels folders"):
        prepare(tmp_path, files)
    data = prepare(tmp_path, files, labels="folders")
    assert contents(data, "train") | contents(data, "test") == labelled(EVERY)


def test_class_numbers_follow_the_training_list_and_are_not_guessed_from_1(tmp_path):
    def numbered(name, pattern, numbers):
        lines = (f"{fill(pattern, n, numbers[0])} {3 - n % 3}" for n in numbers)
        return {name: "\n".join(lines).encode()}

    files = FLAT_VALIDATION | numbered("val.txt", "v{i}.png", TEST)
    with pytest.raises(InputError, match=r"(?s)from 1 to 3.*--validate-on none"):
        prepare(tmp_path, files)
    assert prepare(tmp_path, files, validate_on="none").test_size == 1
    data = prepare(tmp_path, files | numbered("train.txt", "{c}/{n}.png", TRAIN))
    assert contents(data, "test") == labelled(TEST, "321")


@pytest.mark.parametrize(
    ("files", "labelling"),
    [
        (two("{c}/{n}.png", "mine/{c}/{n}.png"), {"validate_on": "mine"}),
        (two("{c}.{n}.png", "check/{c}.{n}.png"), {"validate_on": "check", "labels": "names"}),
        (
            two("a/{n}.png", "b/{n}.png")
            | images("c/{n}.png", SPARE)
            | rows("labels.csv", "{n},{c}", range(22), "id,label"),
            {"train_on": "a", "validate_on": "b"},
        ),
    ],
)
def test_the_named_splits_are_kept_apart(tmp_path, files, labelling):
    data = prepare(tmp_path, files, **labelling)
    assert (contents(data, "train"), contents(data, "test")) == (labelled(TRAIN), labelled(TEST))


def test_copies_of_training_images_among_the_validation_images_are_counted(tmp_path):
    prepare(
        tmp_path,
        images("train/{c}/{n}.png", TRAIN) | images("val/{c}/{n}.png", range(10, 16)),
        said := [],
    )
    assert "Note: validation images that are copies of training images: 2" in said


def test_imagenet_is_read_from_kaggles_top_folder(tmp_path):
    assert contents(prepare(tmp_path, KAGGLE_IMAGENET, dataset="imagenet2012"), "test") == labelled(
        TEST
    )


def test_what_was_found_is_said_every_time(tmp_path):
    for _ in range(2):
        prepare(tmp_path, SPLIT["Tiny ImageNet"], said := [])
        assert (
            "Found 12 training and 6 validation images in 3 classes: ant, bee and wasp. The labels "
            "are from the class folders and column 2 of val_annotations.txt"
        ) in said


@pytest.mark.parametrize(
    ("written", "classes", "note"),
    [
        (("1.10", "1.2", "1.1"), ("1.1", "1.10", "1.2"), "'1.1' and '1.10' are separate classes"),
        (("01", "1.0", "10"), ("1", "10"), "'01' and '1.0' are one class"),
        (("m2", "m²", "x"), ("m2", "x"), "'m2' and 'm²' are one class"),
    ],
)
def test_labels_that_look_alike_get_a_note(tmp_path, written, classes, note):
    table = "\n".join(f"{n}.png,{written[n % 3]}" for n in EVERY).encode()
    data = prepare(tmp_path, images("{n}.png", EVERY) | {"a.csv": table}, said := [])
    assert data.first_classes == classes
    assert f"Note: labels such as {note}" in said


@pytest.mark.parametrize(
    ("labelling", "message"),
    [
        ({"labels": "colour"}, "not a column of labels.csv"),
        ({"train_on": "trian"}, "is not in .* It has test, train"),
        ({"validate_on": "test"}, "has no labels like those"),
    ],
)
def test_a_flag_that_fits_nothing_is_refused(tmp_path, labelling, message):
    with pytest.raises(InputError, match=message):
        prepare(tmp_path, UNSPLIT["ids with no extension"], **labelling)


@pytest.mark.parametrize("pattern", ["names:(", "names:cat"])
def test_a_pattern_needs_a_group(pattern):
    with pytest.raises(InputError, match="Put brackets round the label"):
        make_spec({"labels": pattern})


@pytest.mark.slow
def test_the_flags_reach_a_run(tmp_path):
    folder = write(tmp_path / "in", two("a,b/{c}.{n}.png", "c/{c}.{n}.png"))
    flags = ["--data-dir", folder, "--labels", "names", "--train-on", "a,b", "--validate-on", "c"]
    train = "train --model convnet --dataset folder --batch-size 4 --epochs 1 --format json"
    done = tfdist(train, *flags, out=tmp_path / "out")
    assert "12 training and 6 validation images in 3 classes" in done.stderr
    assert json.loads(done.stdout)["points"][0]["train_examples"] == 12
