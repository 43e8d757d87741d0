"""Estimate a training on every GPU, and on every machine of the catalog that can be rented."""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace

from tfdist.analysis.allreduce import Link
from tfdist.analysis.goal import Goal
from tfdist.analysis.prediction.inference import Observation, Posterior
from tfdist.analysis.prediction.model import SeriesFacts, Size
from tfdist.analysis.prices.availability import why_unavailable
from tfdist.analysis.prices.catalog import Price
from tfdist.analysis.prices.gpu_specs import GpuSpec, find_gpu, gpu_specs
from tfdist.analysis.prices.instances import Vm, find_instance
from tfdist.analysis.shortlist.roofline import Roofline
from tfdist.analysis.shortlist.trainings import KnownTraining
from tfdist.analysis.statistics import Estimate
from tfdist.spec.options.length import DEFAULT_SECONDS
from tfdist.spec.run_spec import BENCHMARK_REPEATS
from tfdist.util.grouping import grouped

# These are assumptions: a new VM must boot and install, and each run must start and compile.
SET_UP_SECONDS, START_UP_SECONDS = 900.0, Estimate(60.0, 20.0, 180.0)
# An all-reduce gets this share of a link's rated speed. A link with no rating is PCIe 3.0.
_USABLE_LINK, _SLOWEST_LINK_GB_PER_S, _HOP_SECONDS = 0.5, 16.0, 2e-5
_STEP_NOISE = 0.01


@dataclass(frozen=True, kw_only=True)
class GpuEstimate:
    gpu: GpuSpec
    images_per_second: Estimate
    measured: bool
    """If so, the speed is the one that was measured, and has no range."""
    fits: bool | None
    largest_batch: int | None


@dataclass(frozen=True, kw_only=True)
class MachineOption:
    """A MachineOption is the training on all the GPUs of one VM, each at the same batch."""

    vm: Vm
    on_one: GpuEstimate
    usd_per_hour: float
    images_per_second: Estimate
    seconds: Estimate
    cost_usd: Estimate

    @property
    def sizes(self) -> list[int]:
        """Return the device counts that are worth measuring on it."""
        return sorted({1, self.vm.gpus})

    @property
    def measuring_seconds(self) -> float:
        runs = BENCHMARK_REPEATS * len(self.sizes)
        return SET_UP_SECONDS + runs * (START_UP_SECONDS.value + DEFAULT_SECONDS)


@dataclass(frozen=True, kw_only=True)
class Shortlist:
    training: KnownTraining
    goal: Goal
    gpus: list[GpuEstimate]
    on_sale: list[GpuEstimate]
    machines: list[MachineOption]
    """These are the best of each GPU model that the batch may fit, best first."""

    @property
    def clear(self) -> bool:
        """Say whether the first machine's range lies apart from those of all the others."""
        scores = list(map(self.goal.score, self.machines))
        return len(scores) > 1 and all(other.surely_above(scores[0]) for other in scores[1:])


def rentable(catalog: Mapping[str, Price], spot: bool) -> list[Vm]:
    """Return, for each model and number of GPUs, the cheapest VM that can be had."""
    vms = (
        vm
        for price in catalog.values()
        if price.gpu and find_gpu(price.gpu) and not why_unavailable(price, spot)
        for vm in _vms(price, catalog)
        if not spot or all(part.spot_usd_per_hour for part in vm.prices)
    )
    alike = grouped(vms, lambda vm: (find_gpu(vm.gpu or ""), vm.gpus))
    return [min(same, key=lambda vm: vm.usd_per_hour(spot)) for same in alike.values()]


def _vms(price: Price, catalog: Mapping[str, Price]) -> Iterator[Vm]:
    instance = find_instance(price.name, catalog)
    for power in range(1 if price.includes_host else price.most_per_vm.bit_length()):
        yield instance.vm(2**power)


def shortlist(training: KnownTraining, vms: Sequence[Vm], goal: Goal, *, spot: bool) -> Shortlist:
    roofline = Roofline(training.demand, training.measured)
    gpus = {name: _on_gpu(training, roofline, gpu) for name, gpu in gpu_specs().items()}
    offered = [(vm, gpus[gpu.name]) for vm in vms if (gpu := find_gpu(vm.gpu or ""))]
    # Without tensor cores for it, bf16 is emulated, and far slower than the estimate.
    offered = [
        (vm, one) for vm, one in offered if training.precision != "bf16" or one.gpu.has("bf16")
    ]
    options = [_on_vm(training, one, vm, spot) for vm, one in offered if one.fits is not False]
    by_model = grouped(sorted(options, key=goal.rank), lambda option: option.on_one.gpu)
    return Shortlist(
        training=training,
        goal=goal,
        gpus=list(gpus.values()),
        on_sale=list(dict.fromkeys(one for _, one in offered)),
        machines=[same[0] for same in by_model.values()],
    )


def _on_gpu(training: KnownTraining, roofline: Roofline, gpu: GpuSpec) -> GpuEstimate:
    batch = training.batch_size
    ran = next((one for one in training.measured if one.gpu == gpu), None)
    measured = ran and (ran.batch_size == batch or not training.batch_was_given)
    speed = roofline.speed(gpu, batch, training.precision)
    return GpuEstimate(
        gpu=gpu,
        images_per_second=Estimate(ran.images_per_second) if ran and measured else speed,
        measured=bool(measured),
        fits=training.fits(gpu),
        largest_batch=training.largest_batch(gpu),
    )


def _on_vm(training: KnownTraining, on_one: GpuEstimate, vm: Vm, spot: bool) -> MachineOption:
    speed = _scaled(training, on_one, vm.gpus)
    steps = speed.into(training.total_examples)
    seconds = Estimate(*map(operator.add, astuple(steps), astuple(START_UP_SECONDS)))
    hourly = vm.usd_per_hour(spot)
    return MachineOption(
        vm=vm,
        on_one=on_one,
        usd_per_hour=hourly,
        images_per_second=speed,
        seconds=seconds,
        cost_usd=seconds.times(hourly / 3600),
    )


def _scaled(training: KnownTraining, on_one: GpuEstimate, gpus: int) -> Estimate:
    """Carry one GPU's speed to all of a VM's, with the model and priors of `tfdist predict`."""
    one, batch = on_one.images_per_second, training.batch_size or 1
    if on_one.measured:  # The same GPU runs a little differently in another machine.
        one = replace(one, low=one.value / 1.1, high=one.value * 1.1)
    if gpus == 1:
        return one
    rated = on_one.gpu.link_gb_per_s or _SLOWEST_LINK_GB_PER_S
    link = Link("auto", gpus, 1, gpus * _HOP_SECONDS, _USABLE_LINK * rated * 1e9)
    gradients = training.footprint.gradient_bytes if training.footprint else None
    alone = Observation(Size(1, 1, batch), batch / one.value, _STEP_NOISE, _STEP_NOISE)
    model = Posterior(SeriesFacts(gradient_bytes=gradients, intra_node=link), [alone])
    speed = model.forecast(Size(gpus, 1, batch)).step_seconds.into(gpus * batch)
    below, above = (
        math.hypot(math.log(own / one.value), math.log(scaled / speed.value))
        for own, scaled in ((one.low, speed.low), (one.high, speed.high))
        if own and scaled
    )
    return Estimate(speed.value, speed.value / math.exp(below), speed.value * math.exp(above))
