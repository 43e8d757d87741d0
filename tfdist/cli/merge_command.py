"""`tfdist merge` gathers results folders into one."""

from pathlib import Path

import click

from tfdist.cli.command_classes import command
from tfdist.cli.shared_flags import out_option, results_argument
from tfdist.cli.streams import warn
from tfdist.util.wording import counted, printable


@command("tfdist merge from-vm-1 from-vm-2 --out results")
@results_argument("DIR...")
@out_option("The results folder to copy the runs into.")
def merge(paths: tuple[Path, ...], out: Path) -> None:
    """Copy the runs of results folders into one, losing none.

    Runs that share a name are both kept. The folders that are read stay as they are, and the same
    command again copies only what is new.
    """
    from tfdist.results.merging import merge as merge_into
    from tfdist.results.store import Store

    store = Store(out)
    outcomes = merge_into(paths, store, warn)
    copied = outcomes.total() - outcomes["present"]
    lines = [f"Copied {counted(copied, 'run')} to {printable(str(store.root))}."]
    details = {
        "Kept beside another run of the same name": outcomes["beside"],
        "Further along than the copy that was there": outcomes["further"],
        "There already": outcomes["present"],
    }
    click.echo("\n".join(lines + [f"{text}: {n:,}." for text, n in details.items() if n]))
