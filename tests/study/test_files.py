import itertools
import json
from pathlib import Path

import pytest

from tests.data.image_files import class_files
from tests.data.original_files import write
from tests.diagnosed import command
from tests.machines import machine
from tfdist.launch.local import LocalLauncher
from tfdist.study.plan import plan_study
from tfdist.study.study import Study
from tfdist.study.study_files import load_study, ready_made
from tfdist.util.errors import InputError

CLEAN = 'description = "café"\nmodel = "convnet"\ndevices = [1, 2]\ninput_shape = [8, 8, 1]\n'


def load(tmp_path, content):
    path = tmp_path / "study.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_study(path)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        'format_version = "1"\nrepeats = "2"\n' + CLEAN,
        CLEAN.replace("input_shape = [8, 8, 1]", 'Input-Shape = "8x8x1"'),
        CLEAN.replace("[1, 2]", '"1,2"'),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    study = load(tmp_path, content)
    assert study.description == "café"
    found = [(spec.model, spec.devices, spec.input_shape) for spec in study.expand()]
    assert found == [("convnet", 1, (8, 8, 1)), ("convnet", 2, (8, 8, 1))]


def test_cases_are_matrices_on_top_of_the_rest(tmp_path):
    study = load(
        tmp_path, "seed = [1, 2]\nsteps = 5\n[[cases]]\nseed = 3\n[[cases]]\nepochs = [7, 8]"
    )
    found = [(spec.seed, spec.steps, spec.epochs) for spec in study.expand()]
    assert found == [(3, 5, None), (1, None, 7), (1, None, 8), (2, None, 7), (2, None, 8)]
    flagged = study.overridden({"steps": [9], "seed": [4]}).expand()
    assert [(spec.seed, spec.steps) for spec in flagged] == [(4, 9)]


@pytest.fixture
def planned_on(tmp_path, monkeypatch):
    """The points that `tfdist run` plans on a machine with so many GPUs."""

    def points(gpus, study, *flags):
        launcher = LocalLauncher(machine(gpu_count=gpus))
        monkeypatch.setattr(LocalLauncher, "open", lambda *_: launcher)
        done = command(
            "run", study, *flags, "--dry-run", "--format=json", "--out", tmp_path / "out"
        )
        return json.loads(done.stdout)["points"]

    monkeypatch.setenv("TFDIST_CACHE", str(tmp_path / "cache"))
    return points


def study_with_cases(folder, *conditions):
    """The nth case has a batch of n. None leaves its `if_gpus` out."""
    lines = ['model = "convnet"']
    for batch, condition in enumerate(conditions, start=1):
        lines += ["[[cases]]", f"batch_size = {batch}"]
        lines += [] if condition is None else [f"if_gpus = {condition!r}"]
    (folder / "study.toml").write_text("\n".join(lines))
    return folder / "study.toml"


@pytest.mark.parametrize(
    ("gpus", "flags", "cases"),
    [(0, [], [1, 6]), (1, [], [2, 3, 6]), (4, [], [3, 4, 6]), (4, ["--device-type=cpu"], [1, 6])],
)
def test_a_case_runs_only_with_the_gpus_that_it_is_for(planned_on, tmp_path, gpus, flags, cases):
    study = study_with_cases(tmp_path, 0, 1, "1+", "4+", 2, None)
    assert [point["batch_size"] for point in planned_on(gpus, study, *flags)] == cases


def test_a_study_with_no_case_for_these_gpus_is_refused(planned_on, tmp_path):
    with pytest.raises(InputError, match=r"no case for 1 GPU\."):
        planned_on(1, study_with_cases(tmp_path, 0, "2+"))


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [
        (0, [("multiworker:ring", 1), ("multiworker:ring", 2), ("mirrored", 2)]),
        (1, [("mirrored", 1, "fp32"), ("mirrored", 1, "fp16")]),
        (4, [("mirrored", 1), ("mirrored", 2), ("multiworker:ring", 2)]),
    ],
)
def test_the_quickstart_has_a_comparison_for_any_machine(planned_on, gpus, expected):
    points = planned_on(gpus, "quickstart")
    keys = ("strategy", "devices", "precision")
    assert [tuple(point[key] for key in keys if key in point) for point in points] == expected
    assert {point["status"] for point in points} == {"planned"}


