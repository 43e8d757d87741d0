"""Build the phrases that several findings share."""

from collections.abc import Sequence

from tfdist.analysis.point import Point
from tfdist.analysis.statistics import Estimate
from tfdist.report import numbers
from tfdist.report.series_names import distinct_context, shared_context
from tfdist.util.wording import capitalised, counted, joined


def setup_name(point: Point, rivals: Sequence[Point] = ()) -> str:
    """Name a set-up, as in "mirrored on 4 devices (weak scaling, fp16)".

    What all `rivals` share is left out.
    """
    context = distinct_context(point, shared_context(rivals))
    if context and len({(p.method, p.mode, p.devices, p.nodes) for p in rivals}) == 1 < len(rivals):
        return f"the set-up with {context}"
    nodes = f" across {point.nodes} nodes" if point.nodes > 1 else ""
    mode = f"{point.mode} scaling" if point.devices > 1 else ""
    details = joined(mode, context)
    name = f"{point.method} on {counted(point.devices, 'device')}{nodes}"
    return f"{name} ({details})" if details else name


def with_interval(estimate: Estimate, show: numbers.Show) -> str:
    return numbers.with_interval(estimate, show, "95% interval")


def sentence(scope: str, text: str) -> str:
    """Put `scope` before `text`, which keeps its case because it may start with a name."""
    return f"{capitalised(scope)}: {text}" if scope else text
