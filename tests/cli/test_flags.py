"""A flag means the same in every command."""

import re
from collections import Counter, defaultdict

import click
import pytest

from tests.cli.tree import COMMANDS, flags_of
from tfdist.util.errors import InputError

USES = defaultdict(dict)
for _name, _command in COMMANDS.items():
    for _spelling, _parameter in flags_of(_command).items():
        if not _parameter.hidden:
            USES[_spelling][_name.removeprefix("tfdist ")] = _parameter
SHARED = {spelling: uses for spelling, uses in USES.items() if len(uses) > 1}

READERS = {"predict", "recommend", "shortlist"}
"""They choose among stored runs, so they have no default of a run."""
OWN_DEFAULTS = {
    "--augment-copies": {"data preview"},  # one copy would show no variety
    "--dataset": {"doctor"},
    "--dataset-size": {*READERS, "report"},
    "--devices": {"predict", "recommend", "tune", "allreduce"},  # one device has nothing to sum
    "--devices-per-node": {"predict", "recommend"},
    "--device-type": {"inspect"},
    "--xla": {"inspect"},
    "--precision": {"shortlist"},
    "--epochs": READERS,
    "--figure": {"data preview"},
    "--mode": {"scale", "run"},  # The rest, which are more, choose among stored runs.
    "--model": {*READERS, "report"},
    "--out": {"doctor"},
    "--repeats": {"tune", "allreduce"},
    "--strategy": {"tune", "doctor", "predict", "recommend", "report"},
    **{
        searched: {"tune"}
        for searched in ("--threads", "--inter-op-threads", "--fusion-threshold-mb")
    },
    "--batch-size": {"tune", "shortlist"},
}


def unit_of(parameter):
    """What the help shows after the flag, less the marks of a list, of auto or of a GPU's name."""
    return parameter.is_flag or re.sub(r",\.\.\.|\[GPU=]|(?<=^N)\|auto", "", parameter.metavar)


def default_of(parameter):
    return parameter.help.partition("Default: ")[2]


def unlike_the_rest(uses, aspect):
    usual, _ = Counter(map(aspect, uses.values())).most_common(1)[0]
    return {name for name, parameter in uses.items() if aspect(parameter) != usual}


@pytest.mark.parametrize("spelling", SHARED)
def test_a_shared_flag_has_one_unit_and_one_default(spelling):
    uses = SHARED[spelling]
    assert unlike_the_rest(uses, unit_of) == set()
    assert unlike_the_rest(uses, default_of) == OWN_DEFAULTS.get(spelling, set())


def test_every_flag_says_what_it_does_and_shows_its_default():
    for uses in USES.values():
        for parameter in uses.values():
            assert parameter.help.endswith(".")
            if type(parameter.default) in (int, float, str):
                assert default_of(parameter) == f"{parameter.default}."


def parsed(name, *words):
    arguments = [one for one in COMMANDS[f"tfdist {name}"].params if one.required]
    return COMMANDS[f"tfdist {name}"].make_context(name, ["x"] * len(arguments) + [*words]).params


@pytest.mark.parametrize("name", USES["--format"])
def test_formats_are_read_alike(name):
    assert parsed(name, "--format", "JSON")["output_format"] == "json"


@pytest.mark.parametrize("name", USES["--out"])
def test_results_folders_are_read_alike(name, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert parsed(name, "--out=~/runs")["out"] == tmp_path / "runs"
    with pytest.raises(click.BadParameter):
        parsed(name, "--out", "")


@pytest.mark.parametrize("name", sorted(USES["--instance"].keys() - {"recommend"}))
def test_a_second_price_is_never_dropped_in_silence(name):
    assert parsed(name, "--price-per-gpu-hour", "$3.06")["price_per_gpu_hour"] == 3.06
    for words in (["--instance", "a", "--instance", "b"], ["--instance", "a,b"]):
        assert parsed("recommend", *words)["instance"] == ("a", "b")
        with pytest.raises(InputError, match="tfdist recommend"):
            parsed(name, *words)
