"""The names of docs/python.md, with their arguments and attributes."""

import inspect
import json
import subprocess
import sys
from itertools import pairwise

import pytest

import tfdist
from tests.commands import require_strategy
from tests.released.frozen import FORMAT_1, broken, frozen

RELEASED = frozen("python.json")
# A process can make only one strategy, so each gets its own.
STRATEGY_PROBE = """
import json, sys
import tfdist
from tests.released.test_python import describe_members

strategy = tfdist.create_strategy(sys.argv[1], devices=1, device_type="cpu")
assert isinstance(strategy, tfdist.Strategy)
print(json.dumps(describe_members(strategy)), flush=True)
strategy.close()
"""


def describe_arguments(function):
    described = {}
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        # A caller never writes the name of *paths or **options.
        name = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, one.name)
        optional = name != one.name or one.default is not one.empty
        described[name] = {"required": not optional}
        if one.default is not one.empty:
            described[name]["default"] = one.default
        if one.kind in (one.POSITIONAL_OR_KEYWORD, one.VAR_POSITIONAL):
            described[name]["place"] = place
    return described


def describe_members(instance):
    members = {name: getattr(instance, name) for name in dir(instance) if name[0] != "_"}
    return {
        name: describe_arguments(member) if inspect.ismethod(member) else None
        for name, member in members.items()
    }


def assert_called_alike(released, today):
    assert not broken(released, today)
    for name, arguments in released.items():
        new = {key: one for key, one in (today[name] or {}).items() if key not in arguments}
        assert not any(one["required"] for one in new.values()), name


def test_the_names_are_offered():
    assert set(RELEASED["names"]) <= set(tfdist.__all__)
    assert isinstance(tfdist.__version__, str)


def test_the_functions_take_the_same_arguments():
    today = {name: describe_arguments(getattr(tfdist, name)) for name in RELEASED["functions"]}
    assert_called_alike(RELEASED["functions"], today)


def test_each_error_is_a_kind_of_the_one_before():
    errors = [Exception, tfdist.TfdistError, tfdist.InputError, tfdist.InfeasibleError]
    for parent, child in pairwise(errors):
        assert issubclass(child, parent)
        assert not issubclass(parent, child)
        error = child("the cause.", "The fix.")
        assert (error.cause, error.fix) == ("the cause.", "The fix.")


def test_a_report_has_the_same_members_columns_and_figures():
    report = tfdist.Report(FORMAT_1 / "results", price_per_gpu_hour=1)
    assert_called_alike(RELEASED["report"], describe_members(report))
    assert set(RELEASED["points"]) <= set(report.points.columns)
    assert set(RELEASED["epochs"]) <= set(report.epochs.columns)
    assert set(RELEASED["figure_names"]) <= set(report.figure_names)
    assert tfdist.load_results(FORMAT_1 / "results", price_per_gpu_hour=1).equals(report.points)


@pytest.mark.parametrize("function", RELEASED["keywords"])
def test_a_keyword_is_still_known(function, tmp_path):
    """The last keyword is refused, which shows that those before it were not, and runs nothing."""
    given = RELEASED["keywords"][function] | {"no_such_keyword": 1}
    if function != "create_strategy":
        given["out"] = tmp_path
    with pytest.raises(tfdist.InputError, match=r"no option.*'no_such_keyword'"):
        getattr(tfdist, function)(**given)


def members_of_strategy(name):
    probe = [sys.executable, "-c", STRATEGY_PROBE, name]
    done = subprocess.run(
        probe, cwd=FORMAT_1.parents[2], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.slow
@pytest.mark.parametrize("name", RELEASED["strategies"])
def test_a_strategy_has_the_same_members(name):
    require_strategy(name)
    assert_called_alike(RELEASED["strategies"][name], members_of_strategy(name))
