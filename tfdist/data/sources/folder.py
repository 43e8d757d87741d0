"""Find the images of `--dataset folder`, and choose those to train on and their labels.

"Your own images" in docs/data.md gives the rules.
"""

from collections.abc import Sequence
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
    return LooseImages(data_dir, _splits_inside_classes(data) or _parts(data), data.notes)


def _parts(data: FolderContents) -> list[Part]:
    train = data.structure.train
    if images := _training_list(data):
        folders = data.structure.validating if images.role != "train" else ()
        folders = () if data.labelling.validate_on else folders
        part: Part = ListPart(images, "train", _labels_of(data, images), folders)
    else:
        part = FolderPart(train.unwrapped, "train", _labels_without_list(data, train))
    validation = validation_part(data, part)
    return [part, validation] if validation else [part]


def _splits_inside_classes(data: FolderContents) -> Sequence[Part] | None:
    top, train = data.structure.top, data.structure.train
    unsaid = not (data.given_list or any(data.labelling))
    inner = unsaid and train is top and top.class_names and splits_inside(top.with_images)
    if not inner:
        return None
    labels = image_parts.by_folder([top], "the class folders")
    folders: dict[Split, list[Folder]] = {
        "train": [one.train for one in inner],
        "test": [folder for one in inner for folder in one.validating[:1]],
    }
    return [FolderPart(one, split, labels) for split, some in folders.items() for one in some]


def _training_list(data: FolderContents) -> ImageList | None:
    """Return the list of the training images, or None if their folder stands for itself."""
    train, side = data.structure.train, data.side
    named = data.train_on if data.train_on and data.train_on.is_file() else None
    if path := named or data.given_list:
        return data.must_read(path)
    by_folders = bool(train.class_names) and not data.column
    paths = [p for p in side.paths if side.role(p) in ("train", None)]
    if data.labelling.labels == FROM_FOLDERS or data.labelling.name_pattern:
        paths = [p for p in paths if side.role(p) and train is data.structure.top]
    elif data.label_file:
        paths = [p for p in paths if side.role(p) and train is data.structure.top]
        return data.one_of(paths, "train") or data.must_read(data.label_file)
    elif by_folders and train is not data.structure.top:
        # Other files beside class folders often list only some images, or their boxes.
        tables = [p for p in paths if side.is_table_at_top(p) and side.has_paths(p)]
        paths = tables if not _has_numbered_validation(data) else paths
    elif by_folders:  # A text file with no split in its name is more likely a list of credits.
        paths = [p for p in paths if side.role(p) or p.suffix.lower() in TABLE_SUFFIXES]
    return data.one_of(paths, "train") or data.one_of(paths, None)


def _has_numbered_validation(data: FolderContents) -> bool:
    """Tell whether a flat validation folder has only class numbers, which a list explains."""
    classes = data.structure.train.class_names
    flat = [one for one in data.structure.validating[:1] if not one.class_names]
    lists = [images for folder in flat for images in data.lists_of(folder)]
    named = any(images.column_of(classes) is not None for images in lists)
    return not named and any(images.numbers() for images in lists)


def _labels_of(data: FolderContents, images: ImageList) -> Labels:
    if data.labelling.labels == FROM_FOLDERS or data.labelling.name_pattern:
        return _labels_without_list(data, data.structure.train)
    if data.label_file in (None, images.path) and (labels := data.labels_in(images)):
        return labels
    if data.label_file:
        other: ImageList | None = data.must_read(data.label_file)
    else:
        tables = [p for p in data.side.paths if p.suffix.lower() in TABLE_SUFFIXES]
        other = data.one_of(tables if data.structure.train.class_names else data.side.paths, None)
    if other and (labels := data.labels_in(other)):
        return image_parts.by_other_list(other, labels)
    return _labels_without_list(data, data.structure.train)


def _labels_without_list(data: FolderContents, train: Folder) -> Labels:
    structure = data.structure
    if pattern := data.labelling.name_pattern:
        return image_parts.by_name(pattern)
    if data.column or data.label_file:
        raise data.unknown_labels("a list's column of labels")
    if not train.class_names:
        raise _unlabelled(data, train)
    if structure.doubt and not data.labelling.labels:
        raise structure.doubt
    folders = [train.unwrapped, *(data.classes_in(one) for one in structure.validating)]
    return image_parts.by_folder(folders, "the class folders")


def _unlabelled(data: FolderContents, train: Folder) -> InputError:
    pattern = Labelling(FROM_NAMES).name_pattern
    assert pattern
    labels = [image_parts.by_name(pattern).of(p, ()) for p in train.some_images()]
    names = sorted(set(labels) - {""})
    cause = f"{train.path} has neither two class folders nor a list that labels its images."
    if 1 < len(names) <= len(labels) / 2:
        fix = f"The file names suggest the classes {listed(names)}. For those, give --labels "
        return InputError(cause, f"{fix}{FROM_NAMES}.")
    more = " Or say where the labels are, with --labels FILE or --labels names:PATTERN."
    return InputError(cause, _FOLDER_FIX + more * bool(labels))
