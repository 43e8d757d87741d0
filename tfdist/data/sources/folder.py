"""Find the images of `--dataset folder`, and decide where their splits and labels come from."""

from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from tfdist.data.listing import Listing
from tfdist.data.sources import image_parts
from tfdist.data.sources.folder_structure import find_structure, splits_inside
from tfdist.data.sources.image_lists import FORMAT_FIX, ImageList
from tfdist.data.sources.image_parts import FolderPart, Labels, ListPart, LooseImages, Part
from tfdist.data.sources.image_tree import Folder
from tfdist.data.sources.side_files import TABLE_SUFFIXES, SideFiles
from tfdist.data.sources.split_names import VALIDATING, Role, role_of, with_role
from tfdist.data.sources.unpack import ARCHIVE_SUFFIX
from tfdist.spec.datasets import DatasetInfo
from tfdist.spec.labelling import FROM_FOLDERS, FROM_NAMES, NO_VALIDATION, Labelling
from tfdist.spec.prepared_data import Split
from tfdist.util.errors import InputError
from tfdist.util.wording import listed

_FOLDER_FIX = (
    "Give --data-dir a folder of train/CLASS/IMAGE and test/CLASS/IMAGE, a folder of CLASS/IMAGE, "
    "or a CSV file of path and label."
)
_SAMPLE = 100_000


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
    return _FolderReading(data_dir, labelling).listing()


