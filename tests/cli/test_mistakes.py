"""Ordinary slips get a cause and a fix, in the one form, and nothing is written."""

import shlex
import sys

import pytest

from tfdist.cli import main


@pytest.mark.parametrize(
    ("typed", "cause", "fix"),
    [
        ("trian", "no command named 'trian'", "Did you mean train?"),
        ("help scale", "no command named 'help'", "tfdist scale --help"),
        ("data prepar", "no command named 'prepar'", "Did you mean prepare?"),
        ("train --batch_size 8", "no flag --batch_size", "Did you mean --batch-size?"),
        ("train --stratgy auto", "no flag --stratgy", "Did you mean --strategy?"),
        ("train -steps 5", "no flag -steps", "Did you mean --steps?"),
        ("train --gpus 2", "no flag --gpus", "Did you mean --devices?"),
        ("train --mode weak", "no flag --mode", "a flag of tfdist scale, run"),
        ("inspect --model vgg16", "no flag --model", "Give the model with no flag"),
        ("train --zzz", "no flag --zzz", "tfdist train --help"),
        ("train --out", "--out has no value", "The results folder"),
        ("train --out --diagnose", "--out has no value", "The results folder"),
        ("train --max-cost lots", "--max-cost cannot be 'lots'", "have cost this much"),
        ("train --save-weights file/w.npz", "file is not a folder", "Give --save-weights"),
        ("scale --devices 1 2", "what to do with '2'", "commas and no spaces"),
        ("scale --repeats 0", "cannot be '0'", "a whole number of 1 or more, or auto"),
        ("tune --repeats 0", "a whole number of 1 or more", "Runs per point"),
        ("report", "needs DIR|TABLE", "For example: tfdist report results"),
        ("report nowhere", "nowhere does not exist", "--out"),
        ("report . --format=jsno", "--format cannot be 'jsno'", "Did you mean json?"),
        ("report . --html .", "it is a folder", "Give --html"),
        ("report . --figures file", "file is not a folder", "Give --figures a folder"),
        ("report . --spot=1", "does not take a value", "For example"),
        ("report 'red\x1b[31m\a'", "does not exist", "--out"),
        ("completion tcsh", "the shell cannot be 'tcsh'", "bash, zsh, fish"),
    ],
)
def test_a_slip(typed, cause, fix, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    monkeypatch.setattr(sys, "argv", ["tfdist", *shlex.split(typed)])
    # These two would change pytest's own streams and signals.
    monkeypatch.setattr(main, "guard_streams", lambda: None)
    monkeypatch.setattr("tfdist.util.processes.interrupt_on_termination", lambda: None)
    with pytest.raises(SystemExit) as ending:
        main.main()
    out, err = capsys.readouterr()
    first, second, *_ = err.splitlines()
    assert (ending.value.code, out) == (2, "")
    assert first.startswith("Error: ")
    assert first.isprintable()
    assert cause in first
    assert fix in second
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
