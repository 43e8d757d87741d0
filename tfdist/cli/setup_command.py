"""`tfdist setup` installs the optional parts."""

import click

from tfdist.cli.command_classes import Group, option
from tfdist.report.console import activity


@click.group(cls=Group, examples=["tfdist setup horovod"])
def setup() -> None:
    """Install optional components."""


@setup.command(
    short_help="Build, install and test Horovod.",
    examples=["tfdist setup horovod", "tfdist setup horovod --no-mpi --rebuild"],
)
@option("--mpi/--no-mpi", default=None, help="Insist on MPI, or leave it out. Default: if found.")
@option(
    "--nccl/--no-nccl", default=None, help="Insist on NCCL, or leave it out. Default: if found."
)
@option("--rebuild", is_flag=True, help="Compile again, ignoring any cached build.")
def horovod(mpi: bool | None, nccl: bool | None, rebuild: bool) -> None:
    """Build, install and test Horovod for the installed TensorFlow.

    Gloo is always built, and MPI and NCCL where this machine has them. Compiling takes a few
    minutes, once: the build is cached.
    """
    from tfdist.install.horovod.installer import setup_horovod

    with activity() as say:
        done = setup_horovod(mpi=mpi, nccl=nccl, rebuild=rebuild, say=say)

    install = done.install
    click.echo(f"Horovod {install.version} is ready for TensorFlow {done.tensorflow}.")
    for name, built, untested in (
        ("Gloo", install.gloo, ""),
        ("MPI", install.mpi, "built, not tested: no MPI was found here"),
        ("NCCL", install.nccl, "built, not tested: that takes two GPUs"),
    ):
        state = "two ranks summed correctly" if name.lower() in done.tested else untested
        click.echo(f"  {name:<5} {state if built else 'not built'}")
