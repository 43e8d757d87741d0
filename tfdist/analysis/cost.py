"""Compute GPU-hours and cost, as measured and as projected to a number of epochs."""

import math
from collections.abc import Iterable, Iterator

from tfdist.analysis.point import Note, Point
from tfdist.analysis.prices.hardware import hardware_mismatch
from tfdist.analysis.prices.instances import Vm
from tfdist.analysis.prices.pricing import Bill, Pricing
from tfdist.analysis.statistics import Estimate, Sample
from tfdist.util.errors import InputError
from tfdist.util.wording import counted

DEFAULT_PROJECT_EPOCHS = 10
MAX_PROJECT_EPOCHS = 100_000

_CPU_HOURS = Note("cpu_hours", "On CPUs, GPU-hours and the price per GPU-hour count CPU devices.")
_NO_EPOCH_SIZE = Note(
    "projected",
    "Nothing is projected, since the input does not say how long an epoch is. Give --dataset-size "
    "to report, predict or recommend, or add a run with --epochs 1, which counts the examples.",
)
_NO_NODES = Note("outside", "It has no cost by the node: the table gives no devices_per_node.")
_SERVERS_BILLED = Note("price", "Each machine that held only servers is billed as a worker's is.")
_SERVERS_UNBILLED = Note(
    "price_mismatch",
    "A price per GPU-hour leaves out the servers' machines. To count them, use --instance or "
    "--price-per-node-hour.",
)


def check_project_epochs(epochs: int) -> None:
    if not 1 <= epochs <= MAX_PROJECT_EPOCHS:
        raise InputError(
            f"--project-epochs cannot be {epochs}.",
            f"Give the epochs of the training that you plan, from 1 to {MAX_PROJECT_EPOCHS:,}.",
        )


def with_projection(point: Point, epochs: int, pricing: Pricing) -> Point:
    """Project a short benchmark to `epochs`, since equal steps need not be equal examples."""
    batch = point.global_batch_size
    if point.epochs or point.outside or not (point.step_seconds and batch):
        return point
    if not point.train_examples:
        return point.but(notes=(*point.notes, _NO_EPOCH_SIZE))
    steps = epochs * point.train_examples // batch
    batches: float = steps
    if point.uneven_batches:
        # Each epoch ends with a smaller batch, and the step time is that of a whole one.
        steps = epochs * math.ceil(point.train_examples / batch)
        batches = epochs * point.train_examples / batch
    length = counted(epochs, "epoch")
    if not steps:
        text = f"Nothing is projected: the global batch exceeds {length}. Raise --project-epochs."
        return point.but(notes=(*point.notes, Note("projected", text)))
    text = (
        f"Projected values are not measured: they are the step time times the steps in {length} "
        f"of {point.train_examples:,} examples, without start-up or evaluation."
    )
    if pricing.bills_wall_time:
        text += " The projected cost of the run adds the measured start-up."
    return point.but(
        projected_epochs=epochs,
        projected_steps=steps,
        projected_train_seconds=point.step_seconds.times(batches),
        notes=(*point.notes, Note("projected", text)),
    )


def with_cost(point: Point, pricing: Pricing) -> Point:
    """Return `point` with its GPU-hours and costs. Scaling, projection and accuracy must be set."""
    hours = _times(point.train_seconds, point.devices / 3600)
    point = point.but(
        gpu_hours=hours,
        epoch_seconds=point.epoch_seconds or _per_epoch(point, point.train_seconds),
        projected_gpu_hours=_times(point.projected_train_seconds, point.devices / 3600),
        notes=(*point.notes, _CPU_HOURS) if hours and point.device_type == "cpu" else point.notes,
    )
    bill = pricing.bill(point.devices, point.nodes, point.server_nodes)
    if bill and point.server_nodes and point.status == "ok":
        note = _SERVERS_BILLED if bill.machines else _SERVERS_UNBILLED
        point = point.but(notes=(*point.notes, note))
    by_node = bill and bill.machines and not bill.gpus
    if by_node and point.outside and point.devices > 1 and not point.devices_per_node:
        return point.but(notes=(*point.notes, _NO_NODES))
    return _billed(point, bill, pricing) if bill else point


