"""Settle the options that the user left to their own program, such as its batch size.

A settled spec says everything itself, so a queued job or a stored run never settles it again.
"""

from collections.abc import Sequence
from typing import Any

from tfdist.launch.launcher import Say, Target
from tfdist.spec.run_spec import RunSpec
from tfdist.study.workloads import Workloads


def settle(specs: Sequence[RunSpec], target: Target, say: Say) -> list[RunSpec]:
    """Settle the points of a matrix, which are benchmarks unless they ask for epochs."""
    workloads = Workloads(target, say)
    return list(dict.fromkeys(_settled(spec, workloads, alone=False) for spec in specs))


def settle_one(spec: RunSpec, target: Target, say: Say) -> RunSpec:
    """Settle a single run, which by default trains just what the program would train alone."""
    return _settled(spec, Workloads(target, say), alone=True)


def _settled(spec: RunSpec, workloads: Workloads, *, alone: bool) -> RunSpec:
    changes: dict[str, Any] = {"defaulted": (), "trainer": "fit" if spec.uses_fit else None}
    if spec.script:
        program = workloads.program(spec)
        if "batch_size" in spec.defaulted:
            name = "global_batch_size" if alone or spec.mode == "strong" else "batch_size"
            changes |= {"batch_size": None, name: program.batch_size}
        if "steps" in spec.defaulted and (alone or spec.target_accuracy):
            changes |= {"steps": None, "epochs": program.epochs}
    return spec.model_copy(update=changes)
