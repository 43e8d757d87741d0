"""Which launcher a site gets, and that a new one needs only a class and a registry entry."""

import json
import os
import sys

import pytest

from tfdist.launch import selection
from tfdist.launch.hosts import Host
from tfdist.launch.nodes.node import send_code
from tfdist.launch.nodes.remote_node import AGENT
from tfdist.launch.remote_launcher import RemoteLauncher
from tfdist.spec.launchers import COMMON_OPTIONS, LAUNCHERS, LauncherInfo
from tfdist.spec.options.site import Site
from tfdist.spec.run_spec import make_spec
from tfdist.spec.strategies import STRATEGIES
from tfdist.study.plan import plan_run
from tfdist.usercode.locate import locate
from tfdist.util.errors import InputError

CLUSTER = {"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 0}}
TF_CONFIG = {"TF_CONFIG": json.dumps(CLUSTER)}
ALLOCATION = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "a,b"}
LONE_RANK = {
    "HOROVOD_RANK": "0",
    "HOROVOD_SIZE": "1",
    "HOROVOD_LOCAL_RANK": "0",
    "HOROVOD_LOCAL_SIZE": "1",
}


@pytest.mark.parametrize(
    ("variables", "options", "family", "expected"),
    [
        ({}, {}, None, "local"),
        ({}, {"hosts": "a,b"}, None, "ssh"),
        ({}, {"launcher": "slurm"}, None, "sbatch"),
        (ALLOCATION, {"launcher": "slurm"}, None, "srun"),
        (ALLOCATION, {}, None, "local"),  # with no srun on PATH
        (ALLOCATION | TF_CONFIG, {"launcher": "slurm"}, None, "external"),
        (TF_CONFIG, {}, None, "external"),
        (TF_CONFIG, {"launcher": "local"}, None, "local"),
        (TF_CONFIG, {"hosts": "a"}, None, "ssh"),
        (LONE_RANK, {}, "horovod", "external"),
        (LONE_RANK, {}, "mirrored", "local"),
    ],
)
def test_the_choice(variables, options, family, expected, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", variables | {"PATH": str(tmp_path)})
    assert (
        selection.find_launcher(Site(**options), family and STRATEGIES[family].topology).name
        == expected
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"launcher": "ssh"}, "has no hosts"),
        ({"launcher": "local", "hosts": "a"}, "--hosts does nothing here.\nIt goes with --hosts"),
        ({"hosts": "a", "partition": "gpu"}, "It goes with --launcher slurm"),
    ],
)
def test_options_that_would_do_nothing_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        selection.find_launcher(Site(**options))


def test_every_option_of_a_site_is_obeyed_by_some_launcher():
    obeyed = {*COMMON_OPTIONS, *(name for info in LAUNCHERS for name in info.options)}
    assert obeyed == set(Site.model_fields)


class ChildLauncher(RemoteLauncher):
    """Its one node is a child process, with a cache of its own."""

    def find_hosts(self):
        return [Host("child", slots=2)]

    def agent_command(self, host):
        return ["env", f"TFDIST_CACHE={self.site.stage_dir}", sys.executable, *AGENT]


def test_a_new_launcher_plans_a_run_and_is_sent_code(monkeypatch, tmp_path):
    entry = LauncherInfo(
        name="child",
        factory=f"{__name__}:ChildLauncher",
        chosen_by=("auto",),
        options=("stage_dir",),
    )
    monkeypatch.setattr(selection, "LAUNCHERS", (entry,))
    monkeypatch.setenv("TFDIST_CACHE", str(tmp_path / "here"))
    (tmp_path / "mine.py").write_text("import empty")
    (tmp_path / "empty.py").touch()
    spec = make_spec({"strategy": "multiworker", "devices": 2, "device_type": "cpu"})

    with selection.open_launcher(Site(stage_dir=tmp_path / "there"), print) as launcher:
        job = plan_run(spec, launcher, print).job
        assert (job.layout.workers, launcher.hosts(job)) == (2, ["child"])
        send_code(launcher.connect(launcher.all_hosts), locate(["mine:build"], tmp_path))

    arrived = {path.name: path.read_text() for path in (tmp_path / "there").rglob("*.py")}
    assert arrived == {"mine.py": "import empty", "empty.py": ""}
