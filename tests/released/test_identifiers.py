"""A run whose identifier changed would be measured again, and would lose its checkpoint."""

import pytest

from tests.machines import machine, plan
from tests.released.frozen import frozen

RELEASED = frozen("identifiers.json")


def identifiers(gpus, options):
    return [run.id for run in plan(machine(gpu_count=gpus), **options)]


@pytest.mark.usefixtures("released_machine", "project")
@pytest.mark.parametrize("name", RELEASED)
def test_runs_keep_their_identifiers(name):
    case = RELEASED[name]
    assert identifiers(case["gpus"], case["options"]) == case["ids"]
