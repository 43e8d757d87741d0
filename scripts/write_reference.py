"""Write the manual's pages of flags and of JSON keys from their declarations.

Run it as `python -m scripts.write_reference` after changing one. A test fails until you have.
"""

import ast
import dataclasses
import inspect
import re
import textwrap
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import click

from tfdist.analysis.allreduce import MessageTiming
from tfdist.analysis.curves import EpochValues
from tfdist.analysis.point import FIRST_PRIVATE_FIELD, Point
from tfdist.analysis.prices.catalog import Price
from tfdist.analysis.rows import row_fields
from tfdist.cli.command_classes import HELP, Command
from tfdist.cli.main import cli
from tfdist.doctor.machine_checks import Check
from tfdist.report.documents import output_rows as rows
from tfdist.spec.anatomy import LayerFacts
from tfdist.study.study_files import load_study, ready_made

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
GENERATED = "<!-- Made by `python -m scripts.write_reference`. Edit the declarations, not this. -->"
_PRIVATE = {"logs", "from_user"}

# Each command's JSON is described by sentences, and by the classes that declare its keys.
KEYS: dict[str, Sequence[str | type]] = {
    "tfdist report": [
        "`train`, `scale` and `run` print the same. The JSON has `points`, each with these keys.",
        Point,
        "Under `--repeats auto` it also has the `tolerance`, the points `wider_than_tolerance`, "
        "and `verdicts`. Each has a `verdict` (`decided`, `equal` or `open`), its `contenders` and "
        "those `beaten`.",
        "With `--per-epoch` the JSON has `epochs`. Each has its run's `series`, `devices`, "
        "`nodes`, `global_batch_size`, `run_id`, `repeat` and `diverged`, and these keys. A run of "
        "`fit` adds each metric under Keras's name, or as `metric_NAME` if that name is taken.",
        EpochValues,
    ],
    "tfdist scale --dry-run": [
        "The JSON has `points` and `runs_to_do`, and the totals `estimated_seconds` and "
        "`estimated_cost_usd` if every run has an estimate. A point has its `strategy`, `mode`, "
        "`model` and `dataset`, each option that varies, any Slurm `script`, and its layout: "
        "`device_type`, `devices`, `nodes`, `workers`, `threads`, `batch_size`, "
        "`global_batch_size`, `servers`, `server_nodes`, and the devices of its `fullest_node` and "
        "`emptiest_node`. These keys follow.",
        rows.PlannedRow,
        rows.ExpenseRow,
    ],
    "tfdist predict": [
        "The JSON has `predictions`, each with these keys. It also has `refused`, each with a "
        "`series`, its `devices`, the `cause` and the `fix`.",
        rows.PredictionRow,
        "With `--backtest`, `scores` gives each `method` its count of `series`, its `mean_error`, "
        "`median_error` and `worst_error`, and the `coverage` of its intervals. Each of "
        "`predictions` then has these keys.",
        rows.HeldOutRow,
    ],
    "tfdist recommend": [rows.Advice, "An option has these keys.", rows.SetUpRow],
    "tfdist shortlist": [
        "The JSON has `estimates`, one for each series and each known GPU that it was not "
        "measured on. They are the rows of the CSV.",
        rows.GpuRow,
        "It also has `options`, which are each series' machines from the best. An option has the "
        "keys above, with the speed of the whole machine, and these.",
        rows.MachineRow,
    ],
    "tfdist diagnose": [
        "The JSON has `timelines`, with a summary of each Horovod timeline, and `points`, each "
        "with these keys. The CSV has a column for each share and each control. For a file, the "
        "JSON has its `timeline` alone.",
        rows.DiagnosisRow,
    ],
    "tfdist allreduce": [
        "The JSON has `points`, each with these keys and its `messages`.",
        rows.FitRow,
        "The CSV has a row for each message, whose keys there begin with `message_`.",
        MessageTiming,
    ],
    "tfdist compare": ["The JSON has `points`, each with these keys.", rows.PairRow],
    "tfdist tune": ["The JSON has `trials`, each with a point's keys and these.", rows.TrialRow],
    "tfdist inspect": [
        "The JSON has the `model`, its `input_shape` and `classes`, and these keys.",
        rows.MemoryRow,
        "Each layer has these, for one example. The JSON also has the counts of the whole model.",
        LayerFacts,
    ],
    "tfdist prices": [
        "The JSON has `prices`. Each has the `name` that `--instance` takes, `usd_per_gpu_hour`, "
        "whether tfdist can run on it (`usable`), whether it is `over_a_year_old`, and these keys.",
        Price,
    ],
    "tfdist doctor": ["The JSON has `checks`, each with its `host` and these keys.", Check],
    "tfdist studies": ["The JSON has `studies`, each with a `name`, `description` and `file`."],
}


