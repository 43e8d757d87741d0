"""Which trainer planning chooses for the user's model and data, and what else it settles."""

import sys

import pytest

from tests.usercode.test_declared_program import EIGHTS, SOURCE
from tfdist.launch.local import LocalLauncher
from tfdist.launch.machine import Machine
from tfdist.spec.run_spec import make_spec
from tfdist.study.plan import plan_points
from tfdist.study.settle import settle, settle_one
from tfdist.study.study import Study, as_axis
from tfdist.study.study_files import load_study, save_study

pytestmark = pytest.mark.slow

ARRAYS = "(X, Y), (X[:6], Y[:6])"


@pytest.fixture
def points(write):
    def points(returned=None, say=lambda _: None, dry_run=False, **options):
        write(f"{SOURCE}\nCALLS = []\ndef data(): return CALLS.append(1) or ({returned})")
        options = {"model": "mine:model"} | ({"dataset": "mine:data"} if returned else {}) | options
        study = Study({name: as_axis(name, value) for name, value in options.items()})
        target = LocalLauncher(Machine())
        specs = settle(study.expand(), target, say, dry_run=dry_run)
        return plan_points(specs, 1, target, say, dry_run=dry_run)

    return points


@pytest.mark.parametrize(
    ("function", "returned", "loop"),
    [
        ("bare", None, "builtin"),
        ("model", None, "fit"),
        ("model", ARRAYS, "fit"),
        ("bare", EIGHTS, "fit"),
        ("bare", "X, Y, W", "fit"),
        ("constrained", ARRAYS, "fit"),
    ],
)
def test_the_trainer(write, function, returned, loop):
    source = f"""{SOURCE}
def constrained():
    return keras.Sequential([keras.Input((5,)), layers.Dense(3, kernel_constraint="non_neg")])"""
    write(f"{source}\ndef data(): return {returned}")
    options = {"model": f"mine:{function}", "dataset": "mine:data" if returned else "synthetic"}
    options["batch_size"] = 4
    spec = settle_one(Study.single(options, pytest.fail), LocalLauncher(Machine()), print)
    assert (spec.trainer or "builtin", spec.defaulted) == (loop, ())


def test_an_uncompiled_model_on_arrays_is_the_run_that_it_was_and_is_tried_once(points):
    said = []
    (run,) = points(ARRAYS, said.append, model="mine:bare", optimizer="sgd", classes=7)
    assert (len(sys.modules["mine"].CALLS), len(said)) == (1, 2)
    stored = make_spec({"model": "mine:bare", "dataset": "mine:data"})
    assert run.spec == stored
    assert run.id == plan_points([stored], 1, LocalLauncher(Machine()), print)[0].id


def test_the_trainers_are_an_axis_and_a_saved_study_keeps_each(points, folder):
    fit, builtin = points(EIGHTS, trainer="fit,builtin", optimizer="sgd")
    assert (fit.job.loop, fit.spec.batch_size, fit.job.data.train_size) == ("fit", 8, 24)
    assert builtin.spec == make_spec({"model": "mine:model", "dataset": "mine:data"})
    assert (fit.spec.gives("optimizer"), fit.id != builtin.id) == (True, True)
    for run in (fit, builtin):
        save_study(folder / "saved.toml", run.spec, "")
        (again,) = settle(
            load_study(folder / "saved.toml").expand(), LocalLauncher(Machine()), print
        )
        assert again.settings() == run.spec.settings()


def test_a_pipeline_s_batch_is_the_one_device_batch_and_the_base_of_its_rate(points):
    runs = points(EIGHTS, mode="strong,weak", devices=2, lr_scaling="linear")
    assert [(r.layout.global_batch_size, r.spec.base_batch_size) for r in runs] == [(8, 8), (16, 8)]
    (run,) = points(EIGHTS, batch_size=4, lr_scaling="linear", base_batch_size=256)
    assert (run.spec.batch_size, run.spec.base_batch_size) == (4, 256)


def test_a_dry_run_leaves_the_dataset_alone_and_says_so(points):
    said = []
    (run,) = points("1 / 0", said.append, dry_run=True, trainer="fit")
    assert run.job
    assert "mine" not in sys.modules
    assert "does not call mine:data" in said[0]


@pytest.mark.parametrize(
    ("returned", "options", "words"),
    [
        (EIGHTS, {"accumulate": 2}, "gradient_accumulation_steps, or use --trainer builtin"),
        (EIGHTS, {"label_smoothing": 0.1}, "Compile a loss with label_smoothing"),
        (EIGHTS, {"augment": "crop-flip"}, "cannot augment or resize it"),
        ("generated()", {"lr_warmup": "gradual:1"}, "does not say how long"),
    ],
)
def test_what_fit_cannot_obey_is_skipped(points, returned, options, words):
    (run,) = points(returned, **options)
    assert words in run.reason
