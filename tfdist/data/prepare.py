"""Turn a dataset's name and `--data-dir` into arrays or an index on this host, once."""

from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel

from tfdist.data import dataset_cache
from tfdist.data.sources import tfds_source
from tfdist.data.sources.originals import Source, find_originals, reader_for
from tfdist.data.streamed import find_streamed, prepare_streamed
from tfdist.spec import entry_points
from tfdist.spec.code_names import is_function
from tfdist.spec.datasets import DatasetInfo, dataset_info
from tfdist.spec.labelling import UNSAID, Labelling
from tfdist.spec.prepared_data import PreparedData
from tfdist.spec.user_facts import CodeFiles
from tfdist.usercode.locate import locate
from tfdist.util.errors import InputError
from tfdist.util.files import expand_home
from tfdist.util.subprocess_call import call_in_subprocess

# This is the cache entry without --data-dir. Others take their source's name.
DEFAULT_SLOT = "default"


class DatasetCall(BaseModel):
    name: str
    data_dir: Path | None
    code: CodeFiles
    for_fit: bool
    """If so, only plain arrays are stored, and anything else is left as it is written."""


def prepare_user_dataset(
    name: str,
    data_dir: Path | None,
    code: CodeFiles,
    say: Callable[[str], None],
    *,
    for_fit: bool = False,
) -> PreparedData:
    """Call the user's function. Only that can tell whether what it reads has changed."""
    say(f"Calling {name}")
    data_dir = data_dir and expand_home(data_dir).absolute()
    call = DatasetCall(name=name, data_dir=data_dir, code=code, for_fit=for_fit)
    reply = call_in_subprocess(entry_points.READ_USER_DATASET, call.model_dump_json())
    if (data := PreparedData.model_validate_json(reply)).origin != name:
        say(f"Note: the data is from {data.origin}")
    return data


def prepare_dataset(
    name: str,
    data_dir: Path | None,
    say: Callable[[str], None],
    labelling: Labelling = UNSAID,
    *,
    download: bool = False,
) -> PreparedData:
    """Prepare a dataset. This is safe to call from many processes, and instant the second time.

    Without `data_dir` it is downloaded if need be. With one, it is downloaded only if `download`.
    """
    if is_function(name):
        return prepare_user_dataset(name, data_dir, locate([name], None), say)
    info = dataset_info(name)
    data_dir = data_dir and expand_home(data_dir).resolve()
    if info.streamed:
        data = prepare_streamed(info, data_dir, say, download, labelling)
    else:
        data = _prepare_arrays(info, data_dir, say, download)
        for note in data.notes:
            say(f"Note: {note}")
    if info.published and (data.train_size, data.test_size) != (info.train_size, info.test_size):
        say(
            f"Note: this is only part of {name}: {data.train_size:,} of {info.train_size:,} "
            f"training and {data.test_size:,} of {info.test_size:,} test examples"
        )
    return data


def find_prepared(
    name: str, data_dir: Path | None, labelling: Labelling = UNSAID
) -> PreparedData | None:
    """Return the dataset if it is prepared already, or else None. This writes nothing.

    A `data_dir` that lacks the files raises the InputError that `prepare_dataset` would.
    """
    if is_function(name):
        return None
    info = dataset_info(name)
    data_dir = data_dir and expand_home(data_dir).resolve()
    if info.streamed:
        return find_streamed(info, data_dir, labelling)
    return _cached(info, data_dir, _find_source(info, data_dir, download=False))


def _prepare_arrays(
    info: DatasetInfo, data_dir: Path | None, say: Callable[[str], None], download: bool
) -> PreparedData:
    # Looking before locking lets a read-only cache serve what it already has.
    if data := _cached(info, data_dir, _find_source(info, data_dir, download)):
        return data
    with dataset_cache.locked(info, say):
        source = _find_source(info, data_dir, download)
        if data := _cached(info, data_dir, source):
            return data
        source = source or tfds_source.download(info, data_dir or tfds_source.download_dir(), say)
        say(f"Preparing {info.name} from {source.origin}")
        # The files are stamped before they are read, so that a change meanwhile is noticed.
        slot, stamps = _slot(data_dir, source), dataset_cache.stamp(source.files)
        splits = source.read()
        return dataset_cache.store(info, slot, stamps, source.origin, splits, source.notes)


def _find_source(info: DatasetInfo, data_dir: Path | None, download: bool) -> Source | None:
    """Find the dataset on disk, or return None if it has to be downloaded and may be."""
    with dataset_cache.reading_source():
        if data_dir is None:
            found = (tfds_source.find_tfds(info, d) for d in tfds_source.default_data_dirs())
            return next(filter(None, found), None)
        exists = data_dir.exists()
        if exists and (
            source := tfds_source.find_tfds(info, data_dir) or find_originals(info, data_dir)
        ):
            return source
    if download:
        return None
    fault = f"does not hold {info.name}" if exists else "does not exist"
    raise InputError(
        f"--data-dir {data_dir} {fault}. Looked for {', '.join(reader_for(info).file_names(info))} "
        f"or a copy such as {info.name}.npz (there, or in a sub-folder or archive named after the "
        "dataset), "
        f"and for tensorflow-datasets' {info.name}/VERSION/dataset_info.json.",
        "Put the files there, or download into it with "
        f"`tfdist data prepare {info.name} --download` and the same --data-dir.",
    )


def _cached(info: DatasetInfo, data_dir: Path | None, source: Source | None) -> PreparedData | None:
    if source:
        return dataset_cache.look_up(
            info, _slot(data_dir, source), dataset_cache.stamp(source.files)
        )
    # Clearing out the TFDS folder is no reason to download the published set again.
    return None if data_dir else dataset_cache.look_up(info, DEFAULT_SLOT, None)


def _slot(data_dir: Path | None, source: Source) -> str:
    return str(source.location) if data_dir else DEFAULT_SLOT
