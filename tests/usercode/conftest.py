import sys
import textwrap
from pkgutil import resolve_name

import pytest

from tfdist.launch.local import LocalLauncher
from tfdist.launch.machine import Machine
from tfdist.spec.entry_points import TRY_PROGRAM
from tfdist.spec.run_spec import make_spec
from tfdist.study.plan import plan_run
from tfdist.util.subprocess_call import call_in_subprocess

HEADER = "import keras\nimport numpy as np\nimport tensorflow as tf\nfrom keras import layers\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The user's current folder."""
    (own := tmp_path / "work").mkdir()
    monkeypatch.chdir(own)
    monkeypatch.setenv("TFDIST_CACHE", str(tmp_path / "cache"))
    return own


@pytest.fixture
def no_subprocesses(monkeypatch):
    """Run in this process what planning sets aside, so that TensorFlow is loaded only once."""
    import keras
    from keras.src.losses import loss
    from keras.src.random import seed_generator

    # So that what a worker replaces for good is put back.
    monkeypatch.setattr(
        seed_generator, "global_seed_generator", seed_generator.global_seed_generator
    )
    monkeypatch.setattr(loss, "scale_loss_for_distribution", loss.scale_loss_for_distribution)
    for name in ("path", "meta_path"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def call(name, text, **options):
        if name == TRY_PROGRAM:  # It takes over Keras's fit for good.
            return call_in_subprocess(name, text, **options)
        return resolve_name(name)(text)

    for module in ("tfdist.data.prepare", "tfdist.launch.launcher"):
        monkeypatch.setattr(f"{module}.call_in_subprocess", call)
    yield
    sys.modules.pop("mine", None)
    keras.mixed_precision.set_global_policy("float32")


@pytest.fixture
def write(folder, no_subprocesses):
    """Write a mine.py with this source."""
    finders = list(sys.meta_path)

    def write(source):
        sys.modules.pop("mine", None)
        sys.meta_path[:] = finders
        (folder / "mine.py").write_text(HEADER + textwrap.dedent(source))

    return write


@pytest.fixture
def plan(write):
    """Plan a run on a mine.py with this source. It is not settled, as a stored run is not."""

    def plan(source="", say=lambda _: None, **options):
        write(source)
        spec = make_spec({"batch_size": 4} | options)
        return plan_run(spec, LocalLauncher(Machine()), say)

    return plan
