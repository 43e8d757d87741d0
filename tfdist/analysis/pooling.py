"""Pool the repeats of one series at one size into a Point."""

import math
from collections.abc import Collection, Iterable, Sequence

from tfdist.analysis.breakdown import break_down
from tfdist.analysis.caveats import STAND_IN, caveats, mean_staleness, shared_cores
from tfdist.analysis.curves import curve_of
from tfdist.analysis.equal_work import strategy_key
from tfdist.analysis.labels import Label
from tfdist.analysis.point import Point
from tfdist.analysis.series import Series
from tfdist.analysis.statistics import Sample, mean_over_seeds, sample_of
from tfdist.analysis.trained_work import shown_value, trainer_of, unit_of
from tfdist.analysis.utilisation import with_utilisation
from tfdist.results.record import RunRecord
from tfdist.spec.loops.loop_registry import LOOPS


def pool(
    series: Series, label: Label, repeats: Sequence[RunRecord], libraries: Collection[str]
) -> Point:
    """Pool one size's `repeats`. `libraries` are those whose versions every strategy records."""
    ok = [record for record in repeats if record.status == "ok"]
    shown = ok or repeats
    record = next((record for record in shown if record.effective), shown[0])
    spec, layout = record.spec, record.layout
    # Step times are averaged, not rates: throughput is then all images over all the time taken.
    step = sample_of(record.step_seconds or None for record in ok)
    learned = [r for r in repeats if r.status == "ok" or r.failure_kind == "diverged"]
    notes = tuple(dict.fromkeys(caveats(repeats, step)))
    point = Point(
        series=label.text,
        method=label.method,
        context=label.context,
        strategy=spec.strategy,
        mode=spec.mode,
        devices=layout.devices,
        nodes=layout.nodes,
        devices_per_node=_devices_per_node(record),
        unevenly_placed=record.placement.is_uneven,
        workers=layout.workers,
        servers=layout.servers,
        server_nodes=layout.server_nodes,
        batch_size=layout.batch_size,
        global_batch_size=layout.global_batch_size,
        status=record.status,
        failure_kind=None if ok else record.failure_kind,
        reason=None if ok else record.reason,
        repeats=len(ok),
        failed_repeats=sum(record.status == "failed" for record in repeats),
        diverged_repeats=len(learned) - len(ok),
        epochs=spec.epochs,
        wall_seconds=_mean(record.wall_seconds for record in shown),
        spent_seconds=sum(r.wall_seconds or 0 for r in repeats if r.id not in series.borrowed)
        or None,
        out_of_memory=any(record.failure_kind == "out_of_memory" for record in repeats),
        attempts=max(len(record.attempts) for record in shown) or None,
        augment_copies=spec.augment_copies,
        target=spec.target,
        target_accuracy=spec.target.accuracy if spec.target else None,
        curves=tuple(filter(None, map(curve_of, learned))),
        environment=record.environment,
        spec=spec,
        breakdown=break_down(ok),
        usage=next((record.usage for record in shown if record.usage), None),
        data_digest=record.data.data_digest if record.data else None,
        code_digest=(record.data.code_digest or None) if record.data else None,
        model=spec.subject,
        dataset=shown_value(spec, "dataset"),
        train_examples=(record.data.train_size or None) if record.data else None,
        counted_examples=ok[0].counted_examples if ok else None,
        script_epochs=record.script_epochs,
        script_batch_size=record.script_batch_size,
        unit=unit_of(spec, record.data),
        trainer=trainer_of(spec),
        substituted=tuple(note.text for note in notes if note.kind == "substituted"),
        device_type=layout.device_type,
        device_model=record.environment.device_model,
        settings=spec.model_dump(mode="json", include=set(spec.settings())),
        run_ids=tuple(record.id for record in repeats),
        notes=notes,
    )
    if effective := record.effective:
        overlaps = {record.closing.overlap for record in shown if record.closing}
        point = point.but(
            effective_strategy=effective.strategy,
            effective_collective=effective.collective.name,
            controller=effective.collective.controller,
            loop=LOOPS[effective.loop],
            loop_settings=effective.loop_settings,
            xla=getattr(effective, "xla", None),
            kernels=getattr(effective, "kernels", None),
            precision=effective.precision,
            tf32=effective.tf32,
            flops_per_example=effective.flops_per_example,
            threads=effective.threads,
            inter_op_threads=effective.inter_op_threads,
            trainable_parameters=effective.trainable_parameters,
            step_revision=effective.step_revision,
            overlap=overlaps.pop() if len(overlaps) == 1 else None,
            shared_cores=shared_cores(shown),
            reproducible=effective.reproducible,
        )
    if fit := record.fit:
        point = point.but(optimizer=fit.optimizer, input=fit.input, input_split=fit.split)
    point = point.but(strategy_key=strategy_key(point, layout, series.split, libraries))
    if record.environment.stand_in:
        return _without_measurements(point)
    return with_utilisation(_with_measurements(point, ok, step), ok) if ok else point


