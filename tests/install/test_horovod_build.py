import dataclasses
import importlib.util
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.components import require
from tests.install import horovod_fakes
from tests.install.horovod_fakes import write_files, write_program, write_toolkit
from tfdist.install import find_pip
from tfdist.install.horovod.build_plan import Mpi, check_compiler, plan_build
from tfdist.install.horovod.cuda_toolkit import FROM_PIP
from tfdist.install.horovod.wheel_build import build_environment, link_nccl, write_stubs
from tfdist.util.errors import InputError

programs = horovod_fakes.programs

NCCL_HEADER = "#define NCCL_MAJOR 2\n#define NCCL_MINOR 30\n#define NCCL_PATCH 7\n"


@pytest.fixture
def gpu_machine(programs, tmp_path, monkeypatch):
    """Open MPI, a CUDA toolkit, and NCCL as pip installs it."""
    write_program(programs / "mpirun", "echo 'mpirun (Open MPI) 4.1.4'")
    write_program(programs / "mpicxx", "true")
    write_toolkit(tmp_path / "cuda", "12.5")
    nccl = tmp_path / "site packages/nvidia/nccl"
    write_files(nccl, {"include/nccl.h": NCCL_HEADER, "lib/libnccl.so.2": "the library"})
    install_runtime(tmp_path / "site packages", "12.9.79")
    monkeypatch.syspath_prepend(tmp_path / "site packages")
    return nccl


def install_runtime(site, version):
    metadata = f"Name: nvidia-cuda-runtime-cu12\nVersion: {version}\n"
    write_files(site, {"nvidia_cuda_runtime_cu12-1.dist-info/METADATA": metadata})


def test_the_plan_uses_what_the_machine_has_unless_told_not_to(gpu_machine):
    plan = plan_build(None, None, print)
    assert plan.mpi.is_open_mpi
    assert "-mpi-nccl2.30.7-cuda12.5-" in plan.key
    bare = plan_build(False, False, print)
    assert (bare.mpi, bare.nccl) == (None, None)


def test_pips_nccl_wins_over_the_systems_and_the_users_over_both(
    gpu_machine, tmp_path, monkeypatch
):
    files = {"include/nccl.h": NCCL_HEADER, "lib/x86_64-linux-gnu/libnccl.so.2": ""}
    write_files(tmp_path / "usr", files)
    assert plan_build(False, True, print).nccl.library.is_relative_to(gpu_machine)
    monkeypatch.setenv("HOROVOD_NCCL_HOME", str(tmp_path / "usr"))
    assert plan_build(False, True, print).nccl.library.is_relative_to(tmp_path / "usr")


def test_every_version_that_the_wheel_depends_on_changes_its_key(gpu_machine):
    plan = plan_build(None, None, print)
    changes = [
        {},
        {"python": "cpython-399"},
        {"framework_version": "2.99.0"},
        {"framework": "torch"},
        {"mpi": Mpi(plan.mpi.mpirun, "HYDRA build details: Version: 4.0")},
        {"nccl": dataclasses.replace(plan.nccl, version="2.31.0")},
        {"nccl": dataclasses.replace(plan.nccl, cuda=FROM_PIP)},
    ]
    assert len({dataclasses.replace(plan, **change).key for change in changes}) == len(changes)


def test_what_is_missing_is_said_and_is_an_error_only_if_insisted_on(programs):
    said = []
    plan = plan_build(None, None, said.append)
    assert (plan.mpi, plan.nccl) == (None, None)
    assert [line.split()[0] for line in said] == ["MPI", "NCCL"]
    with pytest.raises(InputError, match=r"(?s)no working mpirun.*--no-mpi"):
        plan_build(True, None, print)
    with pytest.raises(InputError, match=r"(?s)no CUDA toolkit.*--no-nccl"):
        plan_build(None, True, print)


def test_an_mpi_runtime_without_headers_does_not_count(gpu_machine, programs):
    write_program(programs / "mpicxx", "exit 1")
    with pytest.raises(InputError, match=r"mpi\.h"):
        plan_build(True, False, print)


@pytest.mark.parametrize(("missing", "message"), [("c++", "17 compiler"), ("make", "needs make")])
def test_missing_build_programs_are_named(programs, missing, message):
    (programs / missing).unlink()
    with pytest.raises(InputError, match=message):
        check_compiler()


def test_a_cpu_build_ignores_switches_left_in_the_environment(programs, tmp_path):
    inherited = {"HOROVOD_GPU_OPERATIONS": "NCCL", "HOROVOD_WITH_MPI": "1", "CXXFLAGS": "-pipe"}
    scratch = tmp_path / "with space"
    env = build_environment(plan_build(None, None, print), scratch, tmp_path, inherited)
    assert not {"HOROVOD_GPU_OPERATIONS", "HOROVOD_WITH_MPI"} & set(env)
    assert env["HOROVOD_WITHOUT_MPI"] == env["HOROVOD_WITH_GLOO"] == "1"
    assert shlex.split(env["CXXFLAGS"]) == ["-iquote", str(scratch / "stubs"), "-pipe"]
    assert Path(env["HOROVOD_CMAKE"]).is_relative_to(scratch)


