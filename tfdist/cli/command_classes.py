"""The classes that every command and flag is made of, so that all of them behave alike."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import click

from tfdist.cli.help_layout import HelpLayout
from tfdist.util.errors import InputError, suggest

Decorator = Callable[[Any], Any]

COMMON = "Common options"
OTHER = "Options"


class Flag(click.Option):
    """An option that is listed under a `section`, and whose help ends with its default."""

    def __init__(self, *names: Any, section: str = OTHER, **settings: Any) -> None:
        if settings.get("default") is not None:
            settings["help"] += f" Default: {settings['default']}."
        if isinstance(settings.get("type"), click.Choice):
            settings["metavar"] = "|".join(settings["type"].choices)
        super().__init__(*names, **settings)
        self.section = section

    def get_help_extra(self, ctx: click.Context) -> "click.types.OptionHelpExtra":
        return {}  # click would add ranges such as [1<=x<=16777216]


def option(*names: str, **settings: Any) -> Decorator:
    return click.option(*names, cls=Flag, **settings)


def together(*decorators: Decorator) -> Decorator:
    """One decorator that adds the flags of them all, in this order."""

    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


class _Context(click.Context):
    def make_formatter(self) -> HelpLayout:
        return HelpLayout(self.terminal_width)


class Command(click.Command):
    """Its help has `examples`, then the flags named in `common`, then the rest by section."""

    context_class = _Context

    def __init__(
        self, *names: Any, examples: Sequence[str], common: Sequence[str] = (), **settings: Any
    ) -> None:
        super().__init__(*names, **settings)
        self.examples = examples
        self.common = common

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            self._check_values_are_given(args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            error.ctx = ctx  # which click leaves out where a value is missing
            raise

    def _check_values_are_given(self, args: Sequence[str]) -> None:
        """Or `--out --diagnose` would write into a folder named --diagnose."""
        flags = {name: one for one in self.params if isinstance(one, Flag) for name in one.opts}
        flags.pop("--sbatch-option", None)  # its values are flags
        for word, following in zip(args, [*args[1:], None], strict=False):
            if word in flags and not flags[word].is_flag and following in (None, *flags):
                raise InputError(f"{word} has no value.", f"{word}: {flags[word].help}")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        assert isinstance(formatter, HelpLayout)
        formatter.write_examples(self.examples)
        for heading, rows in self._sections(ctx).items():
            with formatter.section(heading):
                formatter.write_dl(rows)

    def _sections(self, ctx: click.Context) -> dict[str, list[tuple[str, str]]]:
        flags = {one.opts[0]: one for one in self.get_params(ctx)}
        placed = [(COMMON, flags.pop(name)) for name in self.common]
        placed += [(getattr(one, "section", OTHER), one) for one in flags.values()]
        sections = defaultdict(list)
        for heading, one in placed:
            if isinstance(one, click.Option) and (row := one.get_help_record(ctx)):
                # Only a list so long that it has common flags needs more headings.
                sections[heading if self.common else OTHER].append(row)
        if self.common:
            sections["Help"] = sections.pop(OTHER)
        return sections


class Group(Command, click.Group):
    command_class = Command

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        Command.format_options(self, ctx, formatter)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, names = args[0], self.list_commands(ctx)
        if name in names or ctx.resilient_parsing:
            return super().resolve_command(ctx, args)
        asked = " ".join([ctx.command_path, *args[1:2], f"--{name}"])
        fix = f"Did you mean {asked}?" if name in ("help", "version") else suggest(name, names)
        raise InputError(f"there is no command named {name!r}.", fix)


def command(*examples: str, **settings: Any) -> Callable[[Callable[..., None]], Command]:
    """Make a command of a function. Each example is a whole command line."""
    return click.command(cls=Command, examples=examples, **settings)