def _billed(point: Point, bill: Bill, pricing: Pricing) -> Point:
    per_second = bill.usd_per_hour / 3600
    run, to_target = point.train_seconds, point.train_seconds_to_target
    projected = steps_only = point.projected_train_seconds
    if pricing.bills_wall_time:
        run, to_target = point.wall_time, point.wall_seconds_to_target
        projected = projected and _with_startup(point, projected)
    given_epoch = None
    if point.outside:  # A table may give only one of the times.
        run, given_epoch = run or point.train_seconds or point.wall_time, point.epoch_seconds
    cost = _times(run, per_second)
    gpus = bill.gpus
    if pricing.per_node_hour is not None and point.device_type == "gpu" and point.devices_per_node:
        gpus = max(point.nodes * point.devices_per_node, point.devices)
    # One device loses nothing to scaling, even in a series of one point.
    efficiency = point.efficiency or (Estimate(1.0) if point.devices == 1 else None)
    speed = point.images_per_second
    vm = pricing.vm(point.devices, point.nodes)
    prices = pricing.list_prices(point.devices, point.nodes)
    return point.but(
        usd_per_hour=bill.usd_per_hour,
        billed_machines=bill.machines,
        billed_gpus=gpus,
        idle_gpu_share=1 - point.devices / gpus if gpus and bill.machines else None,
        price_usd_per_gpu_hour=pricing.per_gpu_hour or (bill.usd_per_hour / gpus if gpus else None),
        price_usd_per_useful_gpu_hour=(
            efficiency.into(bill.usd_per_hour / point.devices)
            if gpus and efficiency and (speed or point.relative_speed)
            else None
        ),
        cost_usd=cost,
        cost_usd_per_epoch=_per_epoch(point, cost) or _times(given_epoch, per_second),
        cost_usd_per_million_images=speed and speed.into(1e6 * per_second),
        cost_usd_to_target=_times(to_target, per_second),
        projected_cost_usd=_times(projected, per_second),
        projected_cost_usd_per_epoch=_times(steps_only, per_second / (point.projected_epochs or 1)),
        spent_usd=point.spent_seconds and point.spent_seconds * per_second,
        instance=vm.name if vm else None,
        spot=pricing.spot if vm else None,
        price_source=_joined(price.source for price in prices),
        price_region=_joined(price.region for price in prices),
        price_date=_joined(price.date for price in prices),
        notes=(*point.notes, *_price_notes(point, vm, pricing)),
    )


def _with_startup(point: Point, projected: Estimate) -> Estimate:
    """Add start-up to a projected time, with an interval over the totals of the repeats."""
    typical, steps = point.startup_seconds or 0, point.projected_steps or 0
    totals = [(startup or typical) + steps * step for startup, step in point.startup_and_step]
    return Sample.of(totals).as_time().around(projected.value + typical)


def _price_notes(point: Point, vm: Vm | None, pricing: Pricing) -> Iterator[Note]:
    if vm is None or point.status != "ok":
        return
    size = point.devices, point.nodes
    yield from (Note("price", line) for line in (*pricing.sources(*size), *pricing.cautions(*size)))
    if mismatch := hardware_mismatch(point, vm):
        text = f"The priced instance does not match the hardware measured: {mismatch}."
        yield Note("price_mismatch", f"{text} Its speed, and so its cost, would differ.")


def _joined(texts: Iterable[str | None]) -> str | None:
    return "; ".join(dict.fromkeys(filter(None, texts))) or None


def _per_epoch(point: Point, whole: Estimate | None) -> Estimate | None:
    return _times(whole, 1 / point.epochs_run) if point.epochs_run else None


def _times(estimate: Estimate | None, factor: float) -> Estimate | None:
    return None if estimate is None else estimate.times(factor)
