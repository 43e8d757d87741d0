"""Copy runs from one results folder into another, without replacing any."""

import itertools
import shutil
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from tfdist.results.reading import progress_of, read_record, record_files, run_key
from tfdist.results.record import RunRecord
from tfdist.results.store import RunFolder, Store
from tfdist.util.errors import InputError, TfdistError

Outcome = Literal["new", "beside", "further", "present"]
"""A run is new, goes beside a namesake, has got further than its copy, or is there already."""

Warn = Callable[[str], None]
Found = tuple[Path, RunRecord]


def merge(sources: Sequence[Path], store: Store, warn: Warn) -> Counter[Outcome]:
    """Give `store` every run of `sources`, which stay as they are."""
    incoming = [found for source in sources for found in _source_runs(source, warn)]
    store.create()
    outcomes: Counter[Outcome] = Counter()
    with store.lock():
        there = sorted((record for _, record in _runs_in(store.root, warn)), key=progress_of)
        held = {run_key(record): record for record in there}
        for source, record in incoming:
            copy = held.get(run_key(record))
            if copy and progress_of(copy) >= progress_of(record):
                outcomes["present"] += 1
                continue
            # The id names a folder, so it must not lead out of this one.
            name = record.id if Path(record.id).name == record.id != ".." else source.name
            try:
                moved = _take(source, record, store.folder(name).path, store)
            except OSError as error:
                raise TfdistError(
                    f"{source} could not be copied to {store.root}: {error}.",
                    "Nothing is lost. Free some space, and run the same command again.",
                ) from None
            held[run_key(record)] = record
            outcomes["further" if copy else "beside" if moved else "new"] += 1
    return outcomes


def _source_runs(source: Path, warn: Warn) -> list[Found]:
    if not (source.is_dir() and (found := _runs_in(source, warn))):
        raise InputError(
            f"{source} {'holds no readable runs' if source.exists() else 'does not exist'}.",
            "Name a folder that tfdist train, scale or run wrote with --out.",
        )
    return found


def _runs_in(root: Path, warn: Warn) -> list[Found]:
    found = []
    for file in record_files(root, warn):
        try:
            found.append((file.parent, read_record(file)))
        except InputError as error:
            warn(f"{error.cause} It is left where it is.")
    return found


def _take(source: Path, record: RunRecord, home: Path, store: Store) -> bool:
    """Copy a run's folder, and say whether it had a namesake.

    Commands look for a run under its id, so the better of two namesakes gets that name.
    """
    staged = store.root / f".{uuid.uuid4().hex}.partial"
    try:
        # The record comes last, so that a copy that is cut short never reads as a run.
        skipped = shutil.ignore_patterns(".lock", ".*.partial", RunFolder(source).record.name)
        shutil.copytree(source, staged, ignore=skipped, ignore_dangling_symlinks=True)
        shutil.copy2(RunFolder(source).record, RunFolder(staged).record)
        if not home.exists():
            staged.rename(home)
            return False
        numbered = (home.with_name(f"{home.name}~{number}") for number in itertools.count(2))
        spare = next(path for path in numbered if not path.exists())
        with store.lock(home.name):
            if _is_better(record, RunFolder(home).record):
                home.rename(spare)
                spare = home
            staged.rename(spare)
        return True
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _is_better(record: RunRecord, namesake: Path) -> bool:
    try:
        other = read_record(namesake)
    except InputError:
        return True
    if run_key(record) == run_key(other):
        return True
    return _worth(record) > _worth(other)


def _worth(record: RunRecord) -> tuple[bool, bool, int]:
    steps = 0 if record.finished else sum(window.steps for window in record.windows)
    return record.status == "ok", record.finished, steps
