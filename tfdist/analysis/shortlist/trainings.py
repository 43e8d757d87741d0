"""Gather what is known of each training: its traced step, and its speed on some GPUs."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean, median_low

from tfdist.analysis.cost import DEFAULT_PROJECT_EPOCHS
from tfdist.analysis.equal_work import memory_key, training_key
from tfdist.analysis.point import Point
from tfdist.analysis.prices.gpu_specs import GpuSpec, find_gpu, gpu_specs
from tfdist.analysis.shortlist.roofline import RESNET_50, Demand, GpuSpeed, half_precision
from tfdist.analysis.utilisation import computes_in
from tfdist.results.imported.gpu_speed_tables import SpeedRow
from tfdist.spec.footprint import Footprint
from tfdist.spec.run_spec import RunSpec
from tfdist.util.errors import InputError, suggest
from tfdist.util.grouping import grouped
from tfdist.util.wording import joined

USUAL_EPOCH = 1_000_000
"""An epoch of unknown size is taken to have this many examples."""
# ResNet-50's traced step holds this many values for each that its layers put out.
_HELD_PER_VALUE = 2.2


@dataclass(frozen=True, kw_only=True)
class KnownTraining:
    """A KnownTraining is one series of a shortlist. None means unknown."""

    series: str
    precision: str
    """This is "fp32", "tf32", "fp16" or "bf16"."""
    batch_size: int | None
    batch_was_given: bool = False
    measured: Sequence[GpuSpeed] = ()
    too_large: Sequence[tuple[float, int]] = ()
    """Each pair is a GPU's memory, and a batch that ran out of it."""
    image_size: int | None = None
    model: str | None = None
    counted: Demand | None = None
    """This comes from a table or a record, and stands in for `footprint`."""
    footprint: Footprint | None = None
    peak_bytes: int | None = None
    """A run at the batch of the first of `measured` held this much."""
    spec: RunSpec | None = None
    """These options train it. A table has none."""
    examples: int | None = None
    epochs: int | None = None
    """A script asks for these itself."""
    unit: str = "images"

    def lasting(self, epochs: int | None, examples: int | None) -> "KnownTraining":
        return replace(self, epochs=epochs or self.epochs, examples=examples or self.examples)

    @property
    def planned_epochs(self) -> int:
        return self.epochs or DEFAULT_PROJECT_EPOCHS

    @property
    def total_examples(self) -> int:
        return self.planned_epochs * (self.examples or USUAL_EPOCH)

    @property
    def demand(self) -> Demand | None:
        if not (step := self.footprint):
            return self.counted
        copies = self.spec.augment_copies if self.spec else 1
        # A model of embeddings alone has no products, and its update is most of its step.
        update = 2 * (2 * step.gradient_bytes + step.optimizer_bytes)
        values = max(step.product_values, 1.0)
        return Demand(copies * step.flops, copies * values, max(step.products, 1), update)

    def largest_batch(self, gpu: GpuSpec) -> int | None:
        """Estimate the largest batch that fits. One that ran on as little memory does."""
        no_larger = (one for one in self.measured if one.gpu.memory_gb <= gpu.memory_gb)
        ran = max((one.batch_size or 0 for one in no_larger), default=0)
        if (estimated := self._estimated_batch(gpu)) is None:
            return None
        return min([max(ran, estimated), *(batch - 1 for batch in self._failed_on(gpu))])

    def fits(self, gpu: GpuSpec) -> bool | None:
        batch, largest = self.batch_size, self.largest_batch(gpu)
        if batch and largest is not None:
            return batch <= largest
        if any(failed <= (batch or 0) for failed in self._failed_on(gpu)):
            return False
        as_large = (one for one in self.measured if (one.batch_size or 0) >= (batch or 0))
        return any(one.gpu.memory_gb <= gpu.memory_gb for one in as_large) or None

    def _failed_on(self, gpu: GpuSpec) -> list[int]:
        return [batch for memory, batch in self.too_large if gpu.memory_gb <= memory]

    def _estimated_batch(self, gpu: GpuSpec) -> int | None:
        first = self.measured[0] if self.measured else None
        if self.footprint:
            held = self.footprint.largest_batch(gpu.usable_bytes)
            return held * self.spec.accumulate // self.spec.augment_copies if self.spec else held
        if first and first.batch_size and self.peak_bytes:
            return int(gpu.usable_bytes / self.peak_bytes * first.batch_size)
        if not self.counted or self.spec:
            return None
        width = 2 if half_precision(self.precision) else 4
        return int(gpu.usable_bytes / (_HELD_PER_VALUE * width * self.counted.values))


