"""Read and write TOML study files, in which each key is an option and a list makes it an axis."""

import json
import re
import sys
import tomllib
from pathlib import Path
from typing import Any

from tfdist.spec.code_names import file_and_function, is_users
from tfdist.spec.options.code_files import CODE_OPTIONS
from tfdist.spec.options.declare import unknown_option
from tfdist.spec.options.site import Site
from tfdist.spec.run_spec import OPTIONS, PATH_OPTIONS, RunSpec, flag
from tfdist.study.repeats import REPEAT_OPTIONS, Repeats
from tfdist.study.study import Study, as_axis
from tfdist.util.errors import InputError, suggest
from tfdist.util.files import atomic_write, expand_home, set_aside
from tfdist.util.text_files import read_text

FORMAT_VERSION = 1
_IF_GPUS = "if_gpus"
_KEYS = (
    *OPTIONS,
    "mode",
    *REPEAT_OPTIONS,
    "description",
    "format_version",
    "cases",
    "earlier_steps",
)


def ready_made() -> dict[str, Path]:
    """Return the studies that ship with tfdist, by name."""
    here = Path(__file__).parent
    # A wheel carries them inside the package; a checkout keeps them at its top.
    folder = (
        here / "ready_made" if (here / "ready_made").is_dir() else here.parents[1] / "strategies"
    )
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def load_study(source: str | Path) -> Study:
    """Read a study from a file, or else the ready-made one of that name."""
    path = expand_home(source)
    if not path.is_file():
        studies = ready_made()
        name = str(source).lower().replace("_", "-").removesuffix(".toml")
        if name not in studies:
            raise InputError(
                f"{source} is neither a study file nor a ready-made study.", suggest(name, studies)
            )
        path = studies[name]
    text = read_text(path, "study file").replace("\N{NO-BREAK SPACE}", " ")
    try:
        study = _study(_parse_toml(text), path.absolute().parent)
        study.expand()  # A bad value is then blamed on the file.
    except InputError as error:
        raise InputError(f"{path}: {error.cause}", error.fix) from None
    return study


def save_study(path: Path, spec: RunSpec, description: str) -> None:
    """Write a study whose one point is `spec`. A different file at `path` is kept beside it."""
    header = {"format_version": FORMAT_VERSION, "description": description}
    names = ("strategy",) if spec.script else ("model", "dataset", "strategy")
    stated = {name: getattr(spec, name) for name in names}
    changed = spec.model_dump(mode="json", exclude_defaults=True, exclude={"earlier_steps"})
    values = header | stated | changed
    if spec.has_user_code and not spec.uses_fit:  # Left out, it would be chosen afresh.
        values["trainer"] = "builtin"
    if spec.script and spec.code_dir:
        values["script"] = str(spec.code_dir / spec.script)
    # JSON's strings, numbers, booleans and lists are TOML's too.
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in values.items())
    content = "".join(lines).encode()
    if path.exists() and path.read_bytes() != content:
        set_aside(path)
    with atomic_write(path) as file:
        file.write(content)


def _parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError("its lists are nested too deeply.") from None
    except ValueError as error:
        fix = 'Each line is key = value, with text in straight quotes: strategy = ["horovod"].'
        if number := re.search(r"line (\d+)", str(error)):
            line = text.split("\n")[int(number[1]) - 1].strip()
            if "\\" in line:
                fix = "Write a path that has backslashes in single quotes."
            fix = f"The line is: {line[:200]}\n{fix}"
        raise InputError(f"it is not valid TOML: {error}.", fix) from None


def _study(document: dict[str, Any], folder: Path) -> Study:
    # This comes first, since a newer format would otherwise be reported as unknown keys.
    version = document.get("format_version", FORMAT_VERSION)
    if str(version).strip() != str(FORMAT_VERSION):
        raise InputError(
            f"its format_version is {version!r}, and this tfdist reads {FORMAT_VERSION}.",
            "Upgrade tfdist to read it.",
        )
    fields = _fields(document, _KEYS)
    if not fields.keys() - {"format_version", "description"}:
        raise InputError("it sets no options.", "Start from one that tfdist studies lists.")
    fields.pop("format_version", None)
    description = str(fields.pop("description", "")).strip()
    repeats = Repeats.of(*(fields.pop(name, None) for name in REPEAT_OPTIONS))
    cases = fields.pop("cases", [])
    if not (isinstance(cases, list) and all(isinstance(case, dict) for case in cases)):
        raise InputError("cases is not a list of tables.", "Begin each one with a line [[cases]].")
    tables = [_fields(case, (*OPTIONS, "mode", _IF_GPUS)) for case in cases]
    conditional = any(_IF_GPUS in table for table in tables)
    if_gpus = [_gpu_counts(table.pop(_IF_GPUS, "0+")) for table in tables if conditional]
    axes, *by_case = (
        {name: _axis(name, value, folder) for name, value in table.items()}
        for table in (fields, *tables)
    )
    named = (t.get(name, ()) for t in (axes, *by_case) for name in CODE_OPTIONS)
    if any(is_users(str(value).strip()) for values in named for value in values):
        axes.setdefault("code_dir", [folder])
    return Study(axes, repeats, description, by_case, if_gpus)


def _gpu_counts(value: Any) -> range:
    if not (found := re.fullmatch(r"(\d{1,6})(\+?)", str(value).strip(), re.ASCII)):
        fix = 'Give a count of GPUs, such as 0, or a least count, such as "2+".'
        raise InputError(f"{_IF_GPUS} cannot be {value!r}.", fix)
    least = int(found[1])
    return range(least, sys.maxsize if found[2] else least + 1)


def _fields(table: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if isinstance(value, dict):
            raise InputError(
                f"[{key}] is a table, and a study has none but [[cases]].",
                "Put every key at the top level.",
            )
        if name in Site.model_fields:
            raise InputError(
                f"{name} says where a study runs, not what.", f"Give it as {flag(name)}."
            )
        if name == _IF_GPUS and name not in keys:
            raise InputError(f"{name} is for one case.", "Put it below a line [[cases]].")
        if name in _KEYS and name not in keys:
            raise InputError(f"{name} is for the whole study.", "Put it above the first [[cases]].")
        if name not in keys:
            raise unknown_option(name, keys)
        if name in fields:
            raise InputError(f"{name} is given twice.", "Keep one of them.")
        fields[name] = value
    return fields


def _axis(name: str, value: Any, folder: Path) -> list[Any]:
    values = as_axis(name, value)
    if name == "script":
        return [str(folder / expand_home(str(item))) for item in values]
    if name in PATH_OPTIONS:  # They are relative to the file, so a study runs from any folder.
        return [folder / expand_home(item) if isinstance(item, str) else item for item in values]
    if name in CODE_OPTIONS:
        return [_beside(folder, item) for item in values]
    return values


def _beside(folder: Path, value: Any) -> Any:
    """Resolve the file of a FILE.py:function value against the study's folder."""
    if parts := file_and_function(str(value)):
        file, function = parts
        return f"{folder / expand_home(file)}:{function}"
    return value
