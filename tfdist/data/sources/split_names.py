"""Tell which split the name of a folder, a file or a row suggests."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal, TypeVar

from tfdist.spec.prepared_data import Split

Role = Literal["train", "validation", "test", "unlabelled"]
Named = TypeVar("Named")

_FILLER = r"(data)?sets?|dat[ae]n?|images?|imgs?|splits?|files|labels?|list|dir|folder"
_SPELLINGS: dict[Role, str] = {
    "train": "train(ings?|val)?|entrenamiento|entrainement|treino|treinamento",
    "validation": "val(id(ate|ation|acion|acao|ierungs?)?)?|dev|eval(uation)?|holdout",
    "test": "test(ing|e)?|prueba",
    "unlabelled": "pred(ict(ions?)?)?|unlabell?ed|inference|submission",
}
_WORDS: dict[Role, re.Pattern[str]] = {
    role: re.compile(rf"({words})({_FILLER})?") for role, words in _SPELLINGS.items()
}
_BEST_FIRST = ("train", "training", "validation", "val", "valid", "dev", "test", "testing")
# Where there is both a validation and a test split, the first is used: the second often has no
# labels, and is not for choosing a recipe by.
VALIDATING: tuple[Role, ...] = ("validation", "test")


def words_of(name: str) -> list[str]:
    """Split a name such as seg_train or TrainImages2 into words."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def role_of(name: str) -> Role | None:
    """Return the split that one of the name's words stands for. train_test_split names none."""
    roles = [role for role, word in _WORDS.items() if any(map(word.fullmatch, words_of(name)))]
    if roles == ["train", "validation"]:
        return "train"
    return roles[0] if len(roles) == 1 else None


def other_words(name: str) -> list[str]:
    """Return the words that say more than which split it is."""
    plain = rf"{_FILLER}|public|private|is"
    return [word for word in words_of(name) if not (role_of(word) or re.fullmatch(plain, word))]


def is_only_a_role(name: str) -> bool:
    """Tell test_set, which can only be a split, from test_tube, which may be a class."""
    return bool(role_of(name)) and not other_words(name)


def with_role(named: Iterable[tuple[str, Named]], role: Role) -> list[Named]:
    """Return what is named as `role`. The plainest name wins, so train comes before train_old."""
    found = [(name.lower(), thing) for name, thing in named if role_of(name) == role]
    best = next((best for best in _BEST_FIRST if any(name == best for name, _ in found)), None)
    return [thing for name, thing in found if best in (name, None)]


def by_split(named: Mapping[str, Named]) -> dict[Split, Named]:
    """Return the parts to train and to validate on, of those that have exactly a split's name."""
    lower = {name.lower(): part for name, part in named.items()}
    found: dict[Split, Named] = {}
    for name in filter(lower.__contains__, _BEST_FIRST):
        found.setdefault("train" if role_of(name) == "train" else "test", lower[name])
    return found
