import pytest

from tfdist.util.errors import InputError, TfdistError
from tfdist.util.subprocess_call import call_in_subprocess

FUNCTIONS = """
from tfdist.util import errors

def shout(text):
    print("noise", end="")
    return text.upper()

def refuse(kind):
    raise getattr(errors, kind)("it went wrong.", "Mend it.")
"""


@pytest.fixture(autouse=True)
def functions(tmp_path, monkeypatch):
    (tmp_path / "functions.py").write_text(FUNCTIONS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")


def test_the_answer_is_told_from_other_output():
    assert call_in_subprocess("functions:shout", "a\nb") == "A\nB"


@pytest.mark.parametrize("kind", [InputError, TfdistError])
def test_an_error_keeps_its_kind_and_its_words(kind):
    with pytest.raises(TfdistError) as raised:
        call_in_subprocess("functions:refuse", kind.__name__)
    assert (raised.type, raised.value.cause, raised.value.fix) == (
        kind,
        "it went wrong.",
        "Mend it.",
    )
