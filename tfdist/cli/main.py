"""Run the `tfdist` command: find the subcommand, and turn errors into an exit status."""

import atexit
import gc
import os
import sys
from pkgutil import resolve_name
from typing import NoReturn

import click
from click.shell_completion import CompletionItem

from tfdist.cli.command_classes import HELP_ALL, Command, Group
from tfdist.cli.streams import check_printed, guard_streams
from tfdist.report.console import printable_lines
from tfdist.spec.version import __version__
from tfdist.util.errors import TfdistError

INTERRUPTED = 130
COMPLETION_VARIABLE = "_TFDIST_COMPLETE"

# Each command has a NAME_command module beside this one, and a line in the help. A module is loaded
# only when its command is given, so that the help answers at once.
COMMANDS = {
    "Measure": {
        "train": ("train", "Train once."),
        "scale": ("train", "Compare strategies, device counts or any other option."),
        "run": ("train", "Run a study file, or a ready-made study by name."),
        "studies": ("studies", "List the ready-made studies."),
        "tune": ("tune", "Find this machine's fastest processes, threads and batch size."),
        "allreduce": ("allreduce", "Measure the latency and bandwidth of the all-reduce alone."),
    },
    "Read the results": {
        "report": ("report", "Show throughput, scaling, accuracy, time and cost."),
        "diagnose": ("diagnose", "Say where each step's time goes, and what to try next."),
        "compare": ("compare", "Compare the speed of two results folders."),
        "merge": ("merge", "Copy the runs of results folders into one, losing none."),
    },
    "Decide what to rent": {
        "shortlist": ("shortlist", "Estimate which GPU machines are worth measuring."),
        "predict": ("predict", "Predict throughput, time and cost on more devices."),
        "recommend": ("recommend", "Name the cheapest or fastest set-up, and its command."),
        "prices": ("prices", "List the cloud prices that --instance takes."),
    },
    "Models and data": {
        "inspect": ("inspect", "Count a model's parameters, operations and memory."),
        "data": ("data", "Prepare a dataset, or preview its augmentation."),
    },
    "Set up": {
        "doctor": ("doctor", "Check this machine, ssh hosts or a Slurm allocation."),
        "setup": ("setup", "Build and install Horovod."),
        "completion": ("completion", "Print the tab-completion script for bash, zsh or fish."),
    },
}
_BY_NAME = {name: entry for group in COMMANDS.values() for name, entry in group.items()}


class _LazyGroup(Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_BY_NAME)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _BY_NAME:
            return None
        module, _ = _BY_NAME[cmd_name]
        command: Command = resolve_name(f"{__package__}.{module}_command:{cmd_name}")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _BY_NAME))
        for purpose, group in COMMANDS.items():
            with formatter.section(purpose):
                formatter.write_dl([(name.ljust(width), line) for name, (_, line) in group.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        commands = [
            CompletionItem(name, help=line)
            for name, (_, line) in _BY_NAME.items()
            if name.startswith(incomplete)
        ]
        return commands + click.Command.shell_complete(self, ctx, incomplete)


@click.group(
    cls=_LazyGroup,
    examples=["tfdist run quickstart --out results", "tfdist report results --html report.html"],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="tfdist")
def cli() -> None:
    """Compare TensorFlow distribution strategies by throughput, time, cost and accuracy.

    Add --help to any command for its options and examples.
    """


def main() -> NoReturn:
    guard_streams()
    if COMPLETION_VARIABLE in os.environ:
        import tfdist.cli.completion  # noqa: F401 (This registers our shells with click.)
    # Looking for garbage among the imports, at exit above all, is a third of a help's time.
    atexit.register(gc.freeze)
    if {"-h", "--help", HELP_ALL} & set(sys.argv):
        gc.disable()
    else:
        from tfdist.util.processes import interrupt_on_termination

        interrupt_on_termination()
    try:
        status = cli.main(prog_name="tfdist", standalone_mode=False)
        check_printed()
        sys.exit(status or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        from tfdist.cli.mistakes import explain

        _fail(explain(error, sys.argv[1:]))
    except TfdistError as error:
        _fail(error)
    except OSError as error:  # A full disk or a vanished mount is no fault in the program.
        _fail(TfdistError(str(error)))
    except (click.Abort, KeyboardInterrupt):
        reruns = any(word.startswith("--rerun") for word in sys.argv)
        how = "it again without --rerun" if reruns else "the same command again"
        click.echo(f"Interrupted. Finished work is kept: to resume, run {how}.", err=True)
        sys.exit(INTERRUPTED)


def _fail(error: TfdistError) -> NoReturn:
    click.echo(f"Error: {printable_lines(str(error))}", err=True)
    sys.exit(error.exit_status)
