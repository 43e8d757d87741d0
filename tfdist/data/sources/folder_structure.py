"""Tell whether the folders of a dataset are its splits or its classes."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from tfdist.data.sources.image_tree import Folder
from tfdist.data.sources.split_names import (
    VALIDATING,
    is_only_a_role,
    other_words,
    role_of,
    with_role,
)
from tfdist.util.errors import InputError
from tfdist.util.wording import listed

MOST_SPLITS = 3
MOST_DOMAINS = 10
"""Up to this many folders that hold the same classes may be sources or folds, and not classes."""
_IMAGES = re.compile(r"(jpeg)?images|imgs", re.IGNORECASE)
_CONTAINER = re.compile(rf"{_IMAGES.pattern}|image|img|jpe?g|png|data(set)?", re.IGNORECASE)
_MORE_TRAINING = re.compile(r"aug|backup|bak|copy|extra|more|old|orig|raw|sample", re.IGNORECASE)


@dataclass(frozen=True)
class FolderRoles:
    """A FolderRoles says which folders hold the training images, and which may be validated on."""

    top: Folder
    """This is the folder inside any wrappers, which holds the splits or the classes."""
    train: Folder
    validating: Sequence[Folder] = ()
    """The first of these that has labels is used."""
    others: Sequence[Folder] = ()
    """These hold images too, and are not trained on."""
    way_down: Sequence[Folder] = field(default=(), kw_only=True)
    """These are the folders from --data-dir down to `top`, in which lists of images may lie."""
    doubt: InputError | None = field(default=None, kw_only=True)
    """This is raised if the folders are to be the classes, since they may as well be splits."""


def find_structure(
    folder: Folder, train: Folder | None = None, *, by_folders: bool = False
) -> FolderRoles:
    """Return the structure below `folder`.

    `train` is the training folder if the user named it, and `by_folders` is --labels folders.
    """
    way_down, unused = [folder], []
    if train and _holds_splits(train):
        train = _training_split(train.unwrapped.with_images)
    while inner := _towards(folder, train) if train else _wrapped(folder):
        if by_folders and len(folder.with_images) > 1 and not inner.class_names:
            break
        unused += [other for other in (*folder.with_images, *folder.copies) if other is not inner]
        way_down.append(folder := inner)
    parts = folder.with_images
    unused += folder.copies
    found = train or _training_split(parts)
    if not found or (by_folders and not (train or found.class_names)):
        return FolderRoles(folder, folder, (), unused, way_down=way_down, doubt=_doubt(folder))
    others = [part for part in parts if part is not found]
    named = [(part.name, part) for part in others]
    validating = [part for role in VALIDATING for part in with_role(named, role)]
    nameless = [part for part in others if not role_of(part.name) and _alike(part, found)]
    if len(nameless) == 1 and not _MORE_TRAINING.search(nameless[0].name):
        smaller = len(nameless[0].some_images()) < len(found.some_images())
        validating += nameless if smaller else []
    unused += others + found.unwrapped.copies
    doubt = _doubt(found.unwrapped, named_only=True)
    return FolderRoles(folder, found, validating, unused, way_down=way_down, doubt=doubt)


def splits_inside(classes: Sequence[Folder]) -> list[FolderRoles] | None:
    """Return each class's structure if every class holds splits, as cat/train and cat/test."""
    trains = (None if one.is_flat else _training_split(one.with_images) for one in classes)
    if all(train and not train.class_names for train in trains):
        return list(map(find_structure, classes))
    return None


def _towards(folder: Folder, train: Folder) -> Folder | None:
    """Return the next folder on the way to the one that holds `train` and the other splits."""
    above = train.path.parent
    return next((one for one in folder.subfolders if above.is_relative_to(one.path)), None)


