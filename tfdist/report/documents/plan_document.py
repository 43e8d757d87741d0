"""Show what a matrix would do, for --dry-run."""

from collections.abc import Sequence
from typing import Any

from tfdist.analysis.trained_work import shown_value
from tfdist.report.document import Block, Code, Document, Items, Paragraphs, Table
from tfdist.report.tables import Column, number
from tfdist.spec.run_spec import OPTIONS, RunSpec
from tfdist.study.dispatch import PointPreview

_ALWAYS_SHOWN = ("strategy", "batch_size", "global_batch_size")


def varying_options(specs: Sequence[RunSpec]) -> list[str]:
    """Return the settings that tell `specs` apart, besides strategy, batch and size."""
    return [
        name
        for name, option in OPTIONS.items()
        if option.role == "setting" and name not in _ALWAYS_SHOWN
        if len({getattr(spec, name) for spec in specs}) > 1
    ]


def plan_document(points: Sequence[PointPreview]) -> Document:
    varying = varying_options([point.run.spec for point in points])
    # The user's script is shown as the model, since the key "script" is Slurm's.
    axes = list(dict.fromkeys("model" if name == "script" else name for name in varying))
    rows = [_row(point, axes) for point in points]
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


def _row(point: PointPreview, axes: Sequence[str]) -> dict[str, Any]:
    first, left = point.run, point.runs_left
    return {
        "strategy": first.spec.strategy,
        "mode": first.spec.mode,
        **{name: shown_value(first.spec, name) for name in ("model", "dataset", *axes)},
        **first.layout.model_dump(),
        "status": "skipped" if first.refusal else "planned" if left else "stored",
        "reason": first.reason,
        "repeats": point.repeats if first.job else 0,
        "runs_left": left,
        **({} if point.script is None else {"script": point.script or None}),
    }
