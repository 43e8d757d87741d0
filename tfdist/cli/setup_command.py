"""`tfdist setup` installs the optional parts."""

from collections.abc import Callable

import click

from tfdist.cli.command_classes import Group, option
from tfdist.report.console import activity
from tfdist.util.frameworks import FRAMEWORK_TITLES, Framework, find_package


@click.group(cls=Group, examples=["tfdist setup horovod", "tfdist setup torch"])
def setup() -> None:
    """Install optional components."""


def _build_options(command: Callable[..., None]) -> Callable[..., None]:
    either = "Insist on {}, or leave it out. Default: if found."
    for add in (
        option("--rebuild", is_flag=True, help="Compile again, ignoring any cached build."),
        option("--nccl/--no-nccl", default=None, help=either.format("NCCL")),
        option("--mpi/--no-mpi", default=None, help=either.format("MPI")),
    ):
        command = add(command)
    return command


@setup.command(
    short_help="Build, install and test Horovod.",
    examples=["tfdist setup horovod", "tfdist setup horovod --no-mpi --rebuild"],
)
@_build_options
def horovod(mpi: bool | None, nccl: bool | None, rebuild: bool) -> None:
    """Build, install and test Horovod for the installed TensorFlow.

    Gloo is always built, and MPI and NCCL where this machine has them. Compiling takes a few
    minutes, once: the build is cached.
    """
    _set_up_horovod("tensorflow", mpi, nccl, rebuild)


@setup.command(short_help="Install PyTorch, for ddp.", examples=["tfdist setup torch"])
@option("--reinstall", is_flag=True, help="Install it afresh, even if there is one.")
def torch(reinstall: bool) -> None:
    """Install PyTorch, unless this environment has it.

    It goes into a folder of its own, so that its CUDA libraries and TensorFlow's stay apart.
    """
    from tfdist.install.pytorch import setup_torch

    with activity() as say:
        build = setup_torch(reinstall=reinstall, say=say)
    package = find_package("torch", "torch")
    assert package
    devices = "with CUDA" if build.nccl else "for CPUs only"
    click.echo(f"PyTorch {build.version}, built {devices}, is in {package.parent}")


@setup.command(
    "horovod-torch",
    short_help="Build, install and test Horovod for PyTorch.",
    examples=["tfdist setup horovod-torch"],
)
@_build_options
def horovod_torch(mpi: bool | None, nccl: bool | None, rebuild: bool) -> None:
    """Build, install and test Horovod for PyTorch, which is installed first if it is missing.

    It goes into PyTorch's folder, and leaves TensorFlow's Horovod as it is.
    """
    from tfdist.install.pytorch import setup_torch

    with activity() as say:
        setup_torch(reinstall=False, say=say)
    _set_up_horovod("torch", mpi, nccl, rebuild)


def _set_up_horovod(
    framework: Framework, mpi: bool | None, nccl: bool | None, rebuild: bool
) -> None:
    from tfdist.install.horovod.installer import setup_horovod

    with activity() as say:
        done = setup_horovod(mpi=mpi, nccl=nccl, rebuild=rebuild, say=say, framework=framework)

    install, title = done.install, FRAMEWORK_TITLES[framework]
    click.echo(f"Horovod {install.version} is ready for {title} {done.framework_version}.")
    for name, built, untested in (
        ("Gloo", install.gloo, ""),
        ("MPI", install.mpi, "built, not tested: no MPI was found here"),
        ("NCCL", install.nccl, "built, not tested: that takes two GPUs"),
    ):
        state = "two ranks summed correctly" if name.lower() in done.tested else untested
        click.echo(f"  {name:<5} {state if built else 'not built'}")
