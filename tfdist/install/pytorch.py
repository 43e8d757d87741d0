"""Find PyTorch, or install it into its own folder: `tfdist setup torch`."""

import importlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from tfdist.install.find_pip import find_pip
from tfdist.install.library_probe import probe_library, stamp_of
from tfdist.spec import entry_points
from tfdist.spec.families.topology import LibraryBuild
from tfdist.util.cache import cache_dir, locked_cache
from tfdist.util.errors import InfeasibleError, InputError
from tfdist.util.frameworks import FOLDER_VARIABLE, find_package, not_installed, torch_folder
from tfdist.util.logged_commands import log_failure, run_logged

TESTED_TORCH = "2.13.0"
_MARK = "made-by-tfdist"


def torch_key() -> str:
    """Return a name that changes whenever PyTorch is replaced."""
    if (package := find_package("torch", "torch")) is None:
        raise not_installed("torch")
    return stamp_of([package / "__init__.py"])


def find_torch() -> LibraryBuild:
    """Return the installed PyTorch, whoever installed it, or raise InfeasibleError."""
    record = cache_dir() / "torch" / "probes" / f"{torch_key()}.json"
    found = probe_library(record, (entry_points.TORCH_PROBE,), "torch")
    if isinstance(found, str):
        raise InfeasibleError(
            f"PyTorch does not load: {found}", "Run `tfdist setup torch --reinstall`."
        )
    return found


def setup_torch(*, reinstall: bool, say: Callable[[str], None]) -> LibraryBuild:
    """Install PyTorch unless one loads already, and leave the environment's packages alone."""
    with locked_cache(cache_dir() / "torch" / "setup.lock", "setting up PyTorch", say):
        if reinstall or find_package("torch", "torch") is None:
            _install(cache_dir() / "torch" / "install.log", say)
    return find_torch()


def claim_torch_folder() -> Path:
    """Make PyTorch's folder, or refuse one that holds files of the user's."""
    folder = torch_folder()
    fix = f"Set {FOLDER_VARIABLE} to a new folder that you can write to."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not (folder / _MARK).exists():
            raise InputError(f"{folder} holds files that tfdist did not put there.", fix)
        (folder / _MARK).touch()
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}.", fix) from None
    return folder


def _install(log: Path, say: Callable[[str], None]) -> None:
    folder = claim_torch_folder()
    log.write_text("")
    say(f"Installing PyTorch {TESTED_TORCH} into {folder}; the log is {log}")
    # The earlier one stays until this one is whole.
    with tempfile.TemporaryDirectory(prefix=".new-", dir=folder) as scratch:
        fresh = Path(scratch, "packages")
        pip = find_pip(Path(scratch), log)
        command = [*pip, "install", "--no-warn-conflicts", "--target", str(fresh)]
        # A CUDA build takes several gigabytes, which a small /tmp would not hold.
        env = os.environ | {"TMPDIR": scratch}
        if run_logged([*command, f"torch=={TESTED_TORCH}"], log, env=env):
            raise log_failure(
                "PyTorch could not be installed.",
                log,
                "Check that pip can reach a package index, and that the disk has 10 GB free.",
            )
        for old in folder.iterdir():
            if old.name not in (_MARK, Path(scratch).name):
                old.rename(Path(scratch, f"old-{old.name}"))
        for new in fresh.iterdir():
            new.rename(folder / new.name)
    importlib.invalidate_caches()
