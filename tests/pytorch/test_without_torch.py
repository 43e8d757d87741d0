"""What tfdist says and plans of PyTorch needs no PyTorch."""

import importlib.util
import os
import sys

import pytest

from tests import machines
from tfdist.install import pytorch
from tfdist.launch.cluster_environment import detect_member
from tfdist.launch.external import ExternalLauncher
from tfdist.launch.local import LocalLauncher
from tfdist.launch.machine import Machine
from tfdist.spec.cluster import RANK_VARIABLES, Member
from tfdist.spec.families.topology import LibraryBuild
from tfdist.spec.run_spec import make_spec
from tfdist.study.plan import plan_points, plan_run
from tfdist.study.study import Study
from tfdist.util.cuda_environment import cuda_environment
from tfdist.util.errors import InfeasibleError, InputError, TfdistError
from tfdist.util.frameworks import FOLDER_VARIABLE, FRAMEWORK_VARIABLE
from tfdist.util.gpus import Gpu, GpuInventory

# This stands in for pip, and for a PyTorch that answers the probe.
PIP = """
import pathlib, sys
target = pathlib.Path(sys.argv[sys.argv.index("--target") + 1])
(target / "torch").mkdir(parents=True)
(target / "torch/__init__.py").write_text("__version__ = '2.13.0'")
(target / "torch/distributed.py").write_text("is_gloo_available = is_nccl_available = lambda: True")
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """PyTorch's folder, which does not exist yet, in an environment that has no other PyTorch."""
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n: None if n == "torch" else find_spec(n)
    )
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path / "apart"))
    monkeypatch.setenv("TFDIST_CACHE", str(tmp_path / "cache"))
    return tmp_path / "apart"


def with_pip(monkeypatch, program):
    monkeypatch.setattr(pytorch, "find_pip", lambda *_: [sys.executable, "-c", program])


def test_its_points_are_skipped_with_the_fix(folder):
    study = Study({"model": ["convnet"], "strategy": ["mirrored", "ddp", "horovod-torch"]})
    runs = plan_points(study.expand(), 1, LocalLauncher(Machine()), print)
    assert runs[0].job
    assert runs[1].reason == "PyTorch is not installed. Run `tfdist setup torch`."
    assert "`tfdist setup horovod-torch`" in runs[2].reason


def test_setup_installs_it_apart_and_a_failed_reinstall_keeps_it(folder, monkeypatch):
    with_pip(monkeypatch, PIP)
    build = pytorch.setup_torch(reinstall=False, say=print)
    assert build == LibraryBuild("2.13.0", gloo=True, mpi=False, nccl=True)
    with_pip(monkeypatch, "raise SystemExit('no index')")
    assert pytorch.setup_torch(reinstall=False, say=print) == build
    with pytest.raises(TfdistError, match=r"(?s)could not be installed.*no index"):
        pytorch.setup_torch(reinstall=True, say=print)
    assert sorted(path.name for path in folder.iterdir()) == ["made-by-tfdist", "torch"]


def test_setup_leaves_a_folder_of_the_users_alone(folder, monkeypatch):
    with_pip(monkeypatch, PIP)
    (folder / "thesis").mkdir(parents=True)
    with pytest.raises(InputError, match="holds files that tfdist did not put there"):
        pytorch.setup_torch(reinstall=True, say=print)
    assert [path.name for path in folder.iterdir()] == ["thesis"]


def test_each_framework_loads_its_own_cudnn(folder, tmp_path, monkeypatch):
    for home in (folder, tmp_path / "site"):
        (home / "nvidia/cudnn/lib").mkdir(parents=True)
    (folder / "torch").mkdir()
    (folder / "torch/__init__.py").touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site")])
    image = {"LD_LIBRARY_PATH": "/usr/local/cuda/lib64"}
    for variables, home in (({}, tmp_path / "site"), ({FRAMEWORK_VARIABLE: "torch"}, folder)):
        path = cuda_environment(image | variables)["LD_LIBRARY_PATH"]
        assert path == f"{home}/nvidia/cudnn/lib:/usr/local/cuda/lib64"


@pytest.mark.parametrize(
    ("options", "words"),
    [({"trainer": "fit"}, "to be trained by Keras's fit"), ({"loss": "mse"}, "Leave out --loss")],
)
def test_on_gpus_it_is_judged_without_asking_tensorflow(folder, options, words):
    gpu = Gpu(name="A100", uuid="GPU-0", compute_capability=(8, 0))
    machine = Machine(inventory=GpuInventory(present=1, driver="580.1", visible=(gpu,)))
    machine.library = lambda _: LibraryBuild("2.13.0", gloo=True, mpi=False, nccl=True)
    with pytest.raises(InfeasibleError, match=words):
        plan_run(make_spec({"strategy": "ddp"} | options), LocalLauncher(machine), print)


def test_torchruns_ranks_divide_the_jobs_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 4096)
    machine = machines.machine(cores=8)
    place = {"rank": 0, "workers": 4, "local_rank": 0, "local_workers": 4, "nodes": 1}
    for origin, threads in (("torchrun", 2), ("mpirun", 8)):
        assert (
            ExternalLauncher(machine, Member(origin=origin, **place)).default_threads(4) == threads
        )


def test_each_frameworks_options_reach_only_its_own_points():
    axes = {"strategy": ["horovod", "ddp"], "xla": ["on", "off"], "torch_compile": [False, True]}
    found = [(spec.strategy, spec.xla, spec.torch_compile) for spec in Study(axes).expand()]
    assert sorted(found) == [
        *(("ddp", "auto", False), ("ddp", "auto", True)),
        *(("horovod", "off", False), ("horovod", "on", False)),
    ]


def test_only_torchruns_own_variables_make_a_cluster():
    plain = {"RANK": "3", "WORLD_SIZE": "4", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}
    assert detect_member(plain) is None
    from_mpirun = dict(zip(dict(RANK_VARIABLES)["mpirun"], "1201", strict=True))
    member = detect_member(plain | from_mpirun | {"TORCHELASTIC_RUN_ID": "none"})
    assert (member.origin, member.rank, member.local_rank, member.nodes) == ("torchrun", 3, 1, 2)
