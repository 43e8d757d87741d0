"""What a matrix would do, for --dry-run."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tfdist.report.document import Block, Code, Document, Items, Paragraphs, Table
from tfdist.report.tables import Column, number
from tfdist.results.store import Store
from tfdist.spec.run_spec import OPTIONS, RunSpec
from tfdist.study.plan import PlannedRun
from tfdist.study.queue.queue_plan import QueuedPoint
from tfdist.study.reuse import Rerun, is_done
from tfdist.util.errors import InputError

_ALWAYS_SHOWN = ("strategy", "batch_size", "global_batch_size")


def varying_options(specs: Sequence[RunSpec]) -> list[str]:
    """The settings that tell `specs` apart, besides strategy, batch and size."""
    return [
        name
        for name, option in OPTIONS.items()
        if option.role == "setting" and name not in _ALWAYS_SHOWN
        if len({getattr(spec, name) for spec in specs}) > 1
    ]


def plan_document(plan: Sequence[PlannedRun | QueuedPoint], store: Store, rerun: Rerun) -> Document:
    axes = varying_options(
        [(item if isinstance(item, PlannedRun) else item.run).spec for item in plan]
    )
    points: dict[str, list[PlannedRun]] = defaultdict(list)
    rows: list[dict[str, Any]] = []
    for item in plan:
        if isinstance(item, PlannedRun):
            points[item.point_id].append(item)
        else:
            row = _row(item.run, axes, item.request.repeats, item.runs_left)
            rows.append(row | {"script": item.script or None})
    for runs in points.values():
        left = sum(run.job is not None and not _is_stored(run, store, rerun) for run in runs)
        rows.append(_row(runs[0], axes, len(runs), left))
    columns = [
        Column("strategy", "Strategy"),
        Column("mode", "Mode"),
        *(Column(name, name) for name in axes if name != "threads"),
        number("devices", "Devices"),
        number("nodes", "Nodes"),
        number("threads", "Threads"),
        number("batch_size", "Batch"),
        number("global_batch_size", "Global\nbatch"),
        number("runs_left", "Runs\nleft"),
        Column("footnote", "Skipped"),
    ]
    reasons = list(dict.fromkeys(row["reason"] for row in rows if row["reason"]))
    footnotes = {reason: mark for mark, reason in enumerate(reasons, start=1)}
    marked = [row | {"footnote": footnotes.get(row["reason"])} for row in rows]
    skipped = sum(row["status"] == "skipped" for row in rows)
    left = sum(row["runs_left"] for row in rows)
    scripts = [row["script"] for row in rows if row["runs_left"] and "script" in row]
    blocks: list[Block] = [
        *(Code(script.splitlines()) for script in scripts),
        Table("", marked, columns, by_series=False),
        Items("Skipped because", reasons, numbered=True),
        Paragraphs([f"Points: {len(rows)}, of which skipped: {skipped}. Runs to do: {left}."]),
    ]
    return Document(blocks=blocks, json={"points": rows}, csv=rows)


def _row(first: PlannedRun, axes: Sequence[str], repeats: int, left: int) -> dict[str, Any]:
    return {
        "strategy": first.spec.strategy,
        "mode": first.spec.mode,
        **{name: getattr(first.spec, name) for name in ("model", "dataset", *axes)},
        **first.layout.model_dump(),
        "status": "skipped" if first.refusal else "planned" if left else "stored",
        "reason": first.reason,
        "repeats": repeats if first.job else 0,
        "runs_left": left,
    }


def _is_stored(run: PlannedRun, store: Store, rerun: Rerun) -> bool:
    with suppress(InputError):
        return is_done(run, store.load(run.id), rerun)
    return False
