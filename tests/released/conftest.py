import os
import shutil
from dataclasses import replace

import pytest

from tests.cluster.conftest import bed, testbed  # noqa: F401 (fixtures)
from tests.machines import FULL_HOROVOD
from tests.released.frozen import FORMAT_1, stored_records, write_model
from tfdist.install.libraries import LIBRARIES
from tfdist.launch.machine import Machine

HARDWARE = ("cpu_model", "cpu_count", "gpu_count")
# The trainer's revision is not among them, since raising it disowns every released run.
PACKAGES = ("python", "tensorflow", "keras")


@pytest.fixture
def released_machine(monkeypatch):
    """This process sees the hardware and libraries that the stored records were made with."""
    then = next(iter(stored_records(FORMAT_1 / "results").values()))["environment"]
    describe = Machine.environment

    def environment(machine, device_type, **keywords):
        now = describe(machine, device_type, **keywords)
        facts = {name: then[name] for name in HARDWARE} | {"variables": {}}
        facts["versions"] = now.versions | {name: then["versions"][name] for name in PACKAGES}
        if device_type == "cpu":
            facts["device_model"] = then["device_model"]
        return now.model_copy(update=facts)

    monkeypatch.setattr(Machine, "environment", environment)
    horovod = replace(LIBRARIES["horovod"], find=lambda: replace(FULL_HOROVOD, nccl=False))
    monkeypatch.setitem(LIBRARIES, "horovod", horovod)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working folder of a user of the release, with a cache of its own."""
    for name in ("results", "own-results", "tune", "mnist"):
        shutil.copytree(FORMAT_1 / name, tmp_path / name)
    shutil.copy(FORMAT_1 / "study.toml", tmp_path)
    write_model(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDIST_CACHE", str(tmp_path / "cache"))
    return tmp_path


@pytest.fixture
def login_node(tmp_path, monkeypatch):
    """Stand-ins for the Slurm commands that only look. squeue prints the file that is returned."""
    (folder := tmp_path / "bin").mkdir()
    (queue := folder / "queue").touch()
    scripts = {
        "sinfo": "echo 'n1|main*|2|(null)'; echo 'n2|main*|2|(null)'",
        "squeue": f"cat '{queue}'",
        "sbatch": "echo 'nothing should be submitted' >&2; exit 1",
    }
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return queue