def _wrapped(folder: Folder) -> Folder | None:
    """Return the one folder that the dataset is in, beside any of masks or of figures."""
    parts = folder.with_images
    if len(parts) > MOST_DOMAINS or any(role_of(part.name) == "train" for part in parts):
        return None
    if len(parts) == 1:
        # A picture of the dataset may lie beside it, and a folder of rejects among flat images.
        return parts[0] if not folder.is_flat or parts[0].class_names else None
    if whole := list(filter(_holds_splits, parts)):
        return whole[0] if len(whole) == 1 else None
    nested = [part for part in parts if part.class_names]
    containers = [
        one for one in nested or parts if (_CONTAINER if nested else _IMAGES).fullmatch(one.name)
    ]
    plain = len(parts) <= MOST_SPLITS and not any(is_only_a_role(part.name) for part in parts)
    return containers[0] if plain and len(containers) == 1 else None


def _holds_splits(folder: Folder) -> bool:
    return bool(folder.class_names and _training_split(folder.unwrapped.with_images))


def _training_split(parts: Sequence[Folder]) -> Folder | None:
    """Return the training folder if `parts` are splits. A name alone does not make them so."""
    named = with_role(((part.name, part) for part in parts), "train")
    nameless = [part for part in parts if not role_of(part.name)]
    held_out = [part for part in parts if role_of(part.name) not in (None, "train")]
    if len(named) == 1:
        train = named[0]
        paired = any(other_words(part.name) == other_words(train.name) for part in held_out)
        if paired or any(_alike(part, train) for part in parts if part is not train):
            return train
        alone = len(parts) == 1 or (train.class_names and len(parts) <= MOST_SPLITS)
        return train if alone and (is_only_a_role(train.name) or held_out) else None
    if not named and len(nameless) == 1:
        rest = nameless[0]
        clear = rest.class_names or _CONTAINER.fullmatch(rest.name)
        if any(_alike(part, rest) or (clear and is_only_a_role(part.name)) for part in held_out):
            return rest
    return None


def _alike(one: Folder, other: Folder) -> bool:
    """Tell whether two folders hold mostly the same classes."""
    ours, theirs = ({name.casefold() for name in part.class_names} for part in (one, other))
    return 2 * len(ours & theirs) > min(len(ours), len(theirs))


def _doubt(folder: Folder, *, named_only: bool = False) -> InputError | None:
    """Return the refusal to take the folders inside for classes, if they could be anything else."""
    parts = folder.with_images
    if not 2 <= len(parts) <= MOST_DOMAINS:
        return None
    names = [part.name for part in parts]
    # valid and invalid are two classes.
    roles = [n for n in names if is_only_a_role(n) and f"in{n}" not in names]
    paired = {(role_of(n) == "train", *other_words(n)) for n in names if role_of(n)}
    roles = names if len({one[1:] for one in paired}) < len(paired) else roles
    nested = [part for part in parts if part.class_names and not part.unwrapped.is_flat]
    few = len(parts) <= MOST_SPLITS
    if len(roles) > 1 or (few and not named_only and set(map(role_of, roles)) - {"train"}):
        why = f"{listed(roles)} could name a split"
    elif named_only:
        return None
    elif _hold_the_same(nested, few=few):
        why = f"they hold the same folders, such as {min(nested[0].class_names)}"
    elif few and 0 < len(nested) < len(parts):
        why = f"only some hold folders, such as {nested[0].name}/{min(nested[0].class_names)}"
    else:
        return None
    largest = max(nested or parts, key=lambda part: len(part.some_images()))
    how = f"name the one to train on, as in --train-on {shlex.quote(largest.name)}"
    if _holds_splits(largest) or named_only:
        how = f"give --data-dir the one that you mean, such as {largest.path}"
    return InputError(
        f"the folders {listed(names)} of {folder.path} may not be classes: {why}.",
        f"If they are splits or versions, {how}. If they are the classes, give --labels folders.",
    )


def _hold_the_same(nested: Sequence[Folder], *, few: bool) -> bool:
    alike = [part for part in nested[1:] if _alike(nested[0], part)]
    # Many classes that each hold 1/ and 2/ only number their recordings.
    numbered = bool(nested) and all(name.isdecimal() for name in nested[0].class_names)
    return bool(alike) and (few or (len(alike) == len(nested) - 1 and not numbered))
