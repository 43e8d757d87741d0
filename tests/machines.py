"""Machines that are not this one. Only the absent hardware is made up."""

from tfdist.launch.local import LocalLauncher
from tfdist.launch.machine import Machine
from tfdist.spec.families.topology import LibraryBuild
from tfdist.study.plan import plan_study
from tfdist.study.study import Study
from tfdist.util.cores import Cores
from tfdist.util.errors import InfeasibleError
from tfdist.util.gpus import Gpu, GpuInventory

FULL_HOROVOD = LibraryBuild(version="0.28.1", gloo=True, mpi=True, nccl=True)
CUDA = {"CUDA": "12.9", "cuDNN": "9.10.2", "NCCL": "2.30.7"}


def gpus(count, name="Tesla V100", capability=(7, 0)):
    visible = tuple(Gpu(name, f"GPU-{index:04x}", capability) for index in range(count))
    return GpuInventory(count, visible, "550.1" if count else "")


def machine(cores=8, gpu_count=0, horovod=FULL_HOROVOD):
    made = Machine(Cores((tuple((cpu,) for cpu in range(cores)),)), gpus(gpu_count))
    vars(made).update(_gpu_problem=None, _torch_problem=None, _cuda_libraries=CUDA)
    made._builds["horovod"] = horovod or InfeasibleError("Horovod is not installed.", "Set it up.")
    return made


def plan(on=None, repeats=1, **axes):
    """The planned runs of a study whose axes are values or lists of values."""
    lists = {name: value if isinstance(value, list) else [value] for name, value in axes.items()}
    return plan_study(Study(lists).expand(print), repeats, LocalLauncher(on or machine()), print)
