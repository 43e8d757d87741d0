"""Paths that begin with ~."""

from pathlib import Path

import pytest

from tests.diagnosed import command
from tfdist.util.errors import InputError
from tfdist.util.files import expand_home


def test_only_a_home_that_exists_is_spelled_out(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert expand_home("~/results") == tmp_path / "results"
    assert expand_home("~no-such-user/results") == Path("~no-such-user/results")


@pytest.mark.parametrize(
    "text",
    [
        "report ~no-such-user",
        "diagnose ~no-such-user.json",
        "prices --prices ~no-such-user",
        "run ~no-such-user",
        "train --model ~no-such-user/saved.keras",
        "train --model mine:build --code-dir ~no-such-user",
    ],
)
def test_an_unknown_user_is_a_missing_file(text, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="~no-such-user"):
        command(*text.split())