def test_an_nccl_build_links_with_pips_library_and_finds_it_again(gpu_machine, tmp_path):
    plan = plan_build(None, None, print)
    for _ in range(2):  # a rebuild finds the links already there
        link_nccl(plan.nccl, tmp_path / "home")
    env = build_environment(plan, tmp_path, tmp_path / "home", {})
    assert (env["HOROVOD_GPU_OPERATIONS"], env["HOROVOD_NCCL_LINK"]) == ("NCCL", "SHARED")
    assert env["HOROVOD_CUDA_HOME"] == str(tmp_path / "cuda")
    assert env["HOROVOD_WITH_MPI"] == "1"
    assert Path(env["HOROVOD_NCCL_HOME"], "lib/libnccl.so").read_text() == "the library"
    assert Path(env["HOROVOD_NCCL_HOME"], "include/nccl.h").read_text() == NCCL_HEADER
    assert shlex.split(env["LDFLAGS"]) == [f"-Wl,-rpath,{gpu_machine / 'lib'}"]


@pytest.mark.parametrize(
    ("toolkit", "runtime", "linked"),
    [("12.9", "12.9.79", "Shared"), ("12.9", "12.5.82", "Static"), ("13.0", "12.9.79", "Static")],
)
def test_tensorflows_runtime_is_shared_only_if_it_serves_the_toolkit(
    gpu_machine, tmp_path, toolkit, runtime, linked
):
    write_toolkit(tmp_path / "cuda", toolkit)
    install_runtime(tmp_path / "site packages", runtime)
    env = build_environment(plan_build(None, True, print), tmp_path, tmp_path, {})
    assert env["TFDIST_CUDA_RUNTIME"] == linked


def test_the_whole_build_takes_the_compiler_that_nvcc_accepts(gpu_machine, programs, tmp_path):
    write_toolkit(tmp_path / "cuda", "12.0", newest_gcc=12)
    write_program(programs / "g++-12", "echo 12")
    env = build_environment(plan_build(None, True, print), tmp_path, tmp_path, {})
    assert env["CXX"] == str(programs / "g++-12")


def test_a_cpu_build_has_seven_empty_stubs(tmp_path):
    write_stubs(tmp_path, nccl=False)
    assert [path.read_text() for path in tmp_path.rglob("*.h")] == [""] * 7


@pytest.mark.slow
def test_the_nccl_stubs_compile_against_the_installed_tensorflow(tmp_path):
    try:
        check_compiler()
    except InputError:
        require(False, "a C++ compiler")
    write_stubs(tmp_path, nccl=True)
    # What Horovod's sources declare and include, in their order.
    source = """
        #define HAVE_GPU 1
        using GpuStreamHandle = struct CUstream_st*;
        namespace stream_executor {
          class Stream;
          namespace gpu { GpuStreamHandle AsGpuStreamValue(Stream* stream); }
        }
        #include "tensorflow/compiler/xla/stream_executor/stream.h"
        #include "tensorflow/compiler/tf2xla/xla_op_kernel.h"
        #if HAVE_GPU
        #error the XLA ops are still on
        #endif
    """
    include = Path(importlib.util.find_spec("tensorflow").origin).with_name("include")
    command = ["c++", "-std=c++17", "-fsyntax-only", "-iquote", tmp_path, "-isystem", include]
    done = subprocess.run(
        [*command, "-x", "c++", "-"], input=source, text=True, stderr=subprocess.PIPE
    )
    assert done.returncode == 0, done.stderr


def test_an_environment_without_pip_borrows_one_that_runs(tmp_path, monkeypatch):
    require(find_pip._bundled_wheels(), "ensurepip")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "env/bin/python"))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    pip = find_pip.find_pip(tmp_path, tmp_path / "log")
    assert subprocess.check_output([*pip, "--version"], text=True).startswith("pip ")


def test_without_ensurepip_uv_fetches_pip_outside_the_environment(programs, tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(find_pip, "_bundled_wheels", list)
    with pytest.raises(InputError, match="has no pip"):
        find_pip.find_pip(tmp_path, tmp_path / "log")
    write_program(programs / "uv", "true")
    assert find_pip.find_pip(tmp_path, tmp_path / "log")[1] == str(tmp_path / "pip/pip")
    assert f"--target {tmp_path / 'pip'} pip" in (tmp_path / "log").read_text()
