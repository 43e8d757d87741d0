"""Keep a script from changing the user's files, where this run of it is not the one that counts.

What the script writes goes to a scratch folder instead, and is found there when it is read back.
"""

import builtins
import inspect
import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import keras
import tensorflow as tf

from tfdist.training.fit.keras_fit_internals import wrap

Guarded = Literal["nothing", "existing", "all"]
"""A script may have to write its data before it trains, so at first it can still add files."""
Original = Callable[..., Any]

# Scripts also remove broken examples, and would fail on them if those stayed.
_RESULTS = (".keras", ".h5", ".ckpt", ".index", ".csv", ".json", ".log", ".txt", ".npz", ".pkl")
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
)


class FileGuard:
    """Make one FileGuard in a process. It does nothing until `guarded` is set."""

    def __init__(self, scratch: Path, exempt: Iterable[Path] = ()) -> None:
        self.guarded: Guarded = "nothing"
        self._scratch = scratch
        self._temporary = tempfile.gettempdir()
        self._exempt = (
            *(f"{folder.absolute()}/" for folder in (scratch, *exempt)),
            *("/dev/", "/proc/", f"{self._temporary}/tmp", f"{self._temporary}/__autograph"),
        )
        self._diverted: dict[str, str] = {}
        self._made: set[str] = set()
        wrap(builtins, "open", self._open)
        io.open = builtins.open
        wrap(os, "stat", lambda stat, path, **named: stat(self._to_read(path), **named))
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

    def release(self) -> None:
        """Let the script see and change the real files again."""
        self.guarded = "nothing"
        self._diverted.clear()

    def _guards(self, path: Any) -> str | None:
        """Return the absolute form of `path` if it must not be changed."""
        if self.guarded == "nothing" or not isinstance(path, str | os.PathLike):
            return None
        name = _absolute(path)
        # Downloads go into hidden folders of the home folder, and must really be kept.
        cached = name.startswith(f"{Path.home()}/.") and not name.startswith(f"{Path.cwd()}/")
        if cached or name.startswith(self._exempt) or "://" in str(path):
            return None
        if self.guarded == "existing" and (name in self._made or not os.path.lexists(name)):
            self._made.add(name)
            return None
        return name

    def _to_write(self, path: Any) -> Any:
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
            if not Path(path).is_dir() or _absolute(path).startswith(self._exempt):
                raise
        else:
            self._made.add(_absolute(path))

    def _remove(
        self, original: Original, path: Any, *more: Any, endings: Any = "", **named: Any
    ) -> None:
        if (
            named.get("dir_fd") is not None
            or not (name := self._guards(path))
            or (not self._diverted.pop(name, None) and not name.endswith(endings))
        ):
            original(path, *more, **named)

    def _rename(self, original: Original, old: Any, new: Any, **named: Any) -> None:
        source = self._to_read(old)
        if source is old and self._guards(old) and not named:
            copy = shutil.copytree if Path(old).is_dir() else shutil.copy
            copy(old, self._to_write(new))
        elif (target := self._to_write(new)) is new and source is old:
            original(old, new, **named)
        else:
            shutil.copy(source, target)

    def _unless_guarded(self, original: Original, *arguments: Any, **named: Any) -> Any:
        return original(*arguments, **named) if self.guarded == "nothing" else None


def _absolute(path: Any) -> str:
    return os.path.normpath(Path(os.fsdecode(path)).absolute())


def _with_path(
    parameter: str, choose: Callable[[Any], Any], original: Original, *given: Any, **named: Any
) -> Any:
    bound = inspect.signature(original).bind(*given, **named)
    bound.arguments[parameter] = choose(bound.arguments[parameter])
    return original(*bound.args, **bound.kwargs)
