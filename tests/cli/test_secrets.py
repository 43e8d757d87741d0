import sys

import pytest

from tfdist.cli.spec_flags import command_line
from tfdist.spec.options.site import Site
from tfdist.util.errors import InputError


def test_a_record_keeps_the_values_of_listed_variables_only(monkeypatch):
    typed = "x --env DB_PASS=1 --env=https_proxy=http://me:pw@p --env NCCL_ALGO=Tree --out a=b"
    monkeypatch.setattr(sys, "argv", typed.split())
    kept = "tfdist --env DB_PASS --env=https_proxy --env NCCL_ALGO=Tree --out a=b"
    assert command_line() == kept.split()


def test_a_set_up_line_may_fetch_a_secret_and_not_hold_one():
    assert Site(setup=('export HF_TOKEN="$(cat ~/token)"',)).setup
    with pytest.raises(InputError, match="--env HF_TOKEN"):
        Site(setup=("export HF_TOKEN=abc",))
