"""The doctor on GPU machines. Only the GPUs are made up."""

from unittest import mock

import pynvml

from tests.machines import gpus, machine
from tfdist.doctor import machine_checks
from tfdist.spec.families.topology import LibraryBuild
from tfdist.util.errors import InputError


def by_name(found):
    return {check.name: check for check in machine_checks.check_machine(found)}


def test_the_doctor_counts_links_and_warns_of_what_slows_nccl(monkeypatch):
    def peer_status(first, second, index):
        nvlink = {first, second} == {"GPU-0000", "GPU-0001"}
        return pynvml.NVML_P2P_STATUS_OK if nvlink else pynvml.NVML_P2P_STATUS_NOT_SUPPORTED

    monkeypatch.setattr(machine_checks.shutil, "disk_usage", lambda _: mock.Mock(free=64 * 2**20))
    with mock.patch.multiple(
        pynvml,
        nvmlInit=mock.DEFAULT,
        nvmlShutdown=mock.DEFAULT,
        nvmlDeviceGetHandleByUUID=lambda uuid: uuid,
        nvmlDeviceGetP2PStatus=peer_status,
        nvmlDeviceGetTopologyCommonAncestor=lambda *_: pynvml.NVML_TOPOLOGY_SYSTEM,
    ):
        found = by_name(machine(gpu_count=3, horovod=LibraryBuild("0.28.1", True, False, False)))
    assert found["GPUs"].finding == "3 × Tesla V100, driver 550.1"
    assert found["topology"].finding.endswith("1 over NVLink, 2 over host memory, across sockets")
    assert "--shm-size" in found["shared memory"].fix
    assert (found["Horovod"].status, found["Horovod"].finding) == ("warning", "0.28.1 with Gloo")


def test_gpus_that_tensorflow_cannot_use_fail():
    broken = machine(gpu_count=1)
    vars(broken)["_gpu_problem"] = InputError("too old.", "Use a newer one.")
    assert by_name(broken)["GPUs"] == machine_checks.Check(
        "GPUs", "failed", "too old.", "Use a newer one."
    )


def test_gpus_newer_than_tensorflows_kernels_are_warned_of():
    here = machine(gpu_count=1)
    assert "kernels" not in by_name(here)
    here.inventory = gpus(1, "NVIDIA B200", (10, 0))
    assert by_name(here)["kernels"].status == "warning"
