"""Hold what is in a --data-dir of loose images, and what the user has said of it."""

from collections.abc import Callable, Iterable
from pathlib import Path

from tfdist.data.sources import image_parts
from tfdist.data.sources.folder_structure import FolderRoles, find_structure
from tfdist.data.sources.image_lists import FORMAT_FIX, ImageList
from tfdist.data.sources.image_parts import Labels
from tfdist.data.sources.image_tree import Folder
from tfdist.data.sources.side_files import TABLE_SUFFIXES, SideFiles
from tfdist.data.sources.split_names import Role, role_of, with_role
from tfdist.spec.labelling import FROM_FOLDERS, FROM_NAMES, NO_VALIDATION, Labelling
from tfdist.util.errors import InputError
from tfdist.util.wording import listed


class FolderContents:
    """FolderContents is what the choices of training and of validation images both start from."""

    def __init__(self, data_dir: Path, labelling: Labelling) -> None:
        self.labelling = labelling
        self.given_list = data_dir if data_dir.is_file() else None
        self.root = Folder(data_dir.parent if self.given_list else data_dir)
        by_folders = labelling.labels == FROM_FOLDERS
        # A list that is given alone may lie among any other folders, which are not looked at.
        self.structure = FolderRoles(self.root, self.root, way_down=[self.root])
        if not self.given_list:
            self.structure = find_structure(self.root, by_folders=by_folders)
        self.side = SideFiles(self.structure, look=not self.given_list)
        self.train_on = self._named("--train-on", labelling.train_on)
        self.validate_on = self._named("--validate-on", labelling.validate_on)
        if self.train_on and self.train_on.is_dir():
            self.structure = find_structure(self.root, self.root.below(self.train_on))
            self.side = SideFiles(self.structure, look=not self.given_list)
        self.label_file, self.column = self._label_choice()
        self.notes: list[str] = []

    def _named(self, flag: str, text: str | None) -> Path | None:
        if not text or (flag == "--validate-on" and text == NO_VALIDATION):
            return None
        if found := self._find(text):
            return found
        known = [self.short(one.path) for one in self.structure.top.with_images]
        known += map(self.short, self.side.paths)
        there = f" It has {listed(known, most=8)}." if known else ""
        raise InputError(
            f"{flag} {text} is not in {self.root.path}.{there}",
            "Name a folder or a list of images, from --data-dir.",
        )

    def _find(self, text: str) -> Path | None:
        places = [folder.path / text for folder in reversed(self.structure.way_down)]
        places += [path for path in self.side.paths if path.name == text]
        return next((path for path in places if len(text) < 255 and path.exists()), None)

    def _label_choice(self) -> tuple[Path | None, str | None]:
        """Return the file and the column that --labels names."""
        text = self.labelling.labels
        if not text or text == FROM_FOLDERS or self.labelling.name_pattern:
            return None, None
        for name, column in ((text, None), text.rpartition(":")[::2]):
            if name and (path := self._find(name)) and path.is_file():
                return path, column
        return None, text

    def one_of(
        self,
        paths: Iterable[Path],
        role: Role | None,
        usable: Callable[[ImageList], bool] | None = None,
    ) -> ImageList | None:
        """Return the one list of this role. A table comes before a text file."""
        found = [i for p in paths if self.side.role(p) == role and (i := self.side.read(p))]
        found = [one for one in found if role or one.has_label_column]
        found = list(filter(usable, found))
        found = [one for one in found if one.path.suffix.lower() in TABLE_SUFFIXES] or found
        plainest = role and with_role(((images.path.stem, images) for images in found), role)
        if len(found := plainest or found) > 1:
            flag = {None: "--labels", "train": "--train-on"}.get(role, "--validate-on")
            names = [self.short(images.path) for images in found]
            raise InputError(
                f"{self.root.path} has several lists of images: {listed(names, most=8)}.",
                f"Name the one that you mean, as in {flag} {names[0]}.",
            )
        return found[0] if found else None

    def must_read(self, path: Path) -> ImageList:
        if images := self.side.read(path, strict=True):
            return images
        raise InputError(f"{path} does not start as a list of the images there.", FORMAT_FIX)

    def lists_of(self, folder: Folder) -> list[ImageList]:
        role = role_of(folder.name) or "validation"
        paths = [p for p in self.side.paths if self.side.role(p) == role]
        return [images for path in paths if (images := self.side.read(path, folder))]

    def labels_in(self, images: ImageList) -> Labels | None:
        if not (self.column and images.has_label_column):
            columns = images.label_columns()
            return image_parts.by_columns(images, columns) if columns else None
        if (column := images.column_named(self.column)) is None:
            raise self.unknown_labels(f"a column of {images.path.name}")
        return image_parts.by_columns(images, [column])

    def classes_in(self, folder: Folder) -> Folder:
        """Go down through wrappers, but not into a split's only class."""
        classes = self.structure.train.class_names
        while folder is not folder.unwrapped and folder.with_images[0].name not in classes:
            folder = folder.with_images[0]
        return folder

    def unknown_labels(self, looked_for: str) -> InputError:
        return InputError(
            f"--labels {self.labelling.labels} is not {looked_for}, nor a file of labels in "
            f"{self.root.path}.",
            f"Give {FROM_FOLDERS}, {FROM_NAMES}, a heading, a column number, FILE or FILE:COLUMN.",
        )

    def short(self, path: Path) -> str:
        return str(path).removeprefix(f"{self.root.path}/")
