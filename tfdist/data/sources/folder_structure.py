"""Tell whether the folders of a dataset are its splits or its classes."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from tfdist.data.sources.image_tree import Folder
from tfdist.data.sources.split_names import VALIDATING, is_only_a_role, role_of, with_role
from tfdist.util.errors import InputError
from tfdist.util.wording import listed

MOST_SPLITS = 3
"""More folders than this are classes, unless their names say otherwise."""


@dataclass(frozen=True)
class FolderRoles:
    """A FolderRoles says which folders hold the training images, and which may be validated on."""

    top: Folder
    """This is the folder inside any wrappers, which holds the splits or the classes."""
    train: Folder
    validating: Sequence[Folder] = ()
    """The first of these that has labels is used."""
    unused: Sequence[Folder] = ()
    way_down: Sequence[Folder] = field(default=(), kw_only=True)
    """These are the folders from --data-dir down to `top`, in which lists of images may lie."""
    doubt: InputError | None = field(default=None, kw_only=True)
    """This is raised if the folders are to be the classes, since they may as well be splits."""


def find_structure(
    folder: Folder, train: Folder | None = None, *, alone: bool = False
) -> FolderRoles:
    """Return the structure below `folder`. `train` is the training folder, if the user named it.

    A list that was given `alone` may lie among any other folders, which are then not looked at.
    """
    way_down, unused = [folder], []
    if alone:
        return FolderRoles(folder, folder, way_down=way_down)
    while inner := _wrapped(folder):
        unused += [other for other in folder.with_images if other is not inner]
        way_down.append(folder := inner)
    parts = folder.with_images
    if train:
        train = next((part for part in parts if part.path == train.path), train)
    elif not (train := _training_split(parts)):
        return FolderRoles(folder, folder, (), unused, way_down=way_down, doubt=_doubt(folder))
    others = [part for part in parts if not train.path.is_relative_to(part.path)]
    named = [(part.name, part) for part in others]
    validating = [part for role in VALIDATING for part in with_role(named, role)]
    alike = [part for part in others if not role_of(part.name) and _alike(part, train)]
    validating += alike if len(alike) == 1 else []
    unused += [part for part in others if part not in validating]
    return FolderRoles(folder, train, validating, unused, way_down=way_down)


def splits_inside(classes: Sequence[Folder]) -> list[FolderRoles] | None:
    """Return each class's structure if every class holds splits, as cat/train and cat/test."""
    if not all(_training_split(one.with_images) and not one.is_flat for one in classes):
        return None
    return list(map(find_structure, classes))


def _wrapped(folder: Folder) -> Folder | None:
    """Return the one folder that the images are in, beside any of masks or of figures."""
    parts = folder.with_images
    if len(parts) > MOST_SPLITS or any(role_of(part.name) == "train" for part in parts):
        return None
    if len(parts) == 1:
        # A picture of the dataset may lie beside it, and a folder of rejects among flat images.
        return parts[0] if not folder.is_flat or parts[0].class_names else None
    containers = [part for part in parts if part.is_container]
    plain = len(containers) == 1 and not any(is_only_a_role(part.name) for part in parts)
    return containers[0] if plain else None


def _training_split(parts: Sequence[Folder]) -> Folder | None:
    """Return the training folder if `parts` are splits. A name alone does not make them so."""
    named = with_role(((part.name, part) for part in parts), "train")
    nameless = [part for part in parts if not role_of(part.name)]
    held_out = [part for part in parts if role_of(part.name) not in (None, "train")]
    if len(named) == 1:
        train = named[0]
        if any(_alike(part, train) for part in parts if part is not train):
            return train
        if held_out and len(nameless) <= len(parts) / 2:
            return train
        alone = len(parts) == 1 or (train.class_names and len(parts) <= MOST_SPLITS)
        return train if alone and is_only_a_role(train.name) else None
    if not named and len(nameless) == 1:
        rest = nameless[0]
        if any(_alike(part, rest) or is_only_a_role(part.name) for part in held_out):
            return rest
    return None


def _alike(one: Folder, other: Folder) -> bool:
    """Tell whether two folders hold mostly the same classes."""
    ours, theirs = ({name.casefold() for name in part.class_names} for part in (one, other))
    return 2 * len(ours & theirs) > min(len(ours), len(theirs))


def _doubt(folder: Folder) -> InputError | None:
    parts = folder.with_images
    numbered = len({re.sub(r"\d+", "", part.name) for part in parts}) == 1
    named = sum(bool(role_of(part.name)) for part in parts) > len(parts) / 2
    if len(parts) < 2 or not (len(parts) <= MOST_SPLITS or numbered or named):
        return None
    nested = [part for part in parts if part.class_names and not part.unwrapped.is_flat]
    if named:
        why = "they are named as splits, and not one alone as the training split"
    elif any(_alike(nested[0], part) for part in nested[1:]):
        why = f"they hold the same folders, such as {min(nested[0].class_names)}"
    elif 0 < len(nested) < len(parts) <= MOST_SPLITS:
        why = f"only some hold folders, such as {nested[0].name}/{min(nested[0].class_names)}"
    else:
        return None
    candidates = (nested or parts)[: MOST_SPLITS + 1]
    largest = max(candidates, key=lambda part: len(part.some_images()))
    return InputError(
        f"the folders {listed(part.name for part in parts)} of {folder.path} could be splits or "
        f"classes: {why}.",
        f"If they are splits, name the one to train on, as in --train-on "
        f"{shlex.quote(largest.name)}. If they are the classes, give --labels folders.",
    )
