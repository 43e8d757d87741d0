"""Start two real ranks on this machine under each of Horovod's controllers, and check their sum."""

import json
import os
import socket
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from tfdist.install.horovod.build_plan import Mpi
from tfdist.install.horovod.detect import SETUP_COMMANDS
from tfdist.spec.entry_points import HOROVOD_PROBE, python_arguments
from tfdist.spec.families.topology import LibraryBuild
from tfdist.util.frameworks import Framework, environ_for
from tfdist.util.logged_commands import log_failure, run_logged

RANKS = 2
EXPECTED_SUM = 3.0  # Rank r contributes r + 1.
TIMEOUT_SECONDS = 300


def self_test(
    install: LibraryBuild,
    mpi: Mpi | None,
    log: Path,
    say: Callable[[str], None],
    framework: Framework = "tensorflow",
) -> tuple[str, ...]:
    """Return the transports that passed, or raise TfdistError as soon as one does not."""
    hosts = f"localhost:{RANKS}"
    launchers = {
        "gloo": [sys.executable, "-P", "-m", "horovod.runner.launch", "--gloo", "-H", hosts]
    }
    if install.mpi and mpi:
        # Unless told, Open MPI refuses root, and refuses more ranks than cores.
        permissive = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-H", hosts]
        launchers["mpi"] = [mpi.mpirun, *(permissive if mpi.is_open_mpi else [])]

    log.write_text("")
    passed: set[str] = set()
    for controller, launcher in launchers.items():
        say(f"Testing {RANKS} ranks under {controller}")
        passed.update(_run_ranks(controller, launcher, log, framework))
    return tuple(sorted(passed))


def _run_ranks(controller: str, launcher: list[str], log: Path, framework: Framework) -> set[str]:
    env = {name: value for name, value in os.environ.items() if not name.startswith("HOROVOD_")}
    env = environ_for(framework, env)
    with tempfile.TemporaryDirectory(prefix="tfdist-self-test-") as folder:
        probe = [sys.executable, *python_arguments(HOROVOD_PROBE), "sum", folder]
        command = [*launcher, "-np", str(RANKS), *probe]
        status = run_logged(command, log, env=env, timeout_seconds=TIMEOUT_SECONDS)
        # The answers are files, because launchers tag and interleave what ranks print.
        answers = [json.loads(path.read_text()) for path in Path(folder).glob("*.json")]

    right = all(controller in sums and set(sums.values()) == {EXPECTED_SUM} for sums in answers)
    if status or len(answers) != RANKS or not right:
        outcome = "did not finish" if status else f"gave {answers} in place of {EXPECTED_SUM} each"
        raise log_failure(
            f"Horovod's self-test failed: {RANKS} ranks under {controller} {outcome}.",
            log,
            _fix(controller, framework),
        )
    return set(answers[0])


def _fix(controller: str, framework: Framework) -> str:
    host = socket.gethostname()
    try:
        socket.getaddrinfo(host, None)
    except OSError:  # Gloo does not check this look-up, and crashes.
        return f"Gloo needs this machine's name, {host}, to have an address. Add it to /etc/hosts."
    without_mpi = ", or leave MPI out with --no-mpi" if controller == "mpi" else ""
    return f"Run `{SETUP_COMMANDS[framework]} --rebuild`{without_mpi}."