def keys_page() -> Iterator[str]:
    yield "# JSON and CSV keys"
    yield _filled(
        "These keys are kept from release to release. A value that is not known is null. A key "
        "marked ± also comes as `KEY_low` and `KEY_high`, the ends of its interval. CSV joins a "
        "list with ` | `, and puts an apostrophe before text that a spreadsheet would run."
    )
    for command, parts in KEYS.items():
        yield f"## {command}"
        for part in parts:
            yield (
                _filled(part) if isinstance(part, str) else _table(("Key", "Meaning"), _keys(part))
            )


def _keys(kind: type) -> Iterator[tuple[str, str]]:
    """Yield each run of fields with the docstring that ends it."""
    for base in filter(dataclasses.is_dataclass, kind.__bases__):
        yield from _keys(base)
    ranged = dict(row_fields(kind)) if dataclasses.is_dataclass(kind) else {}
    declared = ast.parse(inspect.getsource(kind)).body[0]
    assert isinstance(declared, ast.ClassDef)
    names: list[str] = []
    for statement, following in pairwise([*declared.body, None]):
        if not isinstance(statement, ast.AnnAssign):
            continue
        name = ast.unparse(statement.target)
        if kind is Point and name == FIRST_PRIVATE_FIELD:
            break
        if name in _PRIVATE:
            continue
        names.append(f"`{name}`" + " ±" * ranged.get(name, False))
        if isinstance(following, ast.Expr):
            yield ", ".join(names), ast.literal_eval(following.value)
            names = []
    if names:
        raise ValueError(f"{kind.__name__} has no docstring below {names[-1]}.")


def commands_page() -> Iterator[str]:
    yield "# Commands and flags"
    yield _filled(
        "This page has what each command's `--help` and `--help-all` print. The flags of a run are "
        "also the keys of a [study file](studies.md#study-files), and the keywords of "
        "[the Python API](../python.md), with underscores for hyphens."
    )
    of_train: Collection[tuple[str, str]] = ()
    for name, command in _commands("tfdist", cli):
        context = click.Context(command)
        yield f"## {name}"
        yield from map(_prose, inspect.cleandoc(command.help or "").split("\n\n"))
        yield textwrap.indent("\n".join(command.examples), "    ")
        sections = {
            heading: [row for flag in flags if (row := flag.get_help_record(context))]
            for heading, flags in command.sections(context).items()
            if heading != HELP
        }
        every = [row for section in sections.values() for row in section]
        # Five commands take most of the flags of a run, which are listed once.
        shared = [row for row in every if row in of_train] if command.common else []
        for heading, section in sections.items():
            if own := [row for row in section if row not in shared and row[0] != "--help"]:
                flags = ((f"`{flag}`", _with_code(text)) for flag, text in own)
                yield _table((heading, "Meaning"), flags)
        if shared:
            names = ", ".join(f"`{flag.split()[0]}`" for flag, _ in shared)
            which = "." if len(shared) == len(of_train) else f": {names}."
            amount = "every flag" if which == "." else "these flags"
            yield _filled(f"It also takes {amount} of [`tfdist train`](#tfdist-train){which}")
        of_train = of_train or every
    yield "## Ready-made studies"
    yield _filled("`tfdist run NAME` runs one of these. Copy its file to change it.")
    studies = (
        (f"[`{name}`](../../strategies/{path.name})", load_study(path).description)
        for name, path in ready_made().items()
    )
    yield _table(("Name", "What it compares"), studies)


def _commands(name: str, command: click.Command | None) -> Iterator[tuple[str, Command]]:
    assert isinstance(command, Command)
    if not isinstance(command, click.Group):
        yield name, command
        return
    context = click.Context(command)
    for child in command.list_commands(context):
        yield from _commands(f"{name} {child}", command.get_command(context, child))


def _prose(paragraph: str) -> str:
    if paragraph.startswith("\b"):  # Click keeps the lines of such a paragraph as they are.
        return textwrap.indent(textwrap.dedent(paragraph[2:]), "    ")
    return _filled(_with_code(paragraph))


def _with_code(text: str) -> str:
    return re.sub(r"(?<![\w-])--[a-z][\w-]*\w", r"`\g<0>`", text.replace("<", "&lt;"))


def _filled(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), 105, break_on_hyphens=False)


def _table(header: tuple[str, str], body: Iterable[tuple[str, str]]) -> str:
    lines = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in body]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ("---", "---"), *lines))


def pages() -> dict[Path, str]:
    made = {"commands.md": commands_page(), "keys.md": keys_page()}
    return {FOLDER / name: "\n\n".join([GENERATED, *parts]) + "\n" for name, parts in made.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
