"""Keep a script from changing the user's files, where this run of it is not the one that counts.

What the script writes goes to a scratch folder instead, and is found there when it is read back.
"""

import builtins
import inspect
import io
import os
import shutil
import tempfile
from collections.abc import Callable, Container, Iterable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

import keras
import tensorflow as tf
from filelock import FileLock

from tfdist.training.fit.keras_fit_internals import wrap
from tfdist.training.programs.user_program import Interruption
from tfdist.util.errors import InputError

Guarded = Literal["nothing", "existing", "all"]
"""A script may have to write its data before it trains, so at first it can still add files."""
Original = Callable[..., Any]

# Scripts also remove broken examples, and would fail on them if those stayed.
_OUTPUTS = (".keras", ".h5", ".ckpt", ".index", ".log", "logs")
_RESULTS = (*_OUTPUTS, ".csv", ".json", ".txt", ".npz", ".pkl")
_ONCE = (
    "tfdist runs a script many times. Run it once with plain Python, and have it move nothing "
    "when its files are in place."
)
# These open their files in C++, or make several.
_SAVERS = (
    *((keras.Model, name, "filepath") for name in ("save", "save_weights", "export")),
    *((module, "save_model", "filepath") for module in (keras.saving, keras.models)),
    (keras.saving, "save_weights", "filepath"),
    (tf.saved_model, "save", "export_dir"),
    (tf.train.Checkpoint, "save", "file_prefix"),
    (tf.summary, "create_file_writer", "logdir"),
)
_LOADERS = (
    *((owner, "load_weights", "filepath") for owner in (keras.Model, keras.saving)),
    *((module, "load_model", "filepath") for module in (keras.saving, keras.models)),
    (tf.saved_model, "load", "export_dir"),
    (tf.io, "read_file", "filename"),
)


