"""These hold the rules of docs/architecture.md that the import contracts cannot see."""

import ast
import re
import tomllib
from collections import Counter
from pathlib import Path

import pytest

from tfdist.spec import entry_points
from tfdist.spec.datasets import DATASETS
from tfdist.spec.launchers import LAUNCHERS
from tfdist.spec.models import BLOCKS, MODELS
from tfdist.spec.strategies import FAMILIES, STRATEGIES

ROOT = Path(__file__).parents[1]
TREES = {
    path.relative_to(ROOT / "tfdist").as_posix(): ast.parse(path.read_bytes())
    for path in sorted((ROOT / "tfdist").rglob("*.py"))
}
MODULE_PATH = re.compile(r"tfdist(\.\w+){2,}(:\w+)?")


def strings(node):
    return [n.value for n in ast.walk(node) if isinstance(n, ast.Constant) and type(n.value) is str]


def repeated(names):
    return [name for name, count in Counter(names).items() if count > 1]


def test_the_import_contracts_have_no_exceptions():
    linter = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    assert not linter.get("exclude_type_checking_imports")
    assert not [key for contract in linter["contracts"] for key in contract if "ignore" in key]


def test_only_spec_names_modules_in_text():
    naming = {file for file, tree in TREES.items() if any(map(MODULE_PATH.match, strings(tree)))}
    assert "spec/entry_points.py" in naming
    assert not [file for file in naming if not file.startswith("spec/")]


def named_in_text():
    written = (text for tree in TREES.values() for text in strings(tree))
    return sorted(
        {
            *filter(MODULE_PATH.fullmatch, written),
            *(value for name, value in vars(entry_points).items() if name.isupper()),
            *(info.builder for info in (*MODELS.values(), *BLOCKS.values())),
            *(info.torch_builder for info in MODELS.values()),
            *(info.reader for info in DATASETS.values()),
            *(info.factory for info in (*LAUNCHERS, *FAMILIES)),
        }
    )


@pytest.mark.parametrize("reference", named_in_text())
def test_what_is_named_in_text_exists(reference):
    module, _, name = reference.removeprefix("tfdist.").partition(":")
    body = TREES[module.replace(".", "/") + ".py"].body
    assigned = {ast.unparse(node.targets[0]) for node in body if isinstance(node, ast.Assign)}
    assert not name or name in assigned | {getattr(node, "name", None) for node in body}


def test_no_code_outside_a_familys_files_compares_its_name():
    tests = (ast.Compare, ast.MatchValue, ast.Dict)
    comparing = {
        file
        for file, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, tests)
        for part in (node.keys if isinstance(node, ast.Dict) else ast.iter_child_nodes(node))
        for leaf in getattr(part, "elts", [part])
        if isinstance(leaf, ast.Constant) and leaf.value in STRATEGIES
    }
    # These have tables of libraries, one of which shares a family's name.
    tables = {
        "install/libraries.py",
        "util/private_names.py",
        "training/programs/script_program.py",
    }
    assert comparing == tables


def test_a_module_or_class_name_is_used_once():
    assert not repeated(Path(file).name for file in TREES if not file.endswith("__init__.py"))
    classes = (n for tree in TREES.values() for n in tree.body if isinstance(n, ast.ClassDef))
    assert not repeated(node.name for node in classes)
