"""Choose the images of a folder to validate on, and label them as the training images are."""

from tfdist.data.sources import image_parts
from tfdist.data.sources.folder_contents import FolderContents
from tfdist.data.sources.image_lists import FORMAT_FIX, ImageList
from tfdist.data.sources.image_parts import FolderPart, Labels, ListPart, Part
from tfdist.data.sources.image_tree import Folder
from tfdist.data.sources.split_names import VALIDATING, role_of
from tfdist.spec.labelling import NO_VALIDATION
from tfdist.util.errors import InputError


def validation_part(data: FolderContents, training: Part) -> Part | None:
    if data.labelling.validate_on:
        path = data.named("--validate-on", data.labelling.validate_on)
        if path and path.is_file():
            return _list_part(data, data.must_read(path), training, needed=True)
        if path and not (part := _folder_part(data, Folder(path), training)):
            raise InputError(
                f"{path} has neither class folders nor a list that labels its images.",
                "Name its list instead, or leave out --validate-on.",
            )
        return part if path else None
    if isinstance(training, ListPart) and (data.given_list or training.validating):
        return None
    for role in VALIDATING:
        folders = [f for f in data.structure.validating if (role_of(f.name) or role) == role]
        for folder in folders:
            if part := _folder_part(data, folder, training):
                return part
            data.notes.append(f"{data.short(folder.path)} is not used: it has no labels")
        paths = [] if folders else data.side.paths
        if (images := data.one_of(paths, role)) and (part := _list_part(data, images, training)):
            return part
    return None


def _folder_part(data: FolderContents, folder: Folder, training: Part) -> Part | None:
    """Return the labelled images of a validation folder, or None if it has no labels."""
    inner = data.classes_in(folder)
    listed_first = isinstance(training, ListPart) or not inner.with_images
    for images in data.lists_of(folder) if listed_first else ():
        if part := _list_part(data, images, training):
            return part
    if data.labelling.name_pattern:
        samples = (one.some_images() for one in (data.structure.train, folder))
        known, found = ({training.labels.of(path, ()) for path in one} for one in samples)
        return FolderPart(inner, "test", training.labels) if known & found - {""} else None
    if inner.with_images:
        return FolderPart(inner, "test", image_parts.by_folder([inner], "the class folders"))
    return None


def _list_part(
    data: FolderContents, images: ImageList, training: Part, *, needed: bool = False
) -> Part | None:
    labels = _validation_labels(data, images, training)
    if labels and any(labels.of(row.path, row.cells) for row in images.sample):
        return ListPart(images, "test", labels)
    if needed:
        raise InputError(f"{images.path} gives its images no labels.", FORMAT_FIX)
    return None


def _validation_labels(data: FolderContents, images: ImageList, training: Part) -> Labels | None:
    """Label a validation list in the way that agrees with the training labels."""
    if data.labelling.name_pattern:
        return training.labels
    if training.labels.in_cells:
        return data.labels_in(images)
    classes = sorted(data.structure.train.class_names)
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