class FileGuard:
    """Make one FileGuard in a process. It does nothing until `guarded` is set."""

    def __init__(self, scratch: Path, exempt: Iterable[Path] = (), *, caches: bool = False) -> None:
        """`scratch` is common to a host's workers. With `caches`, tf.data's stay where they are."""
        self.guarded: Guarded = "nothing"
        self._scratch = scratch
        self._exempt = ["/dev/", "/proc/", *(f"{one.absolute()}/" for one in (scratch, *exempt))]
        self._turn: FileLock | None = FileLock(scratch / "writing.lock", thread_local=False)
        self._diverted: dict[str, str] = {}
        self._made: set[str] = set()
        self.written: set[str] = set()
        """The script has written these files, or tried to."""
        self.kept: list[str] = []
        """The script has tried to remove these."""
        self._checkpoints: set[str] = set()
        self._published: set[str] = set()
        wrap(builtins, "open", self._open)
        io.open = builtins.open
        for name in ("stat", "chmod", "utime"):
            wrap(os, name, self._on_readable)
        wrap(os, "mkdir", self._make_folder)
        wrap(shutil, "rmtree", self._remove)
        for name in ("remove", "unlink"):
            wrap(os, name, partial(self._remove, endings=_RESULTS))
        for name in ("rename", "replace"):
            wrap(os, name, self._rename)
        for table, choose in ((_SAVERS, self._to_write), (_LOADERS, self._to_read)):
            for owner, name, parameter in table:
                wrap(owner, name, partial(_with_path, parameter, choose))
        wrap(tf.train.CheckpointManager, "save", self._unless_guarded)
        wrap(tempfile, "mkdtemp", self._make_temporary)
        for owner, name in ((tf.io, "write_file"), (tf.io.TFRecordWriter, "__init__")):
            wrap(owner, name, self._in_turn)
        if not caches:
            wrap(tf.data.Dataset, "cache", self._cache)
        for hook in ("on_epoch_end", "on_train_batch_end"):
            wrap(keras.callbacks.ModelCheckpoint, hook, self._checkpointing)

    def end_turn(self) -> None:
        """Say that the script has prepared its files, so that the host's next worker may do so."""
        if self._turn:
            self._turn.release(force=True)
        self._turn = None

    def _take_turn(self) -> None:
        """Wait until no other worker is preparing, which might read what this one rewrites."""
        if self._turn and not self._turn.is_locked:
            self._turn.acquire()

    def _in_turn(self, original: Original, *arguments: Any, **named: Any) -> Any:
        self._take_turn()
        return original(*arguments, **named)

    def _make_temporary(self, original: Original, *arguments: Any, **named: Any) -> Any:
        folder = original(*arguments, **named)
        self._exempt.append(f"{_absolute(folder)}/")
        return folder

    def _cache(self, original: Original, dataset: Any, filename: Any = "", **named: Any) -> Any:
        """Keep an unfinished cache to this process, since tf.data lets only one write to it."""
        if isinstance(filename, str) and filename and not Path(f"{filename}.index").exists():
            filename = f"{tempfile.mkdtemp(dir=self._scratch)}/cache"
        return original(dataset, filename, **named)

    def release(self) -> None:
        """Let the script see and change the real files again."""
        self.guarded = "nothing"
        self._diverted.clear()

    def publish(self, others: Container[str]) -> None:
        """Really write the diverted files, but for Keras's checkpoints and what `others` wrote."""
        guarded, self.guarded = self.guarded, "nothing"
        for name in [n for n in self._diverted if n not in others and n not in self._checkpoints]:
            source = Path(self._diverted.pop(name))
            self._published.add(name)
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            # A TensorFlow checkpoint is several files whose names start alike.
            for file in source.parent.iterdir():
                _copy(file, Path(name).with_name(file.name))
        self.guarded = guarded

    def _checkpointing(self, original: Original, *arguments: Any, **named: Any) -> None:
        before = len(self._diverted)
        original(*arguments, **named)
        self._checkpoints.update(list(self._diverted)[before:])

    def _on_readable(self, original: Original, path: Any, *more: Any, **named: Any) -> Any:
        return original(self._to_read(path), *more, **named)

    def _users(self, path: Any) -> str | None:
        """Return the absolute form of `path`, unless it is a temporary file or a download."""
        if not isinstance(path, str | os.PathLike) or "://" in str(path):
            return None
        name = _absolute(path)
        # Downloads go into hidden folders of the home folder, and must really be kept.
        cached = name.startswith(f"{Path.home()}/.") and not name.startswith(f"{Path.cwd()}/")
        return None if cached or f"{name}/".startswith(tuple(self._exempt)) else name

    def _guards(self, path: Any) -> str | None:
        """Return the absolute form of `path` if it must not be changed. Else it is about to be."""
        if not (name := self._users(path)):
            return None
        is_new = self.guarded == "existing" and (name in self._made or not os.path.lexists(name))
        if not (is_new or self.guarded == "nothing" or name in self._published):
            return name
        self._made.add(name)
        self._take_turn()
        return None

    def _to_write(self, path: Any) -> Any:
        self.written.update(filter(None, [self._users(path)]))
        if not (name := self._guards(path)):
            return path
        if name not in self._diverted:
            folder = tempfile.mkdtemp(dir=self._scratch)
            self._diverted[name] = str(Path(folder, Path(name).name))
        return self._diverted[name]

    def _to_read(self, path: Any) -> Any:
        if not (self._diverted and isinstance(path, str | os.PathLike)):
            return path
        return self._diverted.get(_absolute(path), path)

    def _open(
        self, original: Original, file: Any, mode: str = "r", *more: Any, **named: Any
    ) -> Any:
        source = self._to_read(file)
        if named.get("opener") or not set(mode) & set("wax+"):
            return original(source, mode, *more, **named)
        target = self._to_write(file)
        if target is not file and source is file and "w" not in mode and os.access(file, os.R_OK):
            with original(file, "rb") as old, original(target, "wb") as new:
                shutil.copyfileobj(old, new)
        return original(target, mode, *more, **named)

    def _make_folder(self, original: Original, path: Any, *more: Any, **named: Any) -> None:
        """Accept a folder that exists, since the script runs in many processes and many times."""
        try:
            original(path, *more, **named)
        except FileExistsError:
            if not (self._users(path) and Path(path).is_dir()):
                raise
        else:
            self._made.add(_absolute(path))

    def _remove(
        self, original: Original, path: Any, *more: Any, endings: Any = "", **named: Any
    ) -> None:
        if named.get("dir_fd") is None and (name := self._guards(path)):
            if self._diverted.pop(name, None):
                return
            if name.endswith(endings):
                self.kept.append(name)
                return
        # Another worker, or an earlier run of the script, may have removed it.
        with suppress(FileNotFoundError) if self._turn else nullcontext():
            original(path, *more, **named)

    def _rename(self, original: Original, old: Any, new: Any, **named: Any) -> None:
        source = self._to_read(old)
        if source is old and self._guards(old) and not named:
            if self.guarded == "existing" and not str(old).endswith(_OUTPUTS):
                raise Interruption(InputError(f"the script moves {old} before it trains.", _ONCE))
            if self.guarded == "all":
                _copy(old, self._to_write(new))
        elif (target := self._to_write(new)) is new and source is old:
            original(old, new, **named)
        else:
            _copy(source, target)

    def _unless_guarded(self, original: Original, *arguments: Any, **named: Any) -> Any:
        return original(*arguments, **named) if self.guarded == "nothing" else None


def _copy(source: Any, target: Any) -> None:
    if Path(source).is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


def _absolute(path: Any) -> str:
    return os.path.normpath(Path(os.fsdecode(path)).absolute())


def _with_path(
    parameter: str, choose: Callable[[Any], Any], original: Original, *given: Any, **named: Any
) -> Any:
    bound = inspect.signature(original).bind(*given, **named)
    bound.arguments[parameter] = choose(bound.arguments[parameter])
    return original(*bound.args, **bound.kwargs)
