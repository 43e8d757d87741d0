"""What planning finds out about a user's module, before any worker starts."""

import sys
from pathlib import Path

import pytest

from tests.commands import require_strategy
from tfdist.launch.local import LocalLauncher
from tfdist.launch.machine import Machine
from tfdist.spec.model_probe import ModelProbe
from tfdist.spec.prepared_data import PreparedData
from tfdist.spec.run_spec import make_spec
from tfdist.study.plan import plan_run
from tfdist.usercode.locate import locate
from tfdist.util.errors import InfeasibleError, InputError
from tfdist.util.gpus import Gpu, GpuInventory

pytestmark = pytest.mark.slow

MODULES = Path(__file__).with_name("modules.py")


def spec_of(function, strategy="ddp"):
    return make_spec({"model": f"{MODULES}:{function}", "strategy": strategy, "device_type": "cpu"})


@pytest.fixture
def tried(torch, monkeypatch):
    from tfdist.training.pytorch.try_module import try_module

    for name in ("path", "meta_path"):  # The user's code is added to both.
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def try_here(function, data=None):
        spec = spec_of(function)
        return try_module(
            ModelProbe(spec=spec, code=locate([spec.model], spec.code_dir), data=data)
        )

    yield try_here
    sys.modules.pop("modules", None)


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        ("for_grey", InputError, r"(?s)modules.py, line.*inputs of \(3, 32, 32\)"),
        ("without_a_head", InputError, r"returned the shape \(7, 4, 30, 30\)"),
        ("lazy", InputError, "has lazy layers"),
        ("forgets_to_return", InputError, "returned NoneType, not a PyTorch module"),
        ("of_keras", InfeasibleError, "is a Keras model, and ddp trains with PyTorch"),
    ],
)
def test_a_module_that_cannot_train_is_refused(tried, function, error, words):
    with pytest.raises(error, match=words):
        tried(function)


def test_labels_that_are_not_classes_are_refused(tried, tmp_path):
    sizes = {"shape": (8, 8, 3), "train_size": 9, "test_size": 9, "mean": (), "std": ()}
    data = PreparedData(name="", folder=tmp_path, classes=0, fingerprint="", origin="", **sizes)
    with pytest.raises(InfeasibleError, match="one input and its class"):
        tried("plain_pool", data)


@pytest.mark.parametrize(
    ("function", "expected"), [("plain_pool", True), ("padded_pool", False), ("small", False)]
)
def test_channels_last_is_used_only_where_it_is_safe(tried, function, expected):
    assert tried(function).channels_last == expected


def test_tensorflows_strategies_skip_a_module():
    require_strategy("ddp")
    with pytest.raises(InfeasibleError, match="is a PyTorch module"):
        plan_run(spec_of("small", "mirrored"), LocalLauncher(Machine()), print)


def test_gpus_that_pytorch_cannot_use_are_refused_in_its_words():
    require_strategy("ddp")
    gpu = Gpu(name="A100", uuid="GPU-0", compute_capability=(8, 0))
    inventory = GpuInventory(present=1, driver="535.1", visible=(gpu,))
    machine = Machine(inventory=inventory, variables={"CUDA_VISIBLE_DEVICES": ""})
    with pytest.raises(InputError, match=r"(?s)PyTorch cannot use.*(CUDA|NVIDIA).*driver 535.1"):
        machine.device_type("auto", "torch")
