"""Turn FILE.py:function into module:function, or a script into its name, and a --code-dir."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfdist.spec.code_names import file_and_function
from tfdist.spec.options.declare import flag
from tfdist.util.errors import InputError
from tfdist.util.files import expand_home, find_file

CODE_OPTIONS = ("model", "loss", "dataset")
"""These options can name the user's code."""


def _spell_out_script(script: str, code_dir: Path | None) -> dict[str, Any]:
    if script.lower().endswith(".ipynb"):
        fix = "Export it first: jupyter nbconvert --to script NOTEBOOK.ipynb"
        raise InputError(f"--script takes a Python file, and {script} is a notebook.", fix)
    if code_dir and script == Path(script).name:  # A record names it so, and needs no file.
        return {}
    fix = "Give --script a Python file, and put its arguments after --."
    path = find_file(script, (code_dir, Path.cwd()), fix)
    return {"script": path.name, "code_dir": path.parent}


def spell_out_files(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with a module in place of each file, and the files' folder as code_dir."""
    spelled = dict(values)
    given = values.get("code_dir")
    code_dir = expand_home(given).absolute() if isinstance(given, str | Path) else None
    if script := values.get("script"):
        return spelled | _spell_out_script(str(script), code_dir)
    folder, chosen_by = code_dir, "--code-dir"
    for name in CODE_OPTIONS:
        if not (parts := file_and_function(str(values.get(name)))):
            continue
        file, function = parts
        path = find_file(file, (code_dir, Path.cwd()), "Name the one that holds the function.")
        if not path.stem.isidentifier():
            raise InputError(
                f"Python cannot import a file named {path.name}.",
                "Rename it, with only letters, digits and _ before .py, and no digit first.",
            )
        if folder is None:
            folder, chosen_by = path.parent, flag(name)
            spelled["code_dir"] = given or folder
        elif folder.resolve() != path.parent.resolve():
            raise InputError(
                f"{flag(name)} is in {path.parent}, and other code is in {folder} ({chosen_by}). "
                "A run takes its code from one folder.",
                "Move the files together, or write each as pkg.module:function, "
                "with a --code-dir that holds them all.",
            )
        spelled[name] = f"{path.stem}:{function}"
    return spelled
