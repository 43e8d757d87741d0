"""Show what a command would run, and what that should take, for --dry-run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.rows import plain_row
from tfdist.analysis.trained_work import shown_value
from tfdist.report import numbers
from tfdist.report.document import Block, Code, Document, Items, Paragraphs, Table
from tfdist.report.documents import output_rows
from tfdist.report.tables import Column, number
from tfdist.spec.run_spec import OPTIONS, RunSpec
from tfdist.study.dispatch import PointPreview
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted, listed

_ALWAYS_SHOWN = ("strategy", "batch_size", "global_batch_size")


def varying_options(specs: Sequence[RunSpec]) -> list[str]:
    """Return the settings that tell `specs` apart, besides strategy, batch and size."""
    return [
        name
        for name, option in OPTIONS.items()
        if option.role == "setting" and name not in _ALWAYS_SHOWN
        if len({getattr(spec, name) for spec in specs}) > 1
    ]


def plan_document(points: Sequence[PointPreview], pricing: Pricing) -> Document:
    varying = varying_options([point.run.spec for point in points])
    # The user's script is shown as the model, since the key "script" is Slurm's.
    axes = list(dict.fromkeys("model" if name == "script" else name for name in varying))
    rows = [_row(point, axes) | _expense(point, pricing) for point in points]
    left = sum(point.runs_left for point in points)
    _show_shared_runs(points, rows)
    columns = [
        Column("strategy", "Strategy"),
        Column("mode", "Mode"),
        *(Column(name, name) for name in axes if name != "threads"),
        number("devices", "Devices"),
        number("nodes", "Nodes"),
        number("uneven_node", "Fullest\nnode"),
        number("threads", "Threads"),
        number("batch_size", "Batch"),
        number("global_batch_size", "Global\nbatch"),
        number("runs_left", "Runs\nleft", str),
        number("estimated_seconds", "Estimated\ntime", numbers.duration),
        number("estimated_cost_usd", "Estimated\ncost", numbers.dollars),
        Column("footnote", "Skipped"),
    ]
    reasons = list(dict.fromkeys(row["reason"] for row in rows if row["reason"]))
    footnotes = {reason: mark for mark, reason in enumerate(reasons, start=1)}
    marked = [
        row
        | {"footnote": footnotes.get(row["reason"])}
        | {"runs_left": "shared" if point.run.borrowed else f"{point.runs_left:,}"}
        | {"uneven_node": row["fullest_node"] if point.run.layout.is_uneven else None}
        for row, point in zip(rows, points, strict=True)
    ]
    skipped = sum(row["status"] == "skipped" for row in rows)
    scripts = [point.script for point in points if point.runs_left and point.script is not None]
    blocks: list[Block] = [
        Paragraphs([_count(len(rows), skipped, left), *_totals(points, pricing)]),
        Table("", marked, columns, by_series=False),
        Items("Skipped because", reasons, numbered=True),
        Paragraphs(list(plan_warnings(points))),
        *(Code(script.splitlines()) for script in scripts),
    ]
    keys = ("estimated_seconds", "estimated_cost_usd")
    to_run = [row for row, point in zip(rows, points, strict=True) if point.runs_left]
    whole = {"points": rows, "runs_to_do": left}
    whole |= {key: _sum([row[key] for row in to_run]) for key in keys}
    return Document(blocks=blocks, json=whole, csv=rows)


def _count(points: int, skipped: int, runs: int) -> str:
    left_out = f", of which {skipped:,} would be skipped" * bool(skipped)
    return f"This would make {counted(runs, 'run')} for {counted(points, 'point')}{left_out}."


def _show_shared_runs(points: Sequence[PointPreview], rows: Sequence[dict[str, Any]]) -> None:
    """Give a point whose runs are made in the other mode the state that it has there."""
    alone = [pair for pair in zip(points, rows, strict=True) if pair[0].run.layout.devices == 1]
    for twins in grouped(alone, lambda pair: pair[0].run.spec.settings_but_mode()).values():
        made = next((row for point, row in twins if not point.run.borrowed), None)
        for point, row in twins:
            if made and point.run.borrowed:
                row.update(status=made["status"], runs_left=made["runs_left"])


def plan_warnings(points: Sequence[PointPreview]) -> Iterator[str]:
    sharing = (point.run for point in points if point.shares_cores)
    if by_strategy := grouped(sharing, lambda run: run.spec.strategy):
        where = listed(
            f"{strategy} at {listed(map(str, sorted({run.layout.devices for run in runs})))}"
            for strategy, runs in by_strategy.items()
        )
        yield f"Devices would share cores, which shows overhead and not speed-up: {where}."
    if any(point.run.borrowed for point in points):
        yield "One device does the same under strong and weak scaling, so its runs serve both."


def _expense(point: PointPreview, pricing: Pricing) -> dict[str, Any]:
    layout = point.run.layout
    time = point.time if point.runs_left else None
    seconds = time.seconds * point.runs_left if time else None
    hourly = pricing.usd_per_hour(layout.devices, layout.nodes, layout.server_nodes)
    row = output_rows.ExpenseRow(
        shared_cores=point.shares_cores,
        estimated_seconds=seconds,
        estimated_cost_usd=None if seconds is None or hourly is None else seconds * hourly / 3600,
        estimate_basis=time.basis if time else None,
    )
    return plain_row(row)


def _sum(amounts: Sequence[float | None]) -> float | None:
    return None if None in amounts else sum(filter(None, amounts))


def _totals(points: Sequence[PointPreview], pricing: Pricing) -> Iterator[str]:
    def amount(some: Sequence[PointPreview]) -> str:
        rows = [_expense(point, pricing) for point in some]
        cost = _sum([row["estimated_cost_usd"] for row in rows])
        price = "" if cost is None else f" and {numbers.dollars(cost)} {pricing.title}"
        return numbers.duration(sum(row["estimated_seconds"] for row in rows)) + price

    left = [point for point in points if point.runs_left]
    if known := [point for point in left if point.time]:
        rough = any(point.time and point.time.basis == "similar" for point in known)
        how = "roughly, from stored runs of other points" if rough else "from stored repeats"
        yield f"Estimated {how}: {amount(known)}."
    if unknown := [point for point in left if not point.time]:
        runs = counted(sum(point.runs_left for point in unknown), "run")
        specs = [(point.run.spec, point.runs_left) for point in unknown]
        least = sum(n * (s.seconds + (s.warmup_seconds or 0)) for s, n in specs if s.seconds)
        timed = f" They train for at least {numbers.duration(least)}, besides start-up."
        yield f"No estimate for {runs}, since nothing like them is stored.{timed * bool(least)}"
    if rest := [replace(point, runs_left=point.later_runs) for point in points if point.later_runs]:
        limit = f", or about {amount(rest)}" if all(point.time for point in rest) else ""
        more = counted(sum(point.runs_left for point in rest), "run")
        yield f"That is the first round. --repeats auto may add up to {more}{limit}."


def _row(point: PointPreview, axes: Sequence[str]) -> dict[str, Any]:
    first, left = point.run, point.runs_left
    state = output_rows.PlannedRow(
        status="skipped" if first.refusal else "planned" if left else "stored",
        reason=first.reason,
        repeats=point.repeats if first.job else 0,
        runs_left=left,
        shares_runs=first.borrowed,
    )
    return {
        "strategy": first.spec.strategy,
        "mode": first.spec.mode,
        **{name: shown_value(first.spec, name) for name in ("model", "dataset", *axes)},
        **first.layout.model_dump(),
        **plain_row(state),
        **({} if point.script is None else {"script": point.script or None}),
    }
