"""Runs are identified by how they differ from the defaults, so no default may ever change."""

import json

import pytest

from tests.released.frozen import FORMAT_1, broken, frozen, stored_records
from tfdist.spec.options.site import Site
from tfdist.spec.run_spec import RunSpec

RELEASED = frozen("options.json")
# An option that is added later goes here with its default, which is then a promise too.
ADDED = {
    "run": {
        "script": None,
        "script_args": None,
        "trainer": None,
        "overrides": None,
        "defaulted": [],
        "seconds": None,
        "warmup_seconds": None,
        "earlier_steps": None,
        "bucket_mb": None,
        "torch_compile": False,
        "parameter_servers": None,
        "separate_servers": False,
        "labels": None,
        "train_on": None,
        "validate_on": None,
    },
    "site": {},
}
MODELS = {"run": RunSpec, "site": Site}


def declared_defaults(model):
    return json.loads(json.dumps({name: one.default for name, one in model.model_fields.items()}))


@pytest.mark.parametrize("kind", MODELS)
def test_every_option_keeps_its_name_and_default(kind):
    assert not broken(RELEASED[kind] | ADDED[kind], declared_defaults(MODELS[kind]))


@pytest.mark.parametrize("kind", MODELS)
def test_no_option_is_left_out_of_the_table(kind):
    assert set(MODELS[kind].model_fields) == {*RELEASED[kind], *ADDED[kind]}


def test_a_run_that_is_given_nothing_is_the_same_run():
    """The batch size and the steps get their defaults only once the other options are known."""
    assert not broken(RELEASED["run_given_nothing"], RunSpec().model_dump(mode="json"))


def test_the_table_has_every_option_that_the_release_stored():
    stored = {name for one in stored_records(FORMAT_1 / "results").values() for name in one["spec"]}
    assert stored == set(RELEASED["run_given_nothing"])
    assert stored <= set(RELEASED["run"])
