"""FILE.py:function as the name of a model, a loss or a dataset."""

import pytest

from tfdist.spec.run_spec import make_spec
from tfdist.study.inspection import choose_subject
from tfdist.study.study_files import load_study
from tfdist.util.errors import InputError


@pytest.fixture(autouse=True)
def nets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("my nets/mine.py", "my nets/my-net.py", "other/data.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path / "my nets"


@pytest.mark.parametrize("option", ["model", "loss", "dataset"])
def test_a_file_is_its_module_in_its_folder(nets, option):
    expected = make_spec({option: "mine:make", "code_dir": nets})
    assert make_spec({option: "my nets/mine.py:make"}) == expected
    for file in ("mine.py", "my nets/mine.py", nets / "mine.py"):
        assert make_spec({option: f"{file}:make", "code_dir": "my nets"}) == expected


def test_inspect_takes_the_same(nets):
    subject = choose_subject("my nets/mine.py:make")
    assert (subject.name, subject.code_dir) == ("mine:make", nets)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dataset": "other/data.py:load"}, r"--dataset is in .*other, .*my nets \(--model\)"),
        ({"code_dir": "other"}, r"--model is in .*my nets, .*other \(--code-dir\)"),
        ({"loss": "my nets/my-net.py:loss"}, "cannot import a file named my-net.py"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(InputError, match=words):
        make_spec({"model": "my nets/mine.py:make", **options})


def test_a_study_names_files_relative_to_itself(nets):
    study = nets / "study.toml"
    study.write_text('model = ["mine.py:make", "../other/data.py:make"]')
    found = [(spec.model, spec.code_dir.resolve()) for spec in load_study(study).expand()]
    assert found == [("mine:make", nets), ("data:make", nets.parent / "other")]
    study.write_text('model = "../other/data.py:make"\nloss = "mine:loss"')
    with pytest.raises(InputError, match="from one folder"):
        load_study(study)
