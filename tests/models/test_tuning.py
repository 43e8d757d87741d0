import pytest
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

from tests.models.tunings import choose_tuning as choose
from tfdist.spec.job import Tuning


def test_tuned_cpus_use_onednn_without_xla(monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    tuning = choose("cpu", "tuned")
    assert tuning.settings == {"kernels": "tuned", "xla": False, "onednn": True}
    assert tuning.environment["TF_ENABLE_ONEDNN_OPTS"] == "1"
    assert "MALLOC_TOP_PAD_" in tuning.environment


@pytest.mark.parametrize("kernels", ["tuned", "stock"])
def test_gpus_use_stock_layers_under_xla(kernels):
    tuning = choose("gpu", kernels)
    assert (tuning.settings["kernels"], tuning.settings["xla"]) == ("stock", True)


@pytest.mark.parametrize("device_type", ["cpu", "gpu"])
def test_xla_can_be_forced(device_type):
    assert choose(device_type, "tuned", "on").settings["xla"]
    assert not choose(device_type, "tuned", "off").settings["xla"]


def test_stock_uses_onednn_exactly_when_tensorflow_would():
    assert choose("cpu", "stock").settings["onednn"] == IsMklEnabled()


@pytest.mark.parametrize(("value", "onednn"), [("0", False), ("1", True), ("True", True)])
def test_stock_obeys_the_users_environment(monkeypatch, value, onednn):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", value)
    environment = {"TF_ENABLE_ONEDNN_OPTS": str(int(onednn))}
    settings = {"kernels": "stock", "xla": False, "onednn": onednn}
    assert choose("cpu", "stock") == Tuning(settings=settings, environment=environment)