def test_paths_are_relative_to_the_file(tmp_path):
    (spec,) = load(tmp_path, 'dataset = "mnist"\ndata_dir = "my, data"').expand()
    assert spec.data_dir == tmp_path / "my, data"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("devises = 2", "Did you mean devices"),
        ("seed = 1\nmodel = convnet", "The line is: model = convnet"),
        ("[matrix]\ndevices = 2", "top level"),
        ("format_version = 2\nnew_option = 1", "Upgrade tfdist"),
        ("[[cases]]\nrepeats = 2", "above the first"),
        ("hosts = 'a,b'", "Give it as --hosts"),
        ("if_gpus = 1", "if_gpus is for one case"),
        *(
            (f"[[cases]]\nif_gpus = {bad}", "if_gpus cannot be")
            for bad in ("-1", "1.5", "true", "[1, 2]", "''", "'two'", "'+2'", "'2-4'")
        ),
        ("repeats = 0", "repeats cannot be 0"),
        ("batch-size = 1\nbatch_size = 2", "given twice"),
        ("devices = [[1]]", "--devices cannot be"),
        ("# nothing", "sets no options"),
        ("#" * (2**20 + 1), "limit of 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_name_the_file_and_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message) as caught:
        load(tmp_path, content)
    assert "study.toml" in caught.value.cause


def test_an_unknown_name_suggests_a_ready_made_study():
    with pytest.raises(InputError, match="Did you mean quickstart"):
        load_study("quickstrat")


def test_a_format_1_study_still_opens():
    study = load_study(Path(__file__).parents[1] / "fixtures/format-1/study.toml")
    assert (len(study.expand()), study.repeats.count) == (8, 2)


@pytest.mark.parametrize(
    ("name", "points", "runs_on_8_gpus"),
    [
        ("quickstart", 3, 18),
        ("strong-vs-weak", 10, 8),
        ("mirrored-allreduce", 48, 144),
        ("multiworker-allreduce", 12, 0),
        ("horovod-scaling", 10, 8),
        ("imagenet-large-batch", 27, 17),
        ("parameter-servers", 32, 96),
        ("imagenet-throughput", 18, 36),
        ("batch-augmentation", 6, 6),
        ("cifar-horovod", 2, 0),
        ("mnist-cpu-nodes", 12, 3),
        ("folder-models", 48, 36),
        ("imagenet-published-recipes", 33, 16),
    ],
)
def test_ready_made_studies_plan(name, points, runs_on_8_gpus, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDIST_CACHE", str(tmp_path))
    assert name in ready_made()
    launcher = LocalLauncher(machine(gpu_count=8))
    images = write(tmp_path / "images", class_files())
    study = load_study(name).overridden({"data_dir": [images]} if "folder" in name else {})
    study = study.for_gpus(8) if study.if_gpus else study
    runs = plan_study(study.expand(pytest.fail), study.repeats.most, launcher, print, dry_run=True)
    assert len({run.point_id for run in runs}) == points
    assert sum(run.job is not None for run in runs) == runs_on_8_gpus


def test_the_frameworks_study_is_the_published_matrix():
    specs = load_study("imagenet-frameworks").expand(pytest.fail)
    sizes = (1, 2, 4, 8, 16, 24, 32)
    expected = itertools.product(("horovod", "ddp", "horovod-torch"), (32, 64, 128), sizes)
    assert [(spec.strategy, spec.batch_size, spec.devices) for spec in specs] == list(expected)
    assert {(spec.steps, spec.devices_per_node) for spec in specs} == {(200, 4)}


def test_a_flag_replaces_one_of_a_cases_two_batch_sizes():
    study = Study(cases=[{"batch_size": [32], "global_batch_size": [128]}])
    specs = study.overridden({"batch_size": [2]}).expand()
    assert [(spec.batch_size, spec.global_batch_size) for spec in specs] == [(None, 128), (2, None)]


def test_a_tilde_that_names_no_user_is_part_of_the_name(tmp_path):
    (path := tmp_path / "study.toml").write_text('dataset = "folder"\ndata_dir = "~old-photos"')
    assert load_study(path).expand()[0].data_dir == tmp_path / "~old-photos"
