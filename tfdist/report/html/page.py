"""Put the sections, the style and the script into one file."""

import base64
import hashlib
from collections import Counter
from collections.abc import Callable, Iterable
from importlib.resources import files
from pathlib import Path

from markupsafe import Markup

from tfdist.analysis.equal_work import distinct_runs
from tfdist.analysis.summary import Summary
from tfdist.report.html import result_tables, sections
from tfdist.report.html.blocks import Html, templates
from tfdist.spec.version import __version__
from tfdist.util.errors import InputError
from tfdist.util.files import atomic_write
from tfdist.util.wording import counted

SECTIONS: dict[str, Callable[[Summary], Iterable[Html]]] = {
    "Findings": sections.findings_section,
    "Figures": sections.figures_section,
    "Diagnosis": sections.diagnosis_section,
    "All-reduce": sections.allreduce_section,
    "Results": result_tables.results_section,
    "Warnings": sections.warnings_section,
    "How to repeat it": sections.repeat_section,
}
"""The page has these sections, in order. One with no blocks is left out."""


def render_html(summary: Summary) -> str:
    style, script = _asset("page.css"), _asset("page.js")
    # The browser itself then refuses any request, and any script but this one.
    policy = (
        f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}"
    )
    made = {title: list(make(summary)) for title, make in SECTIONS.items()}
    return templates.get_template("page.html").render(
        title=_title(summary),
        introduction=list(filter(None, (_settings(summary), _counts(summary)))),
        sections={title: blocks for title, blocks in made.items() if blocks},
        style=style,
        script=script,
        policy=policy,
        version=__version__,
    )


def write_html(summary: Summary, path: Path) -> None:
    page = render_html(summary)
    try:
        with atomic_write(path) as file:
            file.write(page.encode(errors="replace"))  # A file's name need not be valid Unicode.
    except OSError as error:
        raise InputError(
            f"the page cannot be written to {path}: {error.strerror}.",
            "Give --html a file in a folder that you can write to.",
        ) from None


def _asset(name: str) -> Markup:
    return Markup((files(__package__) / "templates" / name).read_text(encoding="utf-8"))


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _title(summary: Summary) -> str:
    workloads = {(point.model, point.dataset) for point in summary.points if not point.outside}
    if len(workloads) != 1:
        return "Distributed training results"
    model, dataset = workloads.pop()
    return f"Training {model} on {dataset}" if dataset else f"Training {model}"


def _settings(summary: Summary) -> str:
    text = ", ".join(summary.common_settings)
    return f"Measured here: {text}" if text and any(p.outside for p in summary.points) else text


def _counts(summary: Summary) -> str:
    if not summary.points:
        return "There are no runs to report."
    names = {"ok": "measured"}
    kinds = Counter(
        "from outside tables" if point.outside else names.get(point.status, point.status)
        for point in summary.points
    )
    parts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
    total = counted(len(summary.points), "point")
    text = f"{total}: {parts}." if len(kinds) > 1 else f"{total} {next(iter(kinds))}."
    if runs := sum(p.repeats + p.failed_repeats for p in distinct_runs(summary.points)):
        text += f" {counted(runs, 'run')} in all."
    return text