def trainings_of_rows(rows: Sequence[SpeedRow]) -> list[KnownTraining]:
    groups = grouped(rows, lambda row: (row.series, row.model, half_precision(row.precision)))
    uses = Counter(series for series, _, _ in groups)
    found = []
    for (series, model, half), alike in groups.items():
        apart = joined(series, None if model == series else model, half)
        found.append(_of_rows(apart if uses[series] > 1 else series, alike))
    return found


def _of_rows(series: str, rows: Sequence[SpeedRow]) -> KnownTraining:
    measured = []
    for gpu, alike in grouped(rows, _gpu_of).items():
        # Of several batches, the largest says most about the GPU.
        last = max(alike, key=lambda row: row.batch_size or 0)
        speed = geometric_mean(
            r.images_per_second for r in alike if r.batch_size == last.batch_size
        )
        measured.append(GpuSpeed(gpu, speed, last.batch_size, last.precision or "tf32"))
    first, batches = rows[0], [one.batch_size for one in measured if one.batch_size]
    flops, values = first.forward_gmacs, first.activations_millions
    return KnownTraining(
        series=series,
        precision=_precision(measured),
        batch_size=median_low(batches) if batches else None,
        measured=measured,
        model=first.model,
        image_size=first.image_size,
        counted=_demand(flops and 6e9 * flops, values and 1e6 * values),
    )


def _gpu_of(row: SpeedRow) -> GpuSpec:
    if gpu := find_gpu(row.gpu):
        return gpu
    fix = suggest(row.gpu, map(str.lower, gpu_specs()))
    raise InputError(f"{row.place}: tfdist has no datasheet of {row.gpu!r}.", fix)


def _precision(measured: Sequence[GpuSpeed]) -> str:
    """Return the precision on other GPUs. TF32 is used unless it was off where it could be on."""
    if half := half_precision(measured[0].precision):
        return half
    off = any(one.precision == "fp32" and one.gpu.has("tf32") for one in measured)
    return "fp32" if off else "tf32"


def _demand(flops: float | None, values: float | None) -> Demand | None:
    ratio = RESNET_50.flops / RESNET_50.values
    flops = flops or (values and values * ratio)
    return Demand(flops, values or flops / ratio) if flops else None


def trainings_of_points(
    points: Sequence[Point], warn: Callable[[str], None]
) -> Iterator[KnownTraining]:
    """Yield a training for each series that ran on one GPU. Other speeds say nothing of a GPU."""
    timed = [point for point in points if point.images_per_second]
    alone = [point for point in timed if point.device_type == "gpu" and point.devices == 1]
    for name in {point.device_model or "" for point in alone}:
        if not find_gpu(name):
            warn(f"the runs on {name} are not used, since tfdist has no datasheet of it.")
    failed = grouped((point for point in points if point.out_of_memory), _needs)
    for point, *_ in grouped(alone, training_key).values():
        if (gpu := find_gpu(point.device_model or "")) and point.images_per_second:
            one = GpuSpeed(gpu, point.images_per_second.value, point.batch_size, computes_in(point))
            flops = (point.flops_per_example or 0) * (point.augment_copies or 1)
            yield replace(
                unmeasured(point),
                precision=_precision([one]),
                measured=[one],
                too_large=[
                    (gpu.memory_gb, p.batch_size or 0) for p in failed.get(_needs(point), [])
                ],
                counted=_demand(flops, None),
                peak_bytes=point.peak_gpu_memory_bytes,
            )


def _needs(point: Point) -> Hashable:
    return memory_key(point), point.augment_copies, point.settings.get("accumulate")


def unmeasured(point: Point) -> KnownTraining:
    """Return what a point trained, without its speed."""
    return KnownTraining(
        series=point.series,
        precision=half_precision(computes_in(point)) or "tf32",
        batch_size=point.batch_size,
        model=point.model,
        spec=point.spec,
        examples=point.train_examples,
        epochs=point.script_epochs,
        unit=point.unit or "examples",
    )
