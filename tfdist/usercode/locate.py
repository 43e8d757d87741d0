"""Find the user's local files by reading their imports, without running any of them."""

import ast
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tfdist.spec.code_names import is_function, is_keras_file
from tfdist.spec.user_facts import MODEL_FILE, CodeFile, CodeFiles
from tfdist.usercode.cached_copy import keep_copy
from tfdist.util.digests import file_digest
from tfdist.util.errors import InputError
from tfdist.util.files import find_file

MAX_MODULES = 5000


def locate(names: Iterable[str | None], code_dir: Path | None) -> CodeFiles:
    """Find and cache the local files behind these option values.

    A module that is not found is no error, since it may be installed.
    """
    roots = _roots(code_dir)
    given = list(filter(None, names))
    imported = _closure([name.partition(":")[0] for name in given if is_function(name)], roots)
    for name in filter(is_keras_file, given):
        fix = "Give --model a file that Keras's model.save() wrote."
        imported[MODEL_FILE] = find_file(name, roots, fix)
    return _kept(imported, roots)


def locate_script(script: str, code_dir: Path | None) -> CodeFiles:
    """Find and cache a script and the local files that it imports. It runs in the last root."""
    roots = _roots(code_dir)
    path = find_file(script, roots, "Give --script a Python file.")
    return _kept({script: path} | _closure(list(_imports(path, [])), roots), roots)


def _roots(code_dir: Path | None) -> tuple[Path, ...]:
    if code_dir and not code_dir.is_dir():
        raise InputError(f"--code-dir {code_dir} is not a folder.", "Name the one with your code.")
    return tuple(dict.fromkeys(filter(None, (code_dir, Path.cwd()))))


def _kept(imported: dict[str, Path], roots: tuple[Path, ...]) -> CodeFiles:
    paths = dict(_rest_of_packages(imported)) | imported
    files = {
        name: CodeFile(path=path, digest=digest, imported=name in imported)
        for name, path in paths.items()
        if (digest := file_digest(path))
    }
    if unreadable := [path for name, path in imported.items() if name not in files]:
        raise InputError(f"{unreadable[0]} cannot be read.", "Check its permissions.")
    code = CodeFiles(roots=roots, files=files)
    if missing := keep_copy(code):
        raise InputError(f"{paths[missing[0]]} changed while it was being read.", "Try again.")
    return code


def _closure(modules: list[str], roots: Sequence[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    while modules:
        for name, path in _files_of(modules.pop(), roots).items():
            if name not in found:
                found[name] = path
                modules += _imports(path, name.split("/")[:-1])
    return found


def _files_of(module: str, roots: Sequence[Path]) -> dict[str, Path]:
    """Return the local files that importing `module` runs."""
    parts = module.split(".")
    if parts[0] in sys.stdlib_module_names or parts[0] == "tfdist":
        return {}
    stems = ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]
    names = [stem + ending for stem in stems for ending in ("/__init__.py", ".py")]
    by_root = ({name: root / name for name in names if (root / name).is_file()} for root in roots)
    return next(filter(None, by_root), {})


def _imports(path: Path, package: list[str]) -> Iterator[str]:
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return  # Importing it will say what is wrong.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            for alias in node.names:
                yield ".".join(filter(None, [*base, node.module, alias.name]))


def _rest_of_packages(imported: dict[str, Path]) -> Iterator[tuple[str, Path]]:
    for name, path in imported.items():
        if name.endswith("/__init__.py") and name.count("/") == 1:
            for count, other in enumerate(path.parent.rglob("*.py")):
                if count == MAX_MODULES:
                    raise InputError(
                        f"the package {path.parent} has more than {MAX_MODULES:,} modules.",
                        "Install it, and run from another folder.",
                    )
                below = other.relative_to(path.parents[1])
                if all(part.isidentifier() for part in below.with_suffix("").parts):
                    yield below.as_posix(), other
