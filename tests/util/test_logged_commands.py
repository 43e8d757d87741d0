import sys

import psutil
import pytest

from tfdist.util.logged_commands import run_logged

# Like a launcher, it starts a child in a session of its own.
LAUNCHER = """
import subprocess
child = subprocess.Popen(["sleep", "60"], start_new_session=True)
print(child.pid, flush=True)
child.wait()
"""


def test_a_command_that_overruns_is_stopped_and_fails(tmp_path):
    assert run_logged(["sleep", "60"], tmp_path / "log", timeout_seconds=0.1) != 0
    assert "Stopped after 0.1 s" in (tmp_path / "log").read_text()


def test_an_interrupt_leaves_no_process_behind(tmp_path):
    children = []

    def interrupt(line):
        children.append(psutil.Process(int(line)))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_logged([sys.executable, "-c", LAUNCHER], tmp_path / "log", on_line=interrupt)
    assert not children[0].is_running() or children[0].status() == psutil.STATUS_ZOMBIE
