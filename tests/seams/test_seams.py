"""A new family, loop and scheduler each take one file and one entry, in a copy of the package."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.commands import command

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
FAMILY = "StarTopology(),"
LOOP = """LoopInfo(
    name="numpy",
    factory="tfdist.training.numpy_loop:NumpyLoop",
    applies=lambda spec, strategy: strategy.name == "star",
    packages={"numpy": "NumPy"},
),"""
SCHEDULER = """LauncherInfo(
    name="background",
    factory="tfdist.launch.background_scheduler:BackgroundScheduler",
    dispatcher=QUEUED,
    chosen_by=("background",),
),"""
TRAINING = "--model convnet --strategy star --global-batch-size 4 --learning-rate 0.25"


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """Return what runs the extended copy, in which TensorFlow cannot be imported."""
    site = tmp_path_factory.mktemp("site")
    package = shutil.copytree(HERE.parents[1] / "tfdist", site / "tfdist")
    (site / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")

    def add(file, folder, registry, opening, entry, imported=""):
        shutil.copy(HERE / file, package / folder)
        before, after = (package / registry).read_text().split(opening)
        (package / registry).write_text(f"{before}{imported}\n{opening}{entry}{after}")

    imported = "from tfdist.spec.families.star_topology import StarTopology"
    families = "FAMILIES: tuple[Topology, ...] = ("
    add("star_topology.py", "spec/families", "spec/strategies.py", families, FAMILY, imported)
    loops = "_LOOPS: tuple[LoopInfo, ...] = ("
    add("numpy_loop.py", "training", "spec/loops/loop_registry.py", loops, LOOP)
    add("background_scheduler.py", "launch", "spec/launchers.py", "LAUNCHERS = (", SCHEDULER)

    def run(text, *more, status=0, **variables):
        env = os.environ | {"PYTHONPATH": str(site)} | variables
        done = subprocess.run(
            command(text, *more), cwd=site, env=env, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == status, done.stderr
        return done

    return run


def weight_after(steps):
    """Each step takes a quarter of the way to the mean of the next four whole numbers."""
    weight = 0.0
    for step in range(steps):
        weight += 0.25 * (4 * step + 1.5 - weight)
    return weight


def stored(out):
    return [json.loads(path.read_text()) for path in sorted(out.rglob("record.json"))]


def test_a_matrix_runs_through_all_three_and_is_reported(extended, tmp_path):
    matrix = f"scale {TRAINING} --devices 1,2 --dataset-size 12 --epochs 2 --launcher background"
    done = extended(matrix, "--out", tmp_path, "--format", "json")
    points = json.loads(done.stdout)["points"]
    assert [(p["devices"], p["workers"], p["status"]) for p in points] == [
        (1, 1, "ok"),
        (2, 2, "ok"),
    ]
    assert len(list(tmp_path.glob("background/*/job.log"))) == 2
    assert (tmp_path / "figures/throughput.png").exists()
    for record in stored(tmp_path):
        assert [e["val_loss"] for e in record["epochs"]] == [weight_after(3), weight_after(6)]
        assert record["effective"]["loop"] == "numpy"
        assert not {"xla", "onednn", "kernels"} & record["effective"].keys()
        assert set(record["environment"]["versions"]) == {"tfdist_trainer", "python", "numpy"}
    assert "0 jobs to submit" in extended(matrix, "--out", tmp_path, "--no-figures").stderr


def test_a_queue_is_given_more_repeats_round_by_round(extended, tmp_path):
    matrix = f"scale {TRAINING} --devices 1 --steps 5 --launcher background --no-figures"
    limits = "--repeats auto --tolerance 0.1% --max-repeats 4 --format json"
    found = json.loads(extended(f"{matrix} {limits}", "--out", tmp_path).stdout)
    assert [point["repeats"] for point in found["points"]] == [4]
    assert len(found["wider_than_tolerance"]) == 1
    assert [len(record["attempts"]) for record in stored(tmp_path)] == [1] * 4


def test_a_new_loop_is_paused_and_resumed_by_the_worker(extended, tmp_path):
    train = f"train {TRAINING} --devices 2 --dataset-size 12 --epochs 3"
    files = ("--out", tmp_path, "--save-weights", tmp_path / "weights.npz")
    assert "resumes from step 6" in extended(train, *files, status=1, PREEMPT_AT_STEP="6").stderr
    extended(train, *files)
    (record,) = stored(tmp_path)
    assert [attempt["first_step"] for attempt in record["attempts"]] == [0, 6]
    assert np.load(tmp_path / "weights.npz")["weight"] == [weight_after(9)]
