"""Read results back: stored runs, from one file or from whole folders, and outside tables."""

import json
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from tfdist.results.imported.benchmark_logs import is_benchmark_log, read_benchmark_log
from tfdist.results.imported.column_choice import ColumnChoice, ColumnsGiven
from tfdist.results.imported.nccl_output import NcclRun, is_nccl_output, read_nccl_output
from tfdist.results.imported.outside_row import OutsideRow
from tfdist.results.imported.outside_tables import read_outside
from tfdist.results.imported.sheets import MARKDOWN_SUFFIXES, TableFile
from tfdist.results.imported.table_header import KEYS
from tfdist.results.record import FORMAT_VERSION, RunRecord
from tfdist.results.record_checks import impossible_value
from tfdist.util.errors import InputError
from tfdist.util.files import expand_home
from tfdist.util.garbage import paused_gc

RECORD_NAME = "record.json"
MAX_RECORD_BYTES = 256 * 2**20

Result = RunRecord | OutsideRow | NcclRun

_DAMAGED = "Run its command again to measure that point anew."


def read_inputs(
    paths: Iterable[Path | str],
    warn: Callable[[str], None],
    columns: ColumnsGiven = None,
    dataset_size: int | None = None,
) -> list[Result]:
    """Read the results folders, tables and logs at `paths`, in any mix, ready for `summarise`.

    `dataset_size` turns a table's epoch times into throughput.
    """
    (results,) = read_sides([paths], warn, columns)
    return [
        replace(one, images_per_second=dataset_size / one.epoch_seconds)
        if dataset_size
        and isinstance(one, OutsideRow)
        and one.epoch_seconds
        and one.pace
        and not one.pace.per_step
        else one
        for one in results
    ]


def read_sides(
    sides: Iterable[Iterable[Path | str]], warn: Callable[[str], None], columns: ColumnsGiven
) -> list[list[Result]]:
    """Read several groups of inputs that share one --columns."""
    choice = ColumnChoice(columns, KEYS)
    found: list[list[Result]] = [
        [*read_results(folders, warn), *(one for p in files for one in _read_file(p, choice, warn))]
        for folders, files in map(split_inputs, sides)
    ]
    choice.check_used()
    return found


def _read_file(path: Path, choice: ColumnChoice, warn: Callable[[str], None]) -> Sequence[Result]:
    file = TableFile(path)
    # A table may quote a log, and so may a page that has tables.
    is_page = path.suffix.lower() in MARKDOWN_SUFFIXES and file.has_markdown_table
    if not (is_page or path.suffix.lower() in (".csv", ".tsv")):
        text = file.text.replace("\xa0", " ")  # A log that is copied from a web page has these.
        if is_nccl_output(text):
            return read_nccl_output(path, text, warn)
        if is_benchmark_log(text):
            return read_benchmark_log(path, text, warn)
    return read_outside(file, choice, warn)


def split_inputs(paths: Iterable[Path | str]) -> tuple[list[Path], list[Path]]:
    """Return the paths of stored runs, and then each table once."""
    given = [expand_home(path) for path in paths]
    tables = [p for p in given if p.exists() and not p.is_dir() and p.suffix.lower() != ".json"]
    once = {path.resolve(): path for path in tables}.values()
    return [path for path in given if path not in tables], list(once)


def read_record(path: Path) -> RunRecord:
    try:
        if path.stat().st_size > MAX_RECORD_BYTES:
            raise InputError(f"{path} is too large to be a run record.", _DAMAGED)
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    with suppress(ValidationError, InputError):
        record = RunRecord.model_validate_json(data)
        versioned = "format_version" in record.model_fields_set
        if versioned and record.format_version <= FORMAT_VERSION and not impossible_value(record):
            return record
    return _read_slowly(path, data)


def _read_slowly(path: Path, data: bytes) -> RunRecord:
    """Read a record that an editor saved in another encoding, or say what is wrong with it."""
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError):
        raise InputError(f"{path} is cut short or is not JSON.", _DAMAGED) from None
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} is not a tfdist run record.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this tfdist reads up to {FORMAT_VERSION}.",
            "Upgrade tfdist to read it.",
        )
    try:
        record = RunRecord.model_validate_json(json.dumps(fields))
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc'])) or 'its text'}: {first['msg']}"
    except InputError as error:
        problem = error.cause.rstrip(".")
    else:
        problem = impossible_value(record)
        if not problem:
            return record
    raise InputError(f"{path} is damaged, or from a newer tfdist ({problem}).", _DAMAGED)


@paused_gc()
def read_results(paths: Iterable[Path], warn: Callable[[str], None]) -> list[RunRecord]:
    """Read every readable record at or below `paths`. A run that was copied counts once."""
    records: dict[object, RunRecord] = {}
    for path in paths:
        if not path.exists():
            raise InputError(
                f"{path} does not exist.",
                "Name the folder that --out was given for the runs, or a table.",
            )
        found = 0
        for file in [path] if path.is_file() else record_files(path, warn):
            try:
                record = read_record(file)
            except InputError as error:
                if file == path:
                    raise
                warn(f"{error.cause} It is left out. {error.fix}".strip())
                continue
            found += 1
            key = run_key(record)
            if key not in records or progress_of(record) > progress_of(records[key]):
                records[key] = record
        if not found:
            raise InputError(
                f"{path} holds no readable runs.",
                "Name a folder that tfdist train, scale or run wrote with --out, or a table.",
            )
    return list(records.values())


def run_key(record: RunRecord) -> Hashable:
    """Return a value that is equal for copies of a run, which share their first attempt."""
    return record.id, record.attempts[0].started if record.attempts else None


def progress_of(record: RunRecord) -> tuple[int, bool, float]:
    """Order the copies of a run: the one that got further is its later state."""
    return len(record.attempts), record.finished, record.wall_seconds or 0


def record_files(root: Path, warn: Callable[[str], None]) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:
        warn(f"{error.filename} cannot be read: {error.strerror}. Any runs in it are left out.")

    # Folders that are gathered by linking count too, and a link back up must not loop.
    followed = {os.path.realpath(root)}
    for folder, below, names in os.walk(root, onerror=unreadable, followlinks=True):
        below.sort()
        if folder != str(root) and os.path.islink(folder):  # noqa: PTH114
            if (target := os.path.realpath(folder)) in followed:
                below.clear()
                continue
            followed.add(target)
        if RECORD_NAME in names:
            yield Path(folder, RECORD_NAME)
