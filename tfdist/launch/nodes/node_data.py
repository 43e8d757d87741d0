"""Prepare datasets on one node, and stage an archive to its local disk."""

import os
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tfdist.data.prepare import find_prepared, prepare_dataset, prepare_user_dataset
from tfdist.spec.labelling import UNSAID, Labelling
from tfdist.spec.prepared_data import PreparedData
from tfdist.spec.user_facts import CodeFiles
from tfdist.util.errors import InputError

# Clusters name their node-local disk in one of these.
_SCRATCH_VARIABLES = ("SLURM_TMPDIR", "LOCAL_SCRATCH")


class NodeData:
    def __init__(self) -> None:
        self._staged: Path | None = None
        self._user_datasets: dict[tuple[str, Path | None, str, bool], PreparedData] = {}

    def stage(self, archive: Path, into: Path | None, say: Callable[[str], None]) -> None:
        """Unpack `archive`, which then stands in for --data-dir until `close`."""
        named = next(filter(None, map(os.environ.get, _SCRATCH_VARIABLES)), None)
        try:
            self._staged = Path(tempfile.mkdtemp(prefix="tfdist-data-", dir=into or named))
            say(f"Unpacking {archive} into {self._staged}")
            _unpack(archive, self._staged / "files")
        except (OSError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{archive} could not be staged: {error}",
                "Give --stage-data a tar or zip file that every node can read, "
                "and --stage-dir a folder with room for it.",
            ) from None

    def prepare(
        self,
        name: str,
        data_dir: Path | None,
        home: Path,
        say: Callable[[str], None],
        *,
        look_only: bool,
        labelling: Labelling = UNSAID,
        code: CodeFiles | None = None,
        for_fit: bool = False,
    ) -> PreparedData | None:
        """Prepare a dataset here. `home` is the controller's home folder, which may differ."""

        def prepare(folder: Path | None) -> PreparedData:
            if code is None:
                return prepare_dataset(name, folder, say, labelling)
            key = (name, folder, code.digest, for_fit)
            if key not in self._user_datasets:  # Every run asks again.
                data = prepare_user_dataset(name, folder, code, say, for_fit=for_fit)
                self._user_datasets[key] = data
                if not data.as_written:  # These arrays serve the built-in trainer too.
                    self._user_datasets[name, folder, code.digest, False] = data
            return self._user_datasets[key]

        if self._staged:
            with _cache_in(self._staged / "cache"):
                return prepare(_top_folder(self._staged / "files"))
        if data_dir and not data_dir.exists() and data_dir.is_relative_to(home):
            at_home = Path.home() / data_dir.relative_to(home)
            data_dir = at_home if at_home.exists() else data_dir
        return find_prepared(name, data_dir, labelling) if look_only else prepare(data_dir)

    def close(self) -> None:
        if self._staged:
            shutil.rmtree(self._staged, ignore_errors=True)


def _unpack(archive: Path, folder: Path) -> None:
    folder.mkdir()
    with archive.open("rb") as file:
        zipped = file.read(2) == b"PK"
    if zipped:
        shutil.unpack_archive(archive, folder, "zip")
        return
    # tar is several times faster than tarfile on a million small files.
    done = subprocess.run(["tar", "-xf", archive, "-C", folder], capture_output=True, text=True)
    if done.returncode:
        raise OSError(done.stderr.strip().partition("\n")[0])


def _top_folder(folder: Path) -> Path:
    """Return the folder that holds the data, which archives usually wrap in one more."""
    entries = [entry for entry in folder.iterdir() if not entry.name.startswith((".", "__"))]
    wrapper = len(entries) == 1 and entries[0].is_dir() and entries[0].name != "train"
    return entries[0] if wrapper else folder


@contextmanager
def _cache_in(folder: Path) -> Iterator[None]:
    """Move the cache to the local disk, or workers would read their arrays from the shared one."""
    before = os.environ.get("TFDIST_CACHE", "")
    os.environ["TFDIST_CACHE"] = str(folder)
    try:
        yield
    finally:
        os.environ["TFDIST_CACHE"] = before
