"""Check whether a priced VM is the hardware that a point was measured on."""

import math
import re

from tfdist.analysis.point import Point
from tfdist.analysis.prices.catalog import Price
from tfdist.analysis.prices.instances import Vm
from tfdist.analysis.prices.pricing import Pricing
from tfdist.util.wording import counted

_MORE_THAN_ANY_NODE = 4096
_MEMORY = re.compile(r"(?<![a-z\d.])(\d+) ?gb(?![a-z])", re.IGNORECASE)
_BOARD = re.compile(r"(?<![a-z])(sxm|pcie|nvl)\d?(?![a-z])", re.IGNORECASE)


def hardware_mismatch(point: Point, vm: Vm) -> str | None:
    """Return a clause on how `vm` differs from what `point` ran on, or None if it does not."""
    has = f"{vm.gpu or 'unnamed'} GPUs" if vm.gpus else "no GPUs"
    if point.device_type == "cpu":
        if vm.gpus:
            return f"it has {has}, and this ran on CPUs"
        processes = (point.workers or 1) + point.servers * (not point.server_nodes)
        used = (point.threads or 0) * math.ceil(processes / point.nodes)
        if vm.host.vcpus and used > vm.host.vcpus:
            return f"it has {counted(vm.host.vcpus, 'vCPU')}, and a node runs {used} threads"
        return None
    if not vm.gpus:
        return "it has no GPUs, and this ran on GPUs" if point.device_type else None
    priced = vm.attached or vm.host
    if vm.gpu and point.device_model and not has_gpu(priced, point.device_model):
        memory = priced.gpu_memory_gb
        has += f" of {memory:g} GB" if memory and not _MEMORY.search(vm.gpu) else ""
        return f"it has {has}, and this ran on {point.device_model}"
    fullest = math.ceil(point.devices / point.nodes)
    if fullest > vm.gpus and point.devices_per_node:
        return f"it has {counted(vm.gpus, 'GPU')}, and this ran more than that within one node"
    return None


def room_for(point: Point, pricing: Pricing) -> int | None:
    """Count the devices like those of `point` that the priced machine holds, if that is known."""
    if not pricing.instance:
        return None
    vm = pricing.instance.vm(_MORE_THAN_ANY_NODE)
    if vm.gpus or point.device_type != "cpu" or point.shared_cores or not point.threads:
        return vm.gpus or None
    return (vm.host.vcpus or 0) // point.threads or None


def has_gpu(price: Price, measured: str) -> bool:
    """Return whether `price` is for the GPU that has the device name `measured`.

    One model comes with several memory sizes and boards, which differ in speed. Each must agree
    where both sides state it, so A100-80GB is "A100-SXM4-80GB", and is not "A100 80GB PCIe".
    """
    gpu = price.gpu or ""
    if not gpu or not is_gpu_model(_BOARD.sub("", _MEMORY.sub("", gpu)), measured):
        return False
    memory = _stated(_MEMORY, gpu) or (price.gpu_memory_gb and f"{price.gpu_memory_gb:g}")
    on_nvlink = (price.interconnect or "").lower().startswith("nvlink")
    board = _stated(_BOARD, gpu) or ("sxm" if on_nvlink else None)
    return all(
        not ours or _stated(pattern, name) in (None, ours)
        for name in measured.split(" + ")
        for pattern, ours in ((_MEMORY, memory), (_BOARD, board))
    )


def _stated(pattern: re.Pattern[str], name: str) -> str | None:
    found = pattern.search(name)
    return found[1].lower() if found else None


def is_gpu_model(gpu: str, measured: str) -> bool:
    """Return whether the device name `measured` is of the model `gpu`.

    V100 is in "Tesla V100-SXM2" and "8xV100", but L4 is not in "L40S", nor A10 in "A100".
    """
    name = r"[\W_]*".join(map(re.escape, re.findall(r"[a-z]+|\d+", gpu.lower())))
    pattern = re.compile(rf"(?:(?<![a-z\d])|(?<=\dx)){name}(?:(?![a-z\d])|(?=x\d))")
    return all(pattern.search(model) for model in measured.lower().split(" + "))
