"""Define the classes of every command and flag, so that all parse and show their help alike."""

import re
import shlex
import shutil
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

from tfdist.util.errors import InputError, suggest

Decorator = Callable[[Any], Any]

COMMON = "Common options"
OTHER = "Options"
HELP = "Help"
HELP_ALL = "--help-all"
MAX_HELP_WIDTH = 100
MIN_HELP_COLUMN = 44
"""An option's help goes below its name if the terminal is not this much wider than the names."""

_NO_BREAK_HYPHEN = "\N{NON-BREAKING HYPHEN}"
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"


class Flag(click.Option):
    """A Flag is an option that is listed under a `section`, with its default after its help."""

    def __init__(self, *names: Any, section: str = OTHER, **settings: Any) -> None:
        if settings.get("default") is not None:
            settings["help"] += f" Default: {settings['default']}."
        if isinstance(settings.get("type"), click.Choice):
            settings["metavar"] = "|".join(settings["type"].choices)
        super().__init__(*names, **settings)
        self.section = section

    def get_help_extra(self, ctx: click.Context) -> "click.types.OptionHelpExtra":
        return {}  # Click would add ranges such as [1<=x<=16777216].


def option(*names: str, **settings: Any) -> Decorator:
    return click.option(*names, cls=Flag, **settings)


def together(*decorators: Decorator) -> Decorator:
    """Return one decorator that adds the flags of all `decorators`, in this order."""

    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


class _Formatter(click.HelpFormatter):
    """This is click's formatter, kept from breaking a flag's name at its hyphens."""

    def write_text(self, text: str) -> None:
        super().write_text(text.replace("-", _NO_BREAK_HYPHEN))

    def write_dl(
        self, rows: Iterable[tuple[str, str]], col_max: int = 28, col_spacing: int = 2
    ) -> None:
        rows = [(self._wrap(term), text.replace("-", _NO_BREAK_HYPHEN)) for term, text in rows]
        names = min(max(len(term) for term, _ in rows), col_max)
        super().write_dl(rows, names if self.width - names >= MIN_HELP_COLUMN else 2, col_spacing)

    def write_example(self, example: str) -> None:
        """Write a command line so that it can be pasted, with each flag beside its value."""
        parts = re.split(r" (?=--|>)", example)
        kept = (p.replace(" ", _NO_BREAK_SPACE) if len(p) <= self.width - 6 else p for p in parts)
        self.write("  " + self._wrap(" ".join(kept), " \\") + "\n")

    def getvalue(self) -> str:
        text = super().getvalue().replace(_NO_BREAK_HYPHEN, "-").replace(_NO_BREAK_SPACE, " ")
        return re.sub(r" +\n", "\n", text)

    def _wrap(self, text: str, ending: str = "") -> str:
        """Wrap an indented line between its words, with `ending` before each break."""
        room = self.width - 2 - len(ending)
        if len(text) <= room:
            return text
        lines = textwrap.wrap(
            text, room, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
        return f"{ending}\n  ".join(lines)


class _Context(click.Context):
    def make_formatter(self) -> _Formatter:
        # Left to itself, click never lays help out for fewer than 50 columns.
        columns = min(shutil.get_terminal_size().columns, MAX_HELP_WIDTH)
        return _Formatter(width=self.terminal_width or columns)


class Command(click.Command):
    """A Command's help shows `examples` and its flags.

    If `common` names some flags, --help shows only those, and --help-all the rest by section too.
    """

    context_class = _Context

    def __init__(
        self, *names: Any, examples: Sequence[str], common: Sequence[str] = (), **settings: Any
    ) -> None:
        super().__init__(*names, **settings)
        self.examples = examples
        self.common = common
        if common:
            self.params.append(
                Flag(
                    [HELP_ALL],
                    is_flag=True,
                    is_eager=True,
                    expose_value=False,
                    callback=_show_all_help,
                    help="Show every option and exit.",
                )
            )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args and "--script" in self.common:
            end = args.index("--")
            # What follows is the script's. Without a script, it is a study's name, as for click.
            if any(word.startswith("--script") for word in args[:end]) or args[end + 2 :]:
                args = [*args[:end], f"--script-args={shlex.join(args[end + 1 :])}"]
        if not ctx.resilient_parsing:
            self._check_values_are_given(args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            error.ctx = ctx  # Click leaves it out where a value is missing.
            raise

    def _check_values_are_given(self, args: Sequence[str]) -> None:
        """Refuse a flag with no value, or `--out --diagnose` would write into that folder."""
        flags = {name: one for one in self.params if isinstance(one, Flag) for name in one.opts}
        for name in ("--sbatch-option", "--script-args"):  # Their values are themselves flags.
            flags.pop(name, None)
        for word, following in zip(args, [*args[1:], None], strict=False):
            if word in flags and not flags[word].is_flag and following in (None, *flags):
                raise InputError(f"{word} has no value.", f"{word}: {flags[word].help}")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        assert isinstance(formatter, _Formatter)
        with formatter.section("Examples" if len(self.examples) > 1 else "Example"):
            for example in self.examples:
                formatter.write_example(example)
        sections = self.sections(ctx)
        if self.common and not ctx.meta.get(HELP_ALL):
            sections = {COMMON: sections[COMMON] + sections[HELP]}
        for heading, flags in sections.items():
            with formatter.section(heading):
                formatter.write_dl(filter(None, (one.get_help_record(ctx) for one in flags)))

    def sections(self, ctx: click.Context) -> dict[str, list[click.Option]]:
        """Return every flag under its heading."""
        flags = {one.opts[0]: one for one in self.get_params(ctx) if isinstance(one, click.Option)}
        placed = [(COMMON, flags.pop(name)) for name in self.common]
        placed += [(getattr(one, "section", OTHER), one) for one in flags.values()]
        sections = defaultdict(list)
        for heading, one in placed:
            # Only a list so long that it has common flags needs more headings.
            helps = not one.expose_value and one.is_eager
            sections[(HELP if helps else heading) if self.common else OTHER].append(one)
        return sections


def _show_all_help(ctx: click.Context, _: click.Parameter, given: bool) -> None:
    if given and not ctx.resilient_parsing:
        ctx.meta[HELP_ALL] = True
        click.echo(ctx.get_help())
        ctx.exit()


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
