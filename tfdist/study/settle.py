"""Settle the options that the user left to their own program, such as its batch size.

A settled spec says everything itself, so a queued job or a stored run never settles it again.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tfdist.launch.launcher import Say, Target
from tfdist.spec.options.faults import FaultOptions
from tfdist.spec.options.length import SECONDS_OPTIONS
from tfdist.spec.run_spec import RunSpec, make_spec
from tfdist.spec.user_facts import Program
from tfdist.study.plan import check_outputs
from tfdist.study.workloads import Workloads
from tfdist.util.errors import InfeasibleError

# A single run has no mode of scaling. Its spec says so, since a queued job may have to settle it.
_ALONE = "mode"
_NAME_A_RUN = ("strategy", "parameter_servers", "mode", "batch_size", "global_batch_size")


def settle(
    specs: Sequence[RunSpec], target: Target, say: Say, *, dry_run: bool = False
) -> list[RunSpec]:
    """Settle the points of a matrix, which are benchmarks unless they ask for epochs."""
    if target.is_chief:  # Settling may already prepare a dataset.
        check_outputs(specs)
    workloads = Workloads(target, say, dry_run=dry_run)
    settled = [_settled(spec, workloads) for spec in specs]
    for name in dict.fromkeys(spec.dataset for spec in settled if spec.defaulted and dry_run):
        say(f"Note: --dry-run does not call {name}, which may bring its own batch size and trainer")
    return list(dict.fromkeys(settled))


def settle_one(spec: RunSpec, target: Target, say: Say, *, dry_run: bool = False) -> RunSpec:
    """Settle a single run, which by default trains just what the program would train alone."""
    if target.member and target.member.serves:
        # A server runs only what it is sent, so its machine needs no data, packages or GPU.
        kept = spec.model_dump(include={*_NAME_A_RUN, *FaultOptions.model_fields})
        model = "convnet" if spec.has_user_model else spec.model
        return make_spec(kept | {"model": model, "device_type": "cpu"})
    alone = spec.model_copy(update={"defaulted": (*spec.defaulted, _ALONE)})
    return settle([alone], target, say, dry_run=dry_run)[0]


def _settled(spec: RunSpec, workloads: Workloads) -> RunSpec:
    """Return the settled spec. It keeps its `defaulted` if the user's data cannot be seen here."""
    if spec.framework == "torch":  # It has only the built-in trainer.
        if spec.uses_fit:  # Planning skips the point.
            return spec.model_copy(update={"defaulted": ()})
        spec = spec.model_copy(update={"trainer": "builtin"})
    as_written = False
    if spec.has_user_dataset and spec.trainer != "builtin":
        if (data := workloads.data(spec.model_copy(update={"trainer": "fit"}))) is None:
            # The list must not be empty, since that is what marks a spec as unsettled.
            return spec.model_copy(update={"defaulted": spec.defaulted or ("trainer",)})
        as_written = data.as_written
    if spec.has_user_dataset and not as_written:  # Its classes are counted as it is stored.
        spec = spec.without(["classes"])
    fit = spec.uses_fit or as_written or (spec.trainer is None and workloads.needs_fit(spec))
    changes: dict[str, Any] = {"defaulted": (), "trainer": "fit" if fit else None}
    settled = spec.model_copy(update=changes)
    settled = settled.without(settled.idle_options() | (set() if fit else {"overrides"}))
    open_to_it = "batch_size" in spec.defaulted or spec.lr_scaling != "none"
    if spec.script or (as_written and open_to_it):
        with suppress(InfeasibleError):  # Planning comes upon it again, and skips the point.
            changes = _from_program(spec, workloads.program(settled))
    return settled.model_copy(update=changes)


def _from_program(spec: RunSpec, program: Program) -> dict[str, Any]:
    alone = _ALONE in spec.defaulted
    changes: dict[str, Any] = {}
    if "batch_size" in spec.defaulted:
        name = "global_batch_size" if alone or spec.mode == "strong" else "batch_size"
        changes |= {"batch_size": None, name: program.batch_size}
    if spec.script and "steps" in spec.defaulted and (alone or spec.target_accuracy):
        changes |= dict.fromkeys(("steps", *SECONDS_OPTIONS))
        changes["epochs"] = program.epochs
    # A compiled rate was chosen for the program's own batch.
    own_rate = spec.has_user_model and not (spec.learning_rate or spec.gives("base_batch_size"))
    if own_rate and spec.lr_scaling != "none":
        changes["base_batch_size"] = program.batch_size
    return changes
