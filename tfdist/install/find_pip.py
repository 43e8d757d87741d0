"""Find a pip for the running environment, even one that was made without it."""

import importlib.util
import shutil
import sys
import sysconfig
from pathlib import Path

from tfdist.util.errors import InputError
from tfdist.util.logged_commands import log_failure, run_logged


def find_pip(scratch: Path, log: Path) -> list[str]:
    """Return the command that runs pip. A borrowed pip stays in `scratch`, and is not installed."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if wheels := _bundled_wheels():
        return [sys.executable, str(wheels[-1] / "pip")]  # pip runs straight from its wheel.
    if uv := shutil.which("uv"):
        target = scratch / "pip"
        command = [uv, "pip", "install", "--python", sys.executable, "--target", str(target), "pip"]
        if run_logged(command, log):
            raise log_failure("uv could not fetch pip.", log, "Install pip in this environment.")
        return [sys.executable, str(target / "pip")]
    raise InputError(
        "this Python environment has no pip, and neither ensurepip nor uv is there to lend one.",
        "Install pip in it; on Debian or Ubuntu, `apt install python3-venv` is enough.",
    )


def _bundled_wheels() -> list[Path]:
    """Find the pip that `python -m venv` installs. Distributions move it to WHEEL_PKG_DIR."""
    folders = [Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")]
    if moved := sysconfig.get_config_var("WHEEL_PKG_DIR"):
        folders.append(Path(moved))
    return [wheel for folder in folders for wheel in sorted(folder.glob("pip-*.whl"))]