def _without_measurements(point: Point) -> Point:
    """Take away all that a speed, a cost or an accuracy could be derived from."""
    about_the_run = (note for note in point.notes if note.kind not in ("one_repeat", "noisy"))
    return point.but(
        stand_in=True,
        wall_seconds=None,
        spent_seconds=None,
        curves=(),
        breakdown=None,
        usage=None,
        overlap=None,
        notes=(STAND_IN, *about_the_run),
    )


def _with_measurements(point: Point, ok: Sequence[RunRecord], step: Sample | None) -> Point:
    train = sample_of(record.train_seconds or None for record in ok)
    wall = sample_of(record.wall_seconds for record in ok)
    step_seconds = step.as_time() if step else None
    speed = step_seconds and step_seconds.into(ok[0].layout.global_batch_size)
    steps = sum(w.steps for r in ok for w in r.windows if point.epochs or not w.warmup)
    peaks = (record.closing.peak_gpu_memory_bytes for record in ok if record.closing)
    return point.but(
        step_sample=step,
        step_seconds=step_seconds,
        images_per_second=speed,
        augmented_images_per_second=speed and speed.times(ok[0].spec.augment_copies),
        steps=round(steps / len(ok)),
        train_seconds=train.as_time() if train else None,
        wall_time=wall.as_time() if wall else None,
        startup_and_step=tuple(
            (sum(r.startup_seconds.values()), r.step_seconds) for r in ok if r.step_seconds
        ),
        lost_seconds=_mean(record.lost_seconds for record in ok),
        startup_seconds=_mean(sum(r.startup_seconds.values()) for r in ok if r.startup_seconds),
        warmup_seconds=_mean(sum(w.seconds for w in r.windows if w.warmup) for r in ok),
        warmup_excess_seconds=_mean(map(_warmup_excess, ok)) or 0.0,
        peak_gpu_memory_bytes=max(filter(None, peaks), default=None),
        staleness=mean_staleness(ok),
        val_accuracy=mean_over_seeds((record.repeat, record.val_accuracy) for record in ok),
        skipped_updates=_mean(r.closing.skipped_updates for r in ok if r.closing and not r.fit),
    )


def _warmup_excess(record: RunRecord) -> float:
    steady = record.step_seconds or math.inf
    return sum(max(0.0, w.seconds - w.steps * steady) for w in record.windows if w.warmup)


def _devices_per_node(record: RunRecord) -> int | None:
    layout = record.layout
    if record.spec.devices_per_node:
        return record.spec.devices_per_node
    if record.placement.is_uneven:
        return record.placement.most
    gpus = record.environment.gpu_count if layout.device_type == "gpu" else 0
    # The last node may be partly filled. But a run on more nodes than it needs had less of each.
    if gpus and (layout.nodes == 1 or math.ceil(layout.devices / gpus) == layout.nodes):
        return gpus
    return math.ceil(layout.devices / layout.nodes) if layout.nodes > 1 else None


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return math.fsum(known) / len(known) if known else None
