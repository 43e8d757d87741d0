"""What a newcomer reads first."""

import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

import tfdist as package
from tests.cli.tree import COMMANDS, flags_of, help_of
from tests.commands import tfdist
from tfdist.cli.main import cli
from tfdist.spec.run_spec import OPTIONS, flag

# Each costs a good part of the half second in which a help should answer.
SLOW = {"tensorflow", "keras", "numpy", "pandas", "scipy", "matplotlib", "jinja2", "rich", "psutil"}


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.parametrize("width", [40, 60, 100])
def test_a_help_fits_the_terminal_and_breaks_no_flag(name, width):
    shown = help_of(name, width, whole=True)
    too_long = [line for line in shown.splitlines() if len(line) > width]
    assert [line for line in too_long if len(line.split()) > 1] == []
    assert not re.search(r"\w-\n", shown)
    listed = (spelling for spelling, one in flags_of(COMMANDS[name]).items() if not one.hidden)
    assert set(listed) <= set(re.split(r"[\s,]+", shown))


@pytest.mark.parametrize("name", ["tfdist train", "tfdist scale", "tfdist run"])
def test_every_option_has_a_flag_and_the_common_ones_come_first(name):
    shown = help_of(name)
    assert {flag(option) for option in OPTIONS} <= flags_of(COMMANDS[name]).keys()
    assert re.findall(r"^(\w.*):$", shown, re.MULTILINE)[:2] == ["Examples", "Common options"]
    common = shown.partition("Common options:")[2].partition("\n\n")[0]
    for wanted in ("--model NAME", "--strategy NAME", "--devices N", "--out DIR", "Default: 128."):
        assert wanted in common


@pytest.mark.parametrize("name", ["train", "scale", "run", "shortlist"])
def test_a_long_help_is_cut_to_a_screen_and_help_all_has_every_flag(name):
    def shown(word):
        done = CliRunner().invoke(cli, [name, word], prog_name="tfdist", terminal_width=100)
        assert done.exit_code == 0
        return done.stdout

    def listed(text):
        return set(re.findall(r"(?:^  (?:-\w, )?|, | / )(--[\w-]+)", text, re.MULTILINE))

    command, short = COMMANDS[f"tfdist {name}"], shown("--help")
    every = {word for word, one in flags_of(command).items() if word[1] == "-" and not one.hidden}
    assert len(short.splitlines()) <= (50 if name == "train" else 60)
    assert {*command.common, "--help-all"} <= listed(short) < every
    assert every <= listed(shown("--help-all"))


def test_no_help_loads_a_slow_library():
    script = f"""
import sys
from tfdist.cli.main import main

def loaded_by(*commands):
    for command in commands:
        sys.argv = [*command.split(), "--help"]
        try:
            main()
        except SystemExit as ending:
            assert ending.code == 0
    return sys.modules.keys()

assert not loaded_by("tfdist") & {SLOW | {"pydantic", "tfdist.cli.train_command"}}
assert not loaded_by(*{list(COMMANDS)}) & {SLOW}
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("Usage: tfdist") == len(COMMANDS) + 1


def test_the_version_through_python_dash_m():
    assert tfdist("--version").stdout == f"tfdist, version {package.__version__}\n"
