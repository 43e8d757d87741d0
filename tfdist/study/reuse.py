"""Decide whether a stored record can stand in for a planned run."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Literal

from tfdist.results.record import RunRecord
from tfdist.results.store import Store
from tfdist.spec.run_spec import OPTIONS, RunSpec
from tfdist.study.plan import PlannedRun
from tfdist.util.files import atomic_copy

# These switches, such as --diagnose, change no result and ask for something more.
_EXTRAS = [
    name
    for name, option in OPTIONS.items()
    if option.role == "operational" and RunSpec.model_fields[name].annotation is bool
]

Rerun = Literal["missing", "failed", "all"]


def is_done(run: PlannedRun, record: RunRecord | None, rerun: Rerun) -> bool:
    """Say whether `record` already gives all that `run` would."""
    if record is None or not record.finished or rerun == "all":
        return False
    if run.environment.has_other_libraries(record.environment):
        return False
    if record.status == "failed":
        return rerun != "failed"
    if any(getattr(run.spec, name) and not getattr(record.spec, name) for name in _EXTRAS):
        return False
    return all(
        _wrote(record, name, path) or _kept_file(record, name)
        for name, path in run.spec.outputs.items()
    )


def update_target(record: RunRecord, asked: RunSpec, store: Store) -> RunRecord:
    """Store the latest --target-accuracy in a finished record, which serves any target."""
    target = asked.target_accuracy
    if not record.finished or target in (None, record.spec.target_accuracy):
        return record
    spec = record.spec.model_copy(update={"target_accuracy": target})
    store.save(updated := record.model_copy(update={"spec": spec}))
    return updated


def deliver_kept(record: RunRecord, asked: RunSpec, store: Store) -> RunRecord:
    """Move files that once found no room to where `asked` wants them, if there is room now."""
    kept, delivered = dict(record.kept_outputs), {}
    for option, path in asked.outputs.items():
        if source := _kept_file(record, option):
            with suppress(OSError):
                atomic_copy(source, path)
                shutil.copystat(source, path)  # Its time shows which run saved it.
                source.unlink()
        if option in kept and _is_from(record, path):
            del kept[option]
            delivered[option] = path
    if not delivered:
        return record
    spec = record.spec.model_copy(update=delivered)
    store.save(updated := record.model_copy(update={"spec": spec, "kept_outputs": kept}))
    return updated


def _kept_file(record: RunRecord, option: str) -> Path | None:
    place = record.kept_outputs.get(option)
    return Path(place) if place and _is_from(record, Path(place)) else None


def _wrote(record: RunRecord, option: str, path: Path) -> bool:
    """Say whether the file is still the one that this run saved."""
    return record.spec.outputs.get(option) == path and _is_from(record, path)


def _is_from(record: RunRecord, path: Path) -> bool:
    if not path.is_file():
        return False
    attempt = record.attempts[-1]
    return 0 <= path.stat().st_mtime - attempt.started.timestamp() <= attempt.wall_seconds