class _FolderReading:
    """A _FolderReading applies the rules of "Your own images" in docs/data.md to one folder."""

    def __init__(self, data_dir: Path, labelling: Labelling) -> None:
        self._data_dir, self._labelling = data_dir, labelling
        self._given_list = data_dir if data_dir.is_file() else None
        self._root = Folder(data_dir.parent if self._given_list else data_dir)
        self._structure = find_structure(self._root, alone=bool(self._given_list))
        self._side = SideFiles(self._structure, look=not self._given_list)
        self._train_on = self._named("--train-on", labelling.train_on)
        if self._train_on and self._train_on.is_dir():
            self._structure = find_structure(self._root, Folder(self._train_on))
            self._side = SideFiles(self._structure)
        self._label_file, self._column = self._label_choice()
        self._notes = [f"{self._short(one.path)} is not used" for one in self._structure.unused]

    def listing(self) -> Listing:
        parts = self._splits_inside_classes() or self._parts()
        return LooseImages(self._data_dir, parts, self._notes)

    def _parts(self) -> list[Part]:
        train = self._structure.train
        if images := self._training_list():
            folders = self._structure.validating if images.role != "train" else ()
            folders = () if self._labelling.validate_on else folders
            part: Part = ListPart(images, "train", self._labels_of(images), folders)
        else:
            part = FolderPart(train.unwrapped, "train", self._labels_without_list(train))
        validation = self._validation(part)
        return [part, validation] if validation else [part]

    # What the user has said

    def _named(self, flag: str, text: str | None) -> Path | None:
        if not text or (flag == "--validate-on" and text == NO_VALIDATION):
            return None
        if found := self._find(text):
            return found
        known = [self._short(one.path) for one in self._structure.top.with_images]
        known += map(self._short, self._side.paths)
        there = f" It has {listed(known, most=8)}." if known else ""
        raise InputError(
            f"{flag} {text} is not in {self._root.path}.{there}",
            "Name a folder or a list of images, from --data-dir.",
        )

    def _find(self, text: str) -> Path | None:
        places = [folder.path / text for folder in self._structure.way_down]
        places += [path for path in self._side.paths if path.name == text]
        return next((path for path in places if len(text) < 255 and path.exists()), None)

    def _label_choice(self) -> tuple[Path | None, str | None]:
        """Return the file and the column that --labels names."""
        text = self._labelling.labels
        if not text or text == FROM_FOLDERS or self._labelling.name_pattern:
            return None, None
        for name, column in ((text, None), text.rpartition(":")[::2]):
            if name and (path := self._find(name)) and path.is_file():
                return path, column
        return None, text

    # The training images

    def _training_list(self) -> ImageList | None:
        """Return the list of the training images, or None if their folder stands for itself."""
        train, side = self._structure.train, self._side
        named = self._train_on if self._train_on and self._train_on.is_file() else None
        if path := named or self._given_list:
            return self._must_read(path)
        by_folders = bool(train.class_names) and not self._column
        paths = [p for p in side.paths if side.role(p) in ("train", None)]
        if self._labelling.labels == FROM_FOLDERS or self._labelling.name_pattern:
            paths = [p for p in paths if side.role(p) and train is self._structure.top]
        elif self._label_file:
            paths = [p for p in paths if side.role(p) and train is self._structure.top]
            return self._one_of(paths, "train") or self._must_read(self._label_file)
        elif by_folders and train is not self._structure.top:
            # Other files beside class folders often list only some images, or their boxes.
            tables = [p for p in paths if side.is_table_at_top(p) and side.has_paths(p)]
            paths = tables if not self._has_numbered_validation() else paths
        elif by_folders:  # A text file with no split in its name is more likely a list of credits.
            paths = [p for p in paths if side.role(p) or p.suffix.lower() in TABLE_SUFFIXES]
        return self._one_of(paths, "train") or self._one_of(paths, None)

    def _has_numbered_validation(self) -> bool:
        """Tell whether a flat validation folder has only class numbers, which a list explains."""
        classes = self._structure.train.class_names
        flat = [one for one in self._structure.validating[:1] if not one.class_names]
        lists = [images for folder in flat for images in self._lists_of(folder)]
        named = any(images.column_of(classes) is not None for images in lists)
        return not named and any(images.numbers() for images in lists)

    def _one_of(self, paths: Iterable[Path], role: Role | None) -> ImageList | None:
        """Return the one list of this role. A table comes before a text file."""
        found = [i for p in paths if self._side.role(p) == role and (i := self._side.read(p))]
        found = [images for images in found if role or images.has_more_columns]
        found = [one for one in found if one.path.suffix.lower() in TABLE_SUFFIXES] or found
        plainest = role and with_role(((images.path.stem, images) for images in found), role)
        if len(found := plainest or found) > 1:
            flag = {None: "--labels", "train": "--train-on"}.get(role, "--validate-on")
            names = [self._short(images.path) for images in found]
            raise InputError(
                f"{self._root.path} has several lists of images: {listed(names, most=8)}.",
                f"Name the one that you mean, as in {flag} {names[0]}.",
            )
        return found[0] if found else None

    def _must_read(self, path: Path) -> ImageList:
        if images := self._side.read(path, strict=True):
            return images
        raise InputError(f"{path} does not start as a list of the images there.", FORMAT_FIX)

    # The labels

    def _labels_of(self, images: ImageList) -> Labels:
        if self._labelling.labels == FROM_FOLDERS or self._labelling.name_pattern:
            return self._labels_without_list(self._structure.train)
        if self._label_file in (None, images.path) and (labels := self._labels_in(images)):
            return labels
        if self._label_file:
            other: ImageList | None = self._must_read(self._label_file)
        else:
            tables = [p for p in self._side.paths if p.suffix.lower() in TABLE_SUFFIXES]
            other = self._one_of(
                tables if self._structure.train.class_names else self._side.paths, None
            )
        if other and (labels := self._labels_in(other)):
            return image_parts.by_other_list(other, labels)
        return self._labels_without_list(self._structure.train)

    def _labels_in(self, images: ImageList) -> Labels | None:
        if not (self._column and images.has_more_columns):
            columns = images.label_columns()
            return image_parts.by_columns(images, columns) if columns else None
        if (column := images.column_named(self._column)) is None:
            raise self._unknown_labels(f"a column of {images.path.name}")
        return image_parts.by_columns(images, [column])

    def _labels_without_list(self, train: Folder) -> Labels:
        structure = self._structure
        if pattern := self._labelling.name_pattern:
            return image_parts.by_name(pattern)
        if self._column or self._label_file:
            raise self._unknown_labels("a list's column of labels")
        if not train.class_names:
            raise self._unlabelled(train)
        if structure.doubt and not self._labelling.labels:
            raise structure.doubt
        folders = [train.unwrapped, *(self._classes_in(one) for one in structure.validating)]
        return image_parts.by_folder(folders, "the class folders")

    def _classes_in(self, folder: Folder) -> Folder:
        """Go down through wrappers, but not into a split's only class."""
        classes = self._structure.train.class_names
        while folder is not folder.unwrapped and folder.with_images[0].name not in classes:
            folder = folder.with_images[0]
        return folder

    def _unknown_labels(self, looked_for: str) -> InputError:
        return InputError(
            f"--labels {self._labelling.labels} is not {looked_for}, nor a file of labels in "
            f"{self._root.path}.",
            f"Give {FROM_FOLDERS}, {FROM_NAMES}, a heading, a column number, FILE or FILE:COLUMN.",
        )

    def _unlabelled(self, train: Folder) -> InputError:
        pattern = Labelling(FROM_NAMES).name_pattern
        assert pattern
        labels = [image_parts.by_name(pattern).of(p, ()) for p in islice(train.images(), _SAMPLE)]
        names = sorted(set(labels) - {""})
        cause = f"{train.path} has neither two class folders nor a list that labels its images."
        if 1 < len(names) <= len(labels) / 2:
            fix = f"The file names suggest the classes {listed(names)}. For those, give --labels "
            return InputError(cause, f"{fix}{FROM_NAMES}.")
        more = " Or say where the labels are, with --labels FILE or --labels names:PATTERN."
        return InputError(cause, _FOLDER_FIX + more * bool(labels))

    # The validation images

    def _validation(self, training: Part) -> Part | None:
        if self._labelling.validate_on:
            path = self._named("--validate-on", self._labelling.validate_on)
            if path and path.is_file():
                return self._list_part(self._must_read(path), training, needed=True)
            if path and not (part := self._folder_part(Folder(path), training)):
                raise InputError(
                    f"{path} has neither class folders nor a list that labels its images.",
                    "Name its list instead, or leave out --validate-on.",
                )
            return part if path else None
        if isinstance(training, ListPart) and (self._given_list or training.validating):
            return None
        for role in VALIDATING:
            folders = [f for f in self._structure.validating if (role_of(f.name) or role) == role]
            for folder in folders:
                if part := self._folder_part(folder, training):
                    return part
                self._notes.append(f"{self._short(folder.path)} is not used: it has no labels")
            paths = [] if folders else self._side.paths
            if (images := self._one_of(paths, role)) and (
                part := self._list_part(images, training)
            ):
                return part
        return None

    def _folder_part(self, folder: Folder, training: Part) -> Part | None:
        """Return the labelled images of a validation folder, or None if it has no labels."""
        inner = self._classes_in(folder)
        listed_first = isinstance(training, ListPart) or not inner.with_images
        for images in self._lists_of(folder) if listed_first else ():
            if part := self._list_part(images, training):
                return part
        if self._labelling.name_pattern:
            samples = (islice(one.images(), _SAMPLE) for one in (self._structure.train, folder))
            known, found = ({training.labels.of(path, ()) for path in one} for one in samples)
            return FolderPart(inner, "test", training.labels) if known & found - {""} else None
        if inner.with_images:
            return FolderPart(inner, "test", image_parts.by_folder([inner], "the class folders"))
        return None

    def _lists_of(self, folder: Folder) -> list[ImageList]:
        role = role_of(folder.name) or "validation"
        paths = [p for p in self._side.paths if self._side.role(p) == role]
        paths += [self._label_file] if self._label_file else []
        return [images for path in paths if (images := self._side.read(path, folder))]

    def _list_part(self, images: ImageList, training: Part, *, needed: bool = False) -> Part | None:
        labels = self._validation_labels(images, training)
        if labels and any(labels.of(row.path, row.cells) for row in images.sample):
            return ListPart(images, "test", labels)
        if needed:
            raise InputError(f"{images.path} gives its images no labels.", FORMAT_FIX)
        return None

    def _validation_labels(self, images: ImageList, training: Part) -> Labels | None:
        """Label a validation list in the way that agrees with the training labels."""
        if self._labelling.name_pattern:
            return training.labels
        if training.labels.in_cells:
            return self._labels_in(images)
        classes = sorted(self._structure.train.class_names)
        if any(training.labels.of(row.path, ()) for row in images.sample):
            return training.labels
        if (column := images.column_of(set(classes))) is not None:
            return image_parts.by_columns(images, [column], set(classes))
        if not (numbers := images.numbers()):
            return None
        if min(numbers) != 0 or max(numbers) >= len(classes):
            raise InputError(
                f"{images.path} numbers its classes from {min(numbers)} to {max(numbers)}, and "
                f"nothing says which of the {len(classes):,} class folders each number is.",
                f"Write the folders' names in it, or give --validate-on {NO_VALIDATION}.",
            )
        names = {str(number): name for number, name in enumerate(classes)}
        labels = image_parts.by_columns(images, images.label_columns())
        return image_parts.renamed(labels, names, "counting the sorted class folders from 0")

    def _splits_inside_classes(self) -> Sequence[Part] | None:
        top, train = self._structure.top, self._structure.train
        unsaid = not (self._given_list or any(self._labelling))
        inner = unsaid and train is top and top.class_names and splits_inside(top.with_images)
        if not inner:
            return None
        labels = image_parts.by_folder([top], "the class folders")
        folders: dict[Split, list[Folder]] = {
            "train": [one.train for one in inner],
            "test": [folder for one in inner for folder in one.validating[:1]],
        }
        return [FolderPart(one, split, labels) for split, some in folders.items() for one in some]

    def _short(self, path: Path) -> str:
        return str(path).removeprefix(f"{self._root.path}/")
