"""Choose the images of a folder to validate on, and label them as the training images are."""

import unicodedata

from tfdist.data.sources import image_parts
from tfdist.data.sources.folder_contents import FolderContents
from tfdist.data.sources.image_lists import ImageList
from tfdist.data.sources.image_parts import NO_LABEL, FolderPart, Labels, ListPart, Part
from tfdist.data.sources.image_tree import Folder
from tfdist.data.sources.split_names import VALIDATING, role_of
from tfdist.spec.labelling import NO_VALIDATION
from tfdist.util.errors import InputError

FEW_ROWS = 3


def validation_part(data: FolderContents, training: Part) -> Part | None:
    if path := data.validate_on:
        if path.is_file():
            part = _list_part(data, data.must_read(path), training)
        else:
            part = _folder_part(data, data.root.below(path), training)
        if not part:
            raise InputError(
                f"--validate-on {data.labelling.validate_on} has no labels like those of the "
                f"training images, which are from {training.labels.source}.",
                "Name a folder of classes or a list of labels, or leave out --validate-on.",
            )
        return part
    if data.labelling.validate_on:
        return None
    if isinstance(training, ListPart) and (data.given_list or training.validating):
        return None
    for role in VALIDATING:
        folders = [f for f in data.structure.validating if (role_of(f.name) or role) == role]
        for folder in folders:
            if part := _folder_part(data, folder, training):
                return part
            data.notes.append(f"{data.short(folder.path)} is not used: it has no labels")
        paths = [] if folders else data.side.paths
        if images := data.one_of(paths, role):
            if part := _list_part(data, images, training):
                return part
            data.notes.append(f"{data.short(images.path)} is not used: it has no labels")
    return None


def _folder_part(data: FolderContents, folder: Folder, training: Part) -> Part | None:
    """Return the labelled images of a validation folder, or None if it has no labels."""
    inner = data.classes_in(folder)
    listed_first = isinstance(training, ListPart) or not inner.with_images
    for images in data.lists_of(folder) if listed_first else ():
        if part := _list_part(data, images, training):
            return part
    # A table that is named for no split may list this folder too.
    whole = [p for p in data.side.paths if not data.side.role(p) and data.side.is_table_at_top(p)]
    for path in ([data.label_file] if data.label_file else whole) if listed_first else ():
        if (table := data.side.read(path)) and (part := _list_part(data, table, training, folder)):
            return part
    if data.labelling.name_pattern:
        samples = (one.some_images() for one in (data.structure.train, folder))
        known, found = ({training.labels.of(path, ()) for path in one} for one in samples)
        return FolderPart(inner, "test", training.labels) if known & found - {""} else None
    if inner.with_images:
        return FolderPart(inner, "test", image_parts.by_folder([inner]))
    return None


def _list_part(
    data: FolderContents, images: ImageList, training: Part, within: Folder | None = None
) -> Part | None:
    if not (next(images.rows_in(within), None) and (labels := _labels(data, images, training))):
        return None
    given = [labels.of(row.path, row.cells) for row in images.rows_in(within) if not row.fault]
    found = {label for label in given if label.lower() not in NO_LABEL}
    # A competition's test file may have one made-up label in every row.
    made_up = len(found) == 1 and len(given) > FEW_ROWS and labels.headings is not None
    return ListPart(images, "test", labels, within=within) if found and not made_up else None


def _labels(data: FolderContents, images: ImageList, training: Part) -> Labels | None:
    """Label a validation list in the way that agrees with the training labels."""
    headings = training.labels.headings
    if headings and images.header:
        columns = [at for name in headings if (at := images.column_named(name)) is not None]
        columns = columns or [at for at in [images.named_label] if at is not None]
        return image_parts.by_columns(images, columns) if columns else None
    if headings is not None or (data.column and images.path == data.label_file):
        return data.labels_in(images)
    if data.labelling.name_pattern or any(training.labels.of(r.path, ()) for r in images.sample):
        return training.labels
    classes = {unicodedata.normalize("NFC", name) for name in data.structure.train.class_names}
    if numbers := images.numbers():
        names, how = _numbering(data, images, numbers)
        return image_parts.renamed(
            image_parts.by_columns(images, images.label_columns()), names, how
        )
    column = images.column_of(classes)
    return None if column is None else image_parts.by_columns(images, [column], classes)


def _numbering(
    data: FolderContents, images: ImageList, numbers: set[int]
) -> tuple[dict[int, str], str]:
    """Return the class folder that each number stands for, and words for how that is known."""
    classes = sorted(data.structure.train.class_names)
    if all(name.isdecimal() for name in classes):
        names, how = {int(name): name for name in classes}, "as numbers of the class folders"
    else:
        orders = ((path, data.side.first_words(path)) for path in data.side.paths)
        listed = ((path.name, order) for path, order in orders if sorted(order) == classes)
        source, order = next(listed, ("the sorted class folders", classes))
        names, how = dict(enumerate(order)), f"counting {source} from 0"
        names = names if 0 in numbers else {}
    if numbers - names.keys():
        raise InputError(
            f"{images.path} numbers its classes from {min(numbers)} to {max(numbers)}, and "
            f"nothing says which of the {len(classes):,} class folders each number is.",
            f"Write the folders' names in it, or give --validate-on {NO_VALIDATION}.",
        )
    return names, how
