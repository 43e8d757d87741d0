"""Build Horovod if needed, install it, and prove that two ranks can add: `tfdist setup horovod`."""

import importlib
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tfdist.install.find_pip import find_pip
from tfdist.install.horovod.build_plan import BuildPlan, check_compiler, plan_build
from tfdist.install.horovod.detect import SETUP_COMMANDS, find_horovod, install_key
from tfdist.install.horovod.selftest import self_test
from tfdist.install.horovod.wheel_build import RUNTIME_NEEDS, build_wheel
from tfdist.install.pytorch import claim_torch_folder
from tfdist.spec.families.topology import LibraryBuild
from tfdist.util.cache import cache_dir, locked_cache
from tfdist.util.errors import InfeasibleError, TfdistError
from tfdist.util.frameworks import Framework
from tfdist.util.gpus import find_gpus
from tfdist.util.logged_commands import log_failure, run_logged


@dataclass(frozen=True)
class HorovodSetup:
    install: LibraryBuild
    framework_version: str
    tested: tuple[str, ...]  # Two ranks summed correctly through these of gloo, mpi and nccl.


def setup_horovod(
    *,
    mpi: bool | None,
    nccl: bool | None,
    rebuild: bool,
    say: Callable[[str], None],
    framework: Framework = "tensorflow",
) -> HorovodSetup:
    """Leave a tested Horovod in the running environment, doing only the steps that are missing.

    For `mpi` and `nccl`, True insists, False leaves it out and None uses it if it is there.
    """
    plan = plan_build(mpi, nccl, say, framework)
    folder = cache_dir() / "horovod" / plan.key
    # All plans share one lock, since two of them would install over each other.
    with locked_cache(folder.parent / "setup.lock", "setting up Horovod", say):
        folder.mkdir(exist_ok=True)
        install = None if rebuild else _already_installed(plan, mpi, nccl)
        if install is None:
            _build_and_install(plan, folder, rebuild, say)
            install = _newly_installed(framework)

        # A pass on a login node says nothing of NCCL on the GPU nodes that share its cache.
        passed = folder / f"passed-{install_key(framework)}-{len(find_gpus().visible)}-gpus"
        tested = tuple(passed.read_text().split()) if passed.exists() else ()
        if not tested:
            tested = self_test(install, plan.mpi, folder / "self-test.log", say, framework)
            passed.write_text(" ".join(tested))
    return HorovodSetup(install, plan.framework_version, tested)


def _already_installed(plan: BuildPlan, mpi: bool | None, nccl: bool | None) -> LibraryBuild | None:
    """Return the installed Horovod, if it has all that the plan has and nothing ruled out."""
    try:
        install = find_horovod(plan.framework)
    except InfeasibleError:
        return None
    lacking = not install.gloo or (plan.mpi and not install.mpi) or (plan.nccl and not install.nccl)
    ruled_out = (install.mpi and mpi is False) or (install.nccl and nccl is False)
    return None if lacking or ruled_out else install


def _build_and_install(
    plan: BuildPlan, folder: Path, rebuild: bool, say: Callable[[str], None]
) -> None:
    wheel = None if rebuild else next(filter(zipfile.is_zipfile, folder.glob("*.whl")), None)
    if wheel is None:
        check_compiler()
    # One environment holds only one Horovod, so PyTorch's goes into its own folder.
    apart = (
        ["--upgrade", "--target", str(claim_torch_folder())] if plan.framework == "torch" else []
    )
    install_log = folder / "install.log"
    install_log.write_text("")
    with tempfile.TemporaryDirectory(prefix="tfdist-horovod-") as scratch:
        pip = find_pip(Path(scratch), install_log)
        if wheel is None:
            (folder / "build.log").write_text("")
            wheel = build_wheel(plan, pip, Path(scratch), folder / "build.log", say)
        say(f"Installing {wheel}")
        # With --no-deps and no --upgrade, pip adds what is missing and changes nothing else.
        for arguments in (RUNTIME_NEEDS, (*apart, "--force-reinstall", str(wheel))):
            if run_logged([*pip, "install", "--no-deps", *arguments], install_log):
                raise log_failure(
                    "Horovod could not be installed.",
                    install_log,
                    "Run this in a virtual environment that you can write to, or try --rebuild.",
                )


def _newly_installed(framework: Framework) -> LibraryBuild:
    importlib.invalidate_caches()
    try:
        return find_horovod(framework)
    except InfeasibleError as error:
        raise TfdistError(
            error.cause, f"Compile it afresh with `{SETUP_COMMANDS[framework]} --rebuild`."
        ) from None
