"""A command and the job of one point talk to each other through files in the results folder.

These are stored formats. Fields may be added with a default; anything else needs a new version.
"""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from tfdist.launch.scheduler import JobId
from tfdist.results.store import Store
from tfdist.spec.options.site import Site
from tfdist.spec.run_spec import RunSpec
from tfdist.study.reuse import Rerun
from tfdist.util.errors import InputError
from tfdist.util.files import atomic_write

TICKET_VERSION = 1


class Request(BaseModel):
    """A Request is what the command asks of a job."""

    format_version: int = TICKET_VERSION
    spec: RunSpec
    repeats: int
    busiest: int
    """This is the study's most CPU workers on one node, which sets every point's threads."""
    own_outputs: bool
    """This puts each run's id in the names of the files that it saves."""
    site: Site
    rerun: Rerun
    command: list[str]
    job_id: JobId | None = None
    scheduler: str = "sbatch"
    """This names an entry of LAUNCHERS."""
    defaulted: tuple[str, ...] = ()
    """The job settles these options itself, since only its nodes can see the user's data."""


class Outcome(BaseModel):
    """An Outcome is the job's answer. Only its nodes know the hardware that names its runs."""

    format_version: int = TICKET_VERSION
    run_ids: list[str] = []
    done: list[str] = []
    """This job has been through these runs, and does not redo them when it is queued again."""
    error: str | None = None
    ended: bool = False


Model = TypeVar("Model", Request, Outcome)


@dataclass(frozen=True)
class Ticket:
    """A Ticket names every file of one job."""

    folder: Path

    @property
    def store(self) -> Store:
        return Store(self.folder.parents[1])

    @property
    def job_name(self) -> str:
        """Return the job's name in the queue, which differs between results folders."""
        digest = hashlib.sha256(os.fsencode(self.folder.resolve())).hexdigest()[:6]
        return f"tfdist-{self.folder.name}-{digest}"

    @property
    def script(self) -> Path:
        return self.folder / "job.sh"

    @property
    def log(self) -> Path:
        return self.folder / "job.log"

    def read(self, kind: type[Model]) -> Model | None:
        """Read a file, or return None if it is absent or damaged. A job still finds the records."""
        try:
            found = kind.model_validate_json(self._path(kind).read_bytes())
        except (OSError, ValidationError, InputError):
            return None
        return found if found.format_version <= TICKET_VERSION else None

    def write(self, content: Request | Outcome) -> None:
        with atomic_write(self._path(type(content))) as file:
            file.write(content.model_dump_json(indent=1).encode() + b"\n")

    def _path(self, kind: type[BaseModel]) -> Path:
        return self.folder / f"{kind.__name__.lower()}.json"
