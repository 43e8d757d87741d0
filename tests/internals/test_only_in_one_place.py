"""No module but a library's `*_internals` may use a private name of another package."""

import ast
import re
import tomllib
from pathlib import Path

import pytest

from tfdist.install.horovod.build_plan import HOROVOD_VERSION
from tfdist.util.private_names import TESTED_VERSIONS

ROOT = Path(__file__).parents[2]
LIBRARIES = ("keras", "keras_fit", "tensorflow", "dataset", "tfds", "horovod")
INTERNALS = {f"{library}_internals" for library in LIBRARIES}
PRIVATE_MODULE = re.compile(
    r"(keras\.src|(tensorflow|tf)\.(python|core|compiler)|horovod\.(runner|common)"
    r"|tensorflow_datasets\.\w+|(keras|tensorflow|horovod)[\w.]*\._[a-z]\w*)\b"
)
ALLOWED_ATTRIBUTES = {"_asdict", "_fields", "_field_defaults", "_make", "_replace"}
ALLOWED = {"os._exit", "horovod.runner.launch"}  # The second is the program horovodrun.
UNDOCUMENTED = {"experimental_acd_manager", "output_names", "seed_generator", "supports_jit"}


def is_private(name):
    return name in UNDOCUMENTED or (name.startswith("_") and not name.endswith("__"))


def members_of_classes(tree):
    """The methods, fields and attributes of `self` that the classes in `tree` define."""
    for owner in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        for node in ast.walk(owner):
            match node:
                case ast.FunctionDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)):
                    yield name
                case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                    yield name


def private_uses(tree, members=frozenset()):
    def foreign(owner, name):
        inherited = ast.unparse(owner) in ("self", "cls", "super()") and name not in UNDOCUMENTED
        return is_private(name) and not inherited and name not in members | ALLOWED_ATTRIBUTES

    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                found = any(PRIVATE_MODULE.match(alias.name) for alias in names)
            case ast.ImportFrom(module=module, names=names):
                found = any(PRIVATE_MODULE.match(f"{module}.{alias.name}") for alias in names)
            case ast.Attribute(value=owner, attr=name) if (
                text := ast.unparse(node)
            ) not in ALLOWED:
                found = foreign(owner, name) or PRIVATE_MODULE.fullmatch(text)
            case ast.Call(
                func=ast.Name(id="getattr" | "hasattr" | "setattr" | "delattr"),
                args=[owner, ast.Constant(value=str(name)), *_],
            ):
                found = foreign(owner, name)
            case ast.keyword(arg=str(name)):
                found = name.startswith("_")
            case ast.Constant(value=str(text)) if text not in ALLOWED:
                found = PRIVATE_MODULE.match(text)
            case _:
                found = False
        if found:
            yield f"line {node.lineno}: {ast.unparse(node)}"


def test_private_names_are_used_only_in_the_internals_modules():
    trees = {path: ast.parse(path.read_bytes()) for path in (ROOT / "tfdist").rglob("*.py")}
    assert {path.stem for path in trees} >= INTERNALS
    others = {path: tree for path, tree in trees.items() if path.stem not in INTERNALS}
    members = {name for tree in others.values() for name in members_of_classes(tree)}
    uses = {str(path): list(private_uses(tree, members)) for path, tree in others.items()}
    assert {path: found for path, found in uses.items() if found} == {}


@pytest.mark.parametrize(
    "code",
    [
        "from keras.src.losses import loss",
        "from keras import src",
        "import tensorflow.python.eager.context",
        "from tensorflow_datasets.core import registered",
        "from horovod.runner.http.http_server import KVStoreHandler",
        "import_module('keras.src.random')",
        "keras.src.utils.naming.reset_uids()",
        "model._flatten_layers()",
        "self.model._compile_loss",
        "self.seed_generator.next()",
        "downloader._open_url = None",
        "getattr(model, '_compile_loss', None)",
        "graph.experimental_acd_manager",
        "Trace('train', _r=1)",
    ],
)
def test_the_scan_finds(code):
    assert list(private_uses(ast.parse(code)))


def test_the_scan_allows_what_is_not_a_library_secret():
    code = "self._a; cls._b; super()._c(); row._asdict(); os._exit(0); x.__name__; report._mine"
    assert list(private_uses(ast.parse(code), {"_mine"})) == []


def test_the_messages_name_the_versions_that_are_installed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = {requirement for _, requirement in TESTED_VERSIONS.values()}
    assert requirements <= {*project["dependencies"], f"horovod=={HOROVOD_VERSION}"}
    (cuda,) = project["optional-dependencies"]["cuda"]
    assert cuda.replace("[and-cuda]", "") in requirements


@pytest.mark.parametrize("package", ["keras", "tensorflow", "tensorflow_datasets"])
def test_no_minor_version_after_the_pinned_one_is_admitted(package):
    name, _, bounds = TESTED_VERSIONS[package][1].partition(">=")
    pinned = re.search(rf"^{name}==(\d+)\.(\d+)", (ROOT / "constraints.txt").read_text(), re.M)
    major, minor = map(int, pinned.groups())
    assert bounds.endswith(f",<{major}.{minor + 1}")
