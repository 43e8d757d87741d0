"""Find, read and download datasets in a TFDS folder. TFDS itself runs only in a subprocess."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from tfdist.data.dataset_cache import dataset_folder
from tfdist.data.sources.example_checks import WRONG_FILES, check_count, check_labels
from tfdist.data.sources.originals import Source, reader_for
from tfdist.data.sources.tfds_description import MALFORMED
from tfdist.spec import entry_points
from tfdist.spec.datasets import DatasetInfo
from tfdist.spec.entry_points import python_arguments
from tfdist.spec.prepared_data import SPLITS, Examples, Split, array_paths
from tfdist.util.cache import cache_dir
from tfdist.util.errors import InputError, TfdistError
from tfdist.util.files import expand_home
from tfdist.util.logged_commands import run_logged

SCRIPT: tuple[str, ...] = (sys.executable, *python_arguments(entry_points.TFDS_EXPORT))
SCRIPT_ENVIRONMENT = {
    "NO_GCE_CHECK": "true",  # Otherwise Google's libraries query the cloud metadata service.
    "CUDA_VISIBLE_DEVICES": "",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}
VERSION = re.compile(r"\d+\.\d+\.\d+")  # TFDS gives a folder this name only once it is complete.


def _export(info: DatasetInfo, version_dir: Path) -> dict[Split, Examples]:
    """Read one version of one dataset, as TFDS prepared it."""
    with tempfile.TemporaryDirectory(dir=dataset_folder(info)) as folder:
        if failure := _run_script(info, "export", str(version_dir), folder):
            raise InputError(
                f"tensorflow-datasets could not read {version_dir}: {failure}",
                "Delete that folder and prepare it again, or give --data-dir the original files.",
            )
        splits = {}
        for split, published in zip(SPLITS, (info.train_size, info.test_size), strict=True):
            images, labels = (np.load(path) for path in array_paths(Path(folder), split))
            where = f"the {split} split in {version_dir}"
            if images.shape[1:] != info.shape or images.dtype != np.uint8:
                raise InputError(
                    f"{where} holds {images.dtype} images of {images.shape[1:]}, "
                    f"not uint8 ones of {info.shape}.",
                    WRONG_FILES,
                )
            check_count(info, where, len(images), published)
            check_labels(info, where, labels)
            splits[split] = images, labels
        return splits


def find_tfds(info: DatasetInfo, data_dir: Path) -> Source | None:
    """Find the dataset's newest version, or return None.

    `data_dir` may be a TFDS data folder, its folder for one dataset, or that of one version.
    """
    dataset_dir = data_dir / info.tfds_name
    # With no configuration named, TFDS's default is meant. It notes which that is.
    with suppress(OSError, *MALFORMED):
        metadata = json.loads((dataset_dir / ".config/metadata.json").read_bytes())
        dataset_dir /= metadata["default_config_name"]
    versions = [
        path
        for parent in (dataset_dir, data_dir)
        if parent.is_dir()
        for path in parent.iterdir()
        if VERSION.fullmatch(path.name)
    ]
    versions.sort(key=lambda path: [int(part) for part in path.name.split(".")], reverse=True)
    for folder in [*versions, data_dir]:
        description = folder / "dataset_info.json"
        if not description.is_file():
            continue
        try:
            name = json.loads(description.read_bytes()).get("name")
        except MALFORMED:
            raise InputError(
                f"{description} is damaged.", "Delete its folder and prepare the dataset again."
            ) from None
        if name is None:  # Other libraries use the same file name.
            continue
        if name != info.tfds_name.partition("/")[0]:
            raise InputError(f"{folder} holds {name}, not {info.name}.", WRONG_FILES)
        files = tuple(sorted(filter(Path.is_file, folder.iterdir())))
        origin = f"tensorflow-datasets in {folder}"
        return Source(folder, files, origin, partial(_export, info, folder))
    return None


def default_data_dirs() -> list[Path]:
    """Return TFDS's data folder, then one in tfdist's cache for when the first is read-only."""
    chosen = os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    local = [] if "://" in chosen else [expand_home(chosen).resolve()]
    return [*local, cache_dir() / "tensorflow_datasets"]


def download_dir() -> Path:
    defaults = default_data_dirs()
    return next(filter(writable, defaults), defaults[-1])


def writable(folder: Path) -> bool:
    """Tell whether `folder` can be written to, or made."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    # Root passes the access check whatever the mode, so the mode is checked too.
    return nearest.is_dir() and os.access(nearest, os.W_OK) and bool(nearest.stat().st_mode & 0o222)


def download(info: DatasetInfo, data_dir: Path, say: Callable[[str], None]) -> Source:
    if info.by_hand and not (data_dir / "downloads" / "manual").is_dir():
        raise InputError(
            f"{info.name} is not in {data_dir}, and cannot be downloaded.", info.by_hand
        )
    if not writable(data_dir):
        raise InputError(
            f"{info.name} cannot be downloaded into {data_dir}, which is not a writable folder.",
            "Give --data-dir one that is, or leave it out.",
        )
    say(f"Downloading {info.name} into {data_dir} through tensorflow-datasets")
    failure = _run_script(info, "download", info.tfds_name, str(data_dir), say=say)
    if not failure and (found := find_tfds(info, data_dir)):
        return found
    cause = f"{info.name} could not be downloaded: {failure or 'nothing arrived.'}"
    if "DatasetNotFoundError" in failure:
        raise InputError(cause, "Check the name in the catalogue of tensorflow-datasets.")
    if info.streamed:
        raise TfdistError(cause, "Prepare it with TFDS elsewhere, and give --data-dir a copy.")
    raise TfdistError(
        cause,
        "Fetch the original files on another machine and give their folder or archive as "
        f"--data-dir. They are {', '.join(reader_for(info).file_names(info))}, compressed or not.",
    )


def _run_script(
    info: DatasetInfo, *arguments: str, say: Callable[[str], None] = lambda text: None
) -> str:
    """Run `tfds_export`. Return its error and the log's path, or an empty string on success."""
    log = dataset_folder(info) / f"tfds-{arguments[0]}.log"
    log.write_text("")

    def pass_on(line: str) -> None:
        if line.startswith('{"say": '):
            say(json.JSONDecoder().raw_decode(line)[0]["say"])

    environment = os.environ | SCRIPT_ENVIRONMENT
    if not run_logged([*SCRIPT, *arguments], log, env=environment, on_line=pass_on):
        return ""
    lines = log.read_text(errors="replace").strip().splitlines()
    if reported := [line for line in lines if line.startswith('{"cause": ')]:
        raise TfdistError(**json.loads(reported[-1]))
    errors = [line for line in lines if re.match(r"[\w.]+(Error|Exception|Timeout): ", line)]
    return f"{(errors or lines)[-1][:400]}\nThe log is {log}."
