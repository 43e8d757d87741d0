import shutil
import sys

import pytest

from tests.usercode.plain_loop import PROJECT
from tfdist.launch.local import LocalLauncher
from tfdist.launch.machine import Machine
from tfdist.launch.slurm.partition import Partition
from tfdist.launch.slurm.slurm_scheduler import SlurmScheduler
from tfdist.results.store import Store
from tfdist.spec.code_names import slug
from tfdist.spec.options.site import Site
from tfdist.spec.run_spec import make_spec
from tfdist.study.plan import plan_points
from tfdist.study.queue.queue_plan import plan_queue
from tfdist.study.study_files import load_study
from tfdist.usercode.cached_copy import import_folders
from tfdist.usercode.locate import locate
from tfdist.util.errors import InputError

MODEL = ["reviews.model:build"]


def test_code_is_known_by_what_it_imports_and_not_by_its_place(folder):
    shutil.copytree(PROJECT, folder, dirs_exist_ok=True)
    code = locate(MODEL, None)
    imported = {name for name, file in code.files.items() if file.imported}
    assert imported == {"reviews/__init__.py", "reviews/model.py", "reviews/layers.py", "sizes.py"}
    assert code.files.keys() - imported == {"reviews/data.py"}
    assert locate(MODEL, PROJECT).digest == code.digest
    assert import_folders(code) == (folder,)

    (folder / "reviews/data.py").write_text("# not the model's")
    assert locate(MODEL, None).digest == code.digest
    (folder / "sizes.py").write_text("WORDS = 31")
    assert locate(MODEL, None).digest != code.digest
    # A study that is under way goes on with the code that it began with.
    (copy,) = import_folders(code)
    assert (copy / "sizes.py").read_text() == (PROJECT / "sizes.py").read_text()


def test_a_study_file_looks_beside_itself_and_runs_nothing(folder, tmp_path):
    (tmp_path / "beside.py").write_text("raise SystemExit")
    (tmp_path / "study.toml").write_text('model = "beside:Build"')
    (spec,) = load_study(tmp_path / "study.toml").expand()
    assert (spec.model, spec.code_dir) == ("beside:Build", tmp_path)
    assert list(locate([spec.model], spec.code_dir).files) == ["beside.py"]
    assert "beside" not in sys.modules


def test_a_slurm_job_is_told_the_folder_and_is_another_after_an_edit(folder):
    shutil.copytree(PROJECT, folder, dirs_exist_ok=True)
    spec = make_spec({"model": MODEL[0], "dataset": "reviews.data:load"})

    def queued():
        slurm = SlurmScheduler(Site(), Partition("cpu", nodes=2, cpus=2))
        return plan_queue([spec], 1, slurm, Store(folder / "results"), print, dry_run=True)[0].run

    before = queued()
    assert before.spec.code_dir == folder
    (local,) = plan_points([spec], 1, LocalLauncher(Machine()), print, dry_run=True)
    assert local.spec == spec  # the tuner finds its runs by their specs
    (folder / "reviews/layers.py").write_text("# edited")
    assert queued().point_id != before.point_id


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": "nets/mine.py:build"}, "no file .*nets/mine.py"),
        ({"dataset": "mine.py"}, "Write mine.py:FUNCTION"),
        ({"loss": "mine:"}, "a module as Python imports it"),
        ({"model": "old.h5"}, "end in .keras"),
    ],
)
def test_near_misses(options, words):
    with pytest.raises(InputError, match=words):
        make_spec(options)


def test_slugs_are_safe_and_leave_built_in_names_alone():
    assert slug("inception_v3") == "inception_v3"
    assert slug("../a b/é $(x).keras") == "_x_"
    assert len(slug("a" * 300 + ":f")) == 40
