"""Find the images of `--dataset folder`, and choose those to train on and their labels.

"Your own images" in docs/reference/data.md gives the rules.
"""

import re
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tfdist.data.listing import Listing
from tfdist.data.sources import image_parts
from tfdist.data.sources.folder_contents import FolderContents
from tfdist.data.sources.folder_structure import splits_inside
from tfdist.data.sources.image_lists import ImageList
from tfdist.data.sources.image_parts import FolderPart, Labels, ListPart, LooseImages, Part
from tfdist.data.sources.image_tree import Folder
from tfdist.data.sources.side_files import TABLE_SUFFIXES
from tfdist.data.sources.unpack import ARCHIVE_SUFFIX
from tfdist.data.sources.validation_images import validation_part
from tfdist.spec.datasets import DatasetInfo
from tfdist.spec.labelling import FROM_FOLDERS, FROM_NAMES, Labelling
from tfdist.spec.prepared_data import Split
from tfdist.util.errors import InputError
from tfdist.util.wording import listed

_FOLDER_FIX = (
    "Give --data-dir a folder of train/CLASS/IMAGE and test/CLASS/IMAGE, a folder of CLASS/IMAGE, "
    "or a CSV file of path and label."
)


def find_folder(
    info: DatasetInfo, data_dir: Path | None, may_download: bool, labelling: Labelling
) -> Listing:
    if data_dir is None:
        raise InputError(f"--dataset {info.name} needs --data-dir.", _FOLDER_FIX)
    if ARCHIVE_SUFFIX.search(data_dir.name) and data_dir.is_file():
        raise InputError(
            f"{data_dir} is an archive, and images cannot be streamed from one.",
            "Unpack it, and give --data-dir the folder.",
        )
    data = FolderContents(data_dir, labelling)
    parts = _splits_inside_classes(data) or _parts(data)
    used = [Path(path) for part in parts if data.structure.others for path in part.some_paths()]
    for folder in data.structure.others:
        said = any(note.startswith(f"{data.short(folder.path)} is") for note in data.notes)
        if not (said or any(path.is_relative_to(folder.path) for path in used)):
            data.notes.append(f"{data.short(folder.path)} is not used")
    return LooseImages(data_dir, parts, data.notes)


def _parts(data: FolderContents) -> list[Part]:
    train, held_out = data.structure.train, data.validate_on
    if images := _training_list(data):
        unsaid = not data.labelling.validate_on
        part: Part = ListPart(
            images,
            "train",
            _labels_of(data, images),
            folders=data.structure.validating if images.role != "train" else (),
            within=train if data.train_on and data.train_on.is_dir() else None,
            may_validate=unsaid,
        )
    else:
        labels = _labels_without_list(data)
        part = FolderPart(train.unwrapped, "train", labels, [held_out] if held_out else [])
    if held_out and part.place.is_relative_to(held_out):
        raise InputError(
            f"--validate-on {data.labelling.validate_on} holds the training images.",
            "Name the training images with --train-on, or validate on others.",
        )
    validation = validation_part(data, part)
    return [part, validation] if validation else [part]


def _splits_inside_classes(data: FolderContents) -> Sequence[Part] | None:
    top, labelling = data.structure.top, data.labelling
    if data.given_list or data.train_on or data.validate_on or data.structure.train is not top:
        return None
    unsaid = labelling.labels in (None, FROM_FOLDERS) and top.class_names
    if not (inner := unsaid and splits_inside(top.with_images)):
        return None
    labels = image_parts.by_folder([top])
    folders: dict[Split, list[Folder]] = {
        "train": [one.train for one in inner],
        "test": [f for one in inner for f in one.validating[:1] if not labelling.validate_on],
    }
    return [FolderPart(one, split, labels) for split, some in folders.items() for one in some]


def _training_list(data: FolderContents) -> ImageList | None:
    """Return the list of the training images, or None if their folder stands for itself."""
    train, side = data.structure.train, data.side
    named = data.train_on if data.train_on and data.train_on.is_file() else None
    if path := named or data.given_list:
        return data.must_read(path)
    in_splits = train is not data.structure.top
    paths = [p for p in side.paths if side.role(p) in ("train", None)]
    # These say only which images are trained on.
    splitting = [] if in_splits else [p for p in paths if side.role(p) or "split" in p.name.lower()]
    if data.labelling.labels == FROM_FOLDERS or data.labelling.name_pattern or data.label_file:
        if found := data.one_of(splitting, "train") or _split_table(data, splitting):
            return found
        table = data.must_read(data.label_file) if data.label_file else None
        # Beside class folders, the file may be there for the validation images alone.
        for_validation = table and in_splits and train.class_names and not any(table.rows_in(train))
        return None if for_validation else table
    if not train.class_names or data.column:
        return (
            data.one_of(paths, "train") or _split_table(data, splitting) or data.one_of(paths, None)
        )
    if not in_splits:  # A text file with no split in its name is more likely a list of credits.
        paths = [p for p in paths if side.role(p) or p.suffix.lower() in TABLE_SUFFIXES]
    elif not _has_numbered_validation(data):
        # Other files beside class folders often list only some images, or their boxes.
        paths = [p for p in paths if side.is_table_at_top(p) and side.has_paths(p)]
    outranks = partial(_outranks_folders, data)
    return (
        data.one_of(paths, "train", outranks)
        or _split_table(data, splitting)
        or data.one_of(paths, None, outranks)
    )


