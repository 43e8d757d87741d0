"""Complete values at the tab key."""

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


def offer(
    names: Iterable[str] | Callable[[], Iterable[str]], *, or_path: bool = False
) -> Completer:
    """Return a completer for a comma list. With `or_path`, it offers files if no name fits.

    Names that are slow to find are given as a function, which only the tab key calls.
    """

    def complete(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
        *earlier, last = typed.split(",")
        known = names() if callable(names) else names
        fitting = [name for name in known if name.startswith(last) and name not in earlier]
        if or_path and not fitting:
            return [CompletionItem(typed, type="file")]
        return [CompletionItem(",".join([*earlier, name])) for name in fitting]

    return complete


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
