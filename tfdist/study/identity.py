"""Run identifiers. They name folders, so a command finds the runs that it made before."""

from tfdist.results.record import Environment
from tfdist.spec.code_names import slug
from tfdist.spec.layout import Layout
from tfdist.spec.prepared_data import DataSummary
from tfdist.spec.run_spec import RunSpec
from tfdist.util.digests import digest


def point_id(spec: RunSpec, layout: Layout) -> str:
    """Return the id of what was asked for. A skipped point is stored under it."""
    asked = [spec.settings(), layout.devices, layout.nodes]
    strategy = spec.strategy.replace(":", "-")
    return f"{slug(spec.model)}-{strategy}-{spec.mode}-{layout.devices}dev-{digest(asked, 8)}"


def run_id(
    spec: RunSpec, repeat: int, layout: Layout, environment: Environment, data: DataSummary
) -> str:
    """Return the id of one repeat of a point, on this data, code, hardware and software.

    It names the run's folder, so a command finds the runs that it made before.
    """
    conditions = [
        data.fingerprint,
        layout.workers,
        layout.threads,
        environment.hardware,
        environment.versions,
        environment.switches,
    ]
    return f"{point_id(spec, layout)}-{digest(conditions, 6)}-r{repeat}"
