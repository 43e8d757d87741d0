"""Import and call the user's code. Only workers and processes set aside for it may do so."""

import inspect
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from tfdist.spec.user_facts import MODEL_FILE, CodeFiles
from tfdist.usercode.cached_copy import copy_folder, import_folders
from tfdist.util.digests import file_digest
from tfdist.util.errors import InputError, TfdistError, suggest
from tfdist.util.frameworks import own_folders

MODEL_WANTS = {"classes": "The dataset's labels are not classes, so give that argument a default."}
"""These are the fixes for each argument that a model function may need and not get."""
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_LONGEST_MESSAGE = 900


class UserCode:
    """A UserCode imports and calls the user's functions, and reports their errors.

    It is also an import hook: the user's modules come first, and nothing else in their folder does.
    """

    def __init__(self, code: CodeFiles) -> None:
        self.model_file = copy_folder(code) / MODEL_FILE
        self._roots = code.roots
        self._folders = [str(folder) for folder in import_folders(code)]
        self._local = {
            name.partition("/")[0].removesuffix(".py") for name in code.files if name != MODEL_FILE
        }
        self._packages = set(self._local)
        sys.dont_write_bytecode = True  # Bytecode goes stale after an edit in the same second.
        sys.meta_path.insert(0, self)
        # With PyTorch at hand, a module that is meant for it can be told from a broken one.
        sys.path += [*self._folders, *own_folders("torch")]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, self._folders) if name in self._local else None

    def get(self, reference: str) -> Any:
        """Import and return what "pkg.module:name" names."""
        name, _, attribute = reference.partition(":")
        top = name.partition(".")[0]
        if top in sys.stdlib_module_names:
            raise InputError(f"{top} is a module of Python's own.", "Give yours another name.")
        self._packages.add(top)
        with self.blamed(f"importing {name}"):
            try:
                module = import_module(name)
            except ModuleNotFoundError as error:
                if not f"{name}.".startswith(f"{error.name}."):
                    raise
                raise InputError(
                    f"there is no module {name} in {' or '.join(map(str, self._roots))}, "
                    "and none is installed.",
                    "Run from the folder that holds it, or name that folder with --code-dir.",
                ) from None
        try:
            return reduce(getattr, attribute.split("."), module)
        except AttributeError:
            defined = [n for n, v in vars(module).items() if getattr(v, "__module__", "") == name]
            fix = suggest(attribute, defined) if defined else "It defines no function at all."
            raise InputError(f"{name} has no function {attribute}.", fix) from None

    def call(self, reference: str, known: Mapping[str, Any], wants: Mapping[str, str]) -> Any:
        """Call the named function with those of the `known` arguments that it takes.

        `wants` holds the fix for each argument that it may need and not get.
        """
        function = self.get(reference)
        if not callable(function):
            raise InputError(
                f"{reference} is a {type(function).__name__}, not a function.",
                "Name a function that returns it.",
            )
        arguments = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if known.get(name) is not None:
                arguments[name] = known[name]
            elif parameter.default is parameter.empty and "VAR_" not in parameter.kind.name:
                fix = f"Give it a default. tfdist passes only {' and '.join(known)}."
                raise InputError(f"{reference} needs the argument {name}.", wants.get(name, fix))
        with self.blamed(reference):
            return function(**arguments)

    def takes(self, reference: str, name: str) -> inspect.Parameter | None:
        """Return the named function's parameter called `name`, or None if it has none."""
        function = self.get(reference)
        return inspect.signature(function).parameters.get(name) if callable(function) else None

    def modules(self) -> dict[str, str]:
        """Return the digest of each of the user's imported modules, installed ones too."""
        return {
            name: file_digest(Path(file))
            for name, module in list(sys.modules.items())
            if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
            and self._is_users(name, file)
        }

    def check_unchanged(self, digests: Mapping[str, str]) -> None:
        """Fail if an imported module differs from what `modules` gave as the study was planned."""
        for name, digest in self.modules().items():
            if digests.get(name, digest) != digest:
                raise TfdistError(f"{name} has changed since the study began.", "Start it again.")

    @contextmanager
    def blamed(self, doing: str, fix: str = "") -> Iterator[None]:
        """Turn whatever is raised into an InputError that shows the line in the user's code."""
        try:
            yield
        except (TfdistError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            if type(error).__name__ == "ResourceExhaustedError":
                raise
            text = error.msg if isinstance(error, SyntaxError) else str(error)
            text = re.sub(r"\n\s*", "\n  ", _COLOURS.sub("", text).strip())[:_LONGEST_MESSAGE]
            cause = f"{doing} raised {type(error).__name__}: {text}{self._line(error)}"
            raise InputError(cause, " ".join(getattr(error, "__notes__", ())) or fix) from error

    def _line(self, error: BaseException) -> str:
        if isinstance(error, SyntaxError) and error.text:
            return f"\n  {error.filename}, line {error.lineno}:\n    {error.text.strip()}"
        frames = traceback.walk_tb(error.__traceback__)
        user_frames = [
            (frame, line)
            for frame, line in frames
            if self._is_users(frame.f_globals.get("__name__", ""), frame.f_code.co_filename)
        ]
        if not user_frames:
            return ""
        (last,) = traceback.StackSummary.extract(user_frames[-1:])
        return f"\n  {last.filename}, line {last.lineno}, in {last.name}:\n    {last.line}"

    def _is_users(self, module: str, file: str) -> bool:
        top = module.partition(".")[0]
        if top == "__main__":
            return str(Path(file).parent) in self._folders
        if top in ("tfdist", "keras", "tensorflow", "torch"):
            return False  # The record has their versions.
        # The top-level name decides, since a virtual environment may lie in the user's folder too.
        starts = tuple(f"{folder}/{top}{end}" for folder in self._folders for end in ("/", ".py"))
        return top in self._packages or file.startswith(starts)
