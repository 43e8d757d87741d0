"""Run the user's script as Python would, apart from what tfdist has already decided for it."""

import ast
import io
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stderr, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, TextIO

import tensorflow as tf

from tfdist.spec.model_probe import ModelProbe
from tfdist.training.programs.user_program import UserProgram
from tfdist.usercode.cached_copy import import_folders
from tfdist.usercode.importer import UserCode
from tfdist.util.errors import InputError

_LAST_LINES = 4
_STRATEGIES = (
    *((tf.distribute, f"{kind}Strategy") for kind in ("Mirrored", "MultiWorkerMirrored")),
    (tf.distribute, "OneDeviceStrategy"),
    (tf.distribute.experimental, "MultiWorkerMirroredStrategy"),
    (tf.distribute.experimental, "CentralStorageStrategy"),
)
_DEVICE_SETTINGS = (
    (tf.config, "set_visible_devices"),
    (tf.config, "set_logical_device_configuration"),
    (tf.config.experimental, "set_visible_devices"),
    (tf.config.experimental, "set_virtual_device_configuration"),
    (tf.config.threading, "set_inter_op_parallelism_threads"),
    (tf.config.threading, "set_intra_op_parallelism_threads"),
)
_REFUSED_IMPORTS = {
    "horovod": (
        "distributes its own training with Horovod",
        "Give tfdist the script for one device, and choose Horovod with --strategy.",
    ),
    "tf_keras": ("trains with Keras 2 (tf_keras)", "Import keras, which is Keras 3, instead."),
}


class _Tee(io.TextIOBase):
    """A _Tee passes text on, and remembers the end of it."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.tail = ""

    def write(self, text: str) -> int:
        self.tail = (self.tail + text)[-2000:]
        return self.stream.write(text)

    def flush(self) -> None:
        self.stream.flush()

    def fileno(self) -> int:
        return self.stream.fileno()


class ScriptProgram(UserProgram):
    def __init__(self, probe: ModelProbe) -> None:
        self.code = self._user = UserCode(probe.code)
        self.substituted = []
        self.name = probe.spec.script or ""
        self._arguments = shlex.split(probe.spec.script_args or "")
        folders = import_folders(probe.code)
        self._sources = {
            name: next(filter(Path.is_file, (folder / name for folder in folders)))
            for name, file in probe.code.files.items()
            if file.imported
        }
        # Files beside the script are found through its name, even if its cached copy runs.
        named = probe.code.files[self.name].path
        self._named = named if named.exists() else self._sources[self.name]
        started_in = probe.code.roots[-1]
        self.folder = started_in if started_in.is_dir() and named.exists() else self._named.parent
        self.is_at_home = self.folder == started_in
        """This is False on a host that lacks the folder from which the user started the run."""

    def run(self) -> None:
        self._refuse_imports()
        self._override_settings()
        module = ModuleType("__main__")
        module.__file__ = str(self._named)
        self._modules = sys.modules["__main__"], module  # A module without a name is emptied.
        sys.modules["__main__"], sys.argv = module, [module.__file__, *self._arguments]
        source, errors = self._sources[self.name], _Tee(sys.stderr)
        with self._user.blamed(self.name), chdir(self.folder), redirect_stderr(errors):
            try:
                exec(compile(source.read_bytes(), source, "exec"), vars(module))
            except SystemExit as ending:
                if ending.code:
                    raise self._exited(ending.code, errors.tail) from None

    def count_fit_calls(self) -> int:
        """Count the places in the user's files that call anything named `fit`."""
        calls = (node.func for node in self._nodes() if isinstance(node, ast.Call))
        return sum(getattr(called, "attr", "") == "fit" for called in calls)

    def _nodes(self) -> Iterator[ast.AST]:
        for source in self._sources.values():
            with suppress(SyntaxError, ValueError):  # Running it will say what is wrong.
                yield from ast.walk(ast.parse(source.read_bytes()))

    def _refuse_imports(self) -> None:
        for node in self._nodes():
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
            for package in _REFUSED_IMPORTS.keys() & {name.partition(".")[0] for name in names}:
                cause, fix = _REFUSED_IMPORTS[package]
                raise InputError(f"{self.name} {cause}.", fix)

    def _override_settings(self) -> None:
        # A script that reads this would multiply its batch by the workers a second time.
        os.environ.pop("TF_CONFIG", None)
        tf.config.experimental.set_memory_growth = lambda *_, **__: None  # It is on already.
        for module, name in _STRATEGIES:
            said = f"The script's {name} was replaced by --strategy, and saw one device."
            setattr(module, name, partial(self._instead, said, tf.distribute.get_strategy))
        for module, name in _DEVICE_SETTINGS:
            said = "The script's choice of devices or threads was replaced by tfdist's."
            setattr(module, name, partial(self._instead, said, lambda: None))

    def _instead(self, said: str, result: Callable[[], Any], *_: Any, **__: Any) -> Any:
        if said not in self.substituted:
            self.substituted.append(said)
        return result()

    def _exited(self, code: Any, printed: str) -> InputError:
        if not isinstance(code, int):
            return InputError(f"{self.name} exited: {code}")
        lines = "".join(f"\n  | {line}" for line in printed.splitlines()[-_LAST_LINES:])
        fix = "Put the script's own arguments after --." if "usage:" in printed else ""
        return InputError(f"{self.name} exited with status {code}.{lines}", fix)
