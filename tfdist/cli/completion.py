"""Complete values at the tab key. Each list of names is loaded only when it is asked for."""

import os
from collections.abc import Callable, Iterable

import click
from click.shell_completion import (
    BashComplete,
    CompletionItem,
    FishComplete,
    add_completion_class,
    split_arg_string,
)

Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]


def offer(names: Callable[[], Iterable[str]], *, or_path: bool = False) -> Completer:
    """Return a completer for a comma list. With `or_path`, it offers files if no name fits."""

    def complete(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
        *earlier, last = typed.split(",")
        fitting = [name for name in names() if name.startswith(last) and name not in earlier]
        if or_path and not fitting:
            return [CompletionItem(typed, type="file")]
        return [CompletionItem(",".join([*earlier, name])) for name in fitting]

    return complete


def offer_these(*names: str) -> Completer:
    return offer(lambda: names)


def _strategies() -> Iterable[str]:
    from tfdist.spec.strategies import STRATEGY_NAMES

    return STRATEGY_NAMES


def _models() -> Iterable[str]:
    from tfdist.spec.models import MODELS

    return MODELS


def _models_and_blocks() -> Iterable[str]:
    from tfdist.spec.models import BLOCKS, MODELS

    return [*MODELS, *BLOCKS]


def _real_datasets() -> Iterable[str]:
    from tfdist.spec.datasets import DATASETS

    return DATASETS


def _datasets() -> Iterable[str]:
    from tfdist.spec.run_spec import SYNTHETIC

    return [SYNTHETIC, *_real_datasets()]


def _studies() -> Iterable[str]:
    from tfdist.study.study_files import ready_made

    return ready_made()


def _instances() -> Iterable[str]:
    from tfdist.analysis.prices.catalog import shipped_prices

    return [price.name for price in shipped_prices()]


PATHS = offer(list, or_path=True)
STRATEGIES = offer(_strategies)
MODELS = offer(_models, or_path=True)
MODELS_AND_BLOCKS = offer(_models_and_blocks, or_path=True)
DATASETS = offer(_datasets)
REAL_DATASETS = offer(_real_datasets)
STUDIES = offer(_studies, or_path=True)
INSTANCES = offer(_instances)

_BREAKS = (":", "=")


@add_completion_class
class Bash(BashComplete):
    """This completion handles colons, at which bash splits a name such as mirrored:nccl.

    Bash sees three words there, and replaces only what follows the colon.
    """

    def get_completion_args(self) -> tuple[list[str], str]:
        pieces = [*split_arg_string(os.environ["COMP_WORDS"]), ""]
        words: list[str] = []
        for piece in pieces[: int(os.environ["COMP_CWORD"]) + 1]:
            if piece in _BREAKS or (piece and words and words[-1].endswith(_BREAKS)):
                words[-1] += piece
            else:
                words.append(piece)
        return words[1:-1], words[-1]

    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        value = incomplete.partition("=")[2] if incomplete.startswith("--") else incomplete
        kept = value[: value.rfind(":") + 1]
        return [
            CompletionItem(item.value.removeprefix(kept), item.type)
            for item in super().get_completions(args, incomplete)
        ]


@add_completion_class
class Fish(FishComplete):
    """This completion keeps commas, at which click's fish script would cut each offer off."""

    source_template = FishComplete.source_template.replace("string split", "string split --max 1")
