"""What the tab key offers for a value. Each list is loaded only when it is asked for."""

from collections.abc import Callable, Iterable

import click
from click.shell_completion import CompletionItem

Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]


def offer(names: Callable[[], Iterable[str]], *, or_path: bool = False) -> Completer:
    """Complete the last name of a comma list. With `or_path`, a file where no name fits."""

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