def _split_table(data: FolderContents, paths: Sequence[Path]) -> ImageList | None:
    found = filter(None, map(data.side.read, paths))
    return next((images for images in found if images.split_column is not None), None)


def _outranks_folders(data: FolderContents, images: ImageList) -> bool:
    """Tell whether to train on a list and not on the class folders, or refuse if either may do."""
    train = data.structure.train
    if not (images.has_label_column and images.found_in_sample):
        return True
    if not any(images.rows_in(data.root)):  # It reaches its images by another way.
        return True
    rows = list(images.rows_in(train))
    count = len(train.some_images())
    if not rows or (2 * len(rows) < count and not images.names_its_labels):
        cover = f"{len(rows):,} of the images to train on"
        data.notes += [f"{data.short(images.path)} is not used: it lists {cover}"] * bool(rows)
        return False
    if 2 * len(rows) < count and images.role != "train":
        data.notes.append(f"{data.short(images.path)} lists only {len(rows):,} of the images")
    # Folders such as 00 to 99 or part_1 only keep the files of one folder few.
    numbered = len({re.sub(r"\d+", "", name) for name in train.class_names}) == 1
    if images.names_its_labels or numbered or not (labels := data.labels_in(images)):
        return True
    folders = image_parts.by_folder([train.unwrapped])
    pairs = {(labels.of(r.path, r.cells), folders.of(r.path, ())) for r in rows if not r.fault}
    if any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True)):
        raise InputError(
            f"{labels.source} and the class folders of {train.path} label the images differently.",
            f"Choose with --labels {shlex.quote(data.short(images.path))} or --labels folders.",
        )
    return True


def _has_numbered_validation(data: FolderContents) -> bool:
    """Tell whether a flat validation folder has only class numbers, which a list explains."""
    classes = data.structure.train.class_names
    flat = [one for one in data.structure.validating[:1] if not one.class_names]
    lists = [images for folder in flat for images in data.lists_of(folder)]
    named = any(images.column_of(classes) is not None for images in lists)
    return not named and any(images.numbers() for images in lists)


def _labels_of(data: FolderContents, images: ImageList) -> Labels:
    train = data.structure.train
    if data.labelling.labels == FROM_FOLDERS or data.labelling.name_pattern:
        return _labels_without_list(data)
    if data.label_file in (None, images.path) and (labels := data.labels_in(images)):
        return labels
    if data.label_file:
        other: ImageList | None = data.must_read(data.label_file)
    elif train.class_names:
        tables = [p for p in data.side.paths if p.suffix.lower() in TABLE_SUFFIXES]
        other = data.one_of(tables, None, partial(_outranks_folders, data))
    else:
        other = data.one_of(data.side.paths, None)
    if other and (labels := data.labels_in(other)):
        return image_parts.by_other_list(other, labels)
    return _labels_without_list(data)


def _labels_without_list(data: FolderContents) -> Labels:
    structure, train = data.structure, data.structure.train
    if pattern := data.labelling.name_pattern:
        return image_parts.by_name(pattern)
    if (data.column and not data.label_file) or (data.label_file and not structure.validating):
        raise data.unknown_labels("a list's column of labels")
    if not train.class_names:
        raise _unlabelled(train)
    if structure.doubt and not (data.labelling.labels or (data.validate_on and not data.train_on)):
        raise structure.doubt
    folders = [train.unwrapped, *(data.classes_in(one) for one in structure.validating)]
    return image_parts.by_folder(folders)


def _unlabelled(train: Folder) -> InputError:
    pattern = Labelling(FROM_NAMES).name_pattern
    assert pattern
    label_of = image_parts.by_name(pattern).of
    labels = [label_of(p, ()) for p in train.some_images()]
    names = sorted(set(labels) - {""})
    cause = f"{train.path} has neither two class folders nor a list that labels its images."
    if 1 < len(names) <= len(labels) / 2:
        fix = f"The file names suggest the classes {listed(names)}. For those, give --labels "
        return InputError(cause, f"{fix}{FROM_NAMES}.")
    more = " Or say where the labels are, with --labels FILE or --labels names:PATTERN."
    return InputError(cause, _FOLDER_FIX + more * bool(labels))
