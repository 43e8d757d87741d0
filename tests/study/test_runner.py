"""What the runner keeps of attempts. The launcher here plays a script in place of training."""

import pytest

from tests.machines import machine, plan
from tfdist.launch.launcher import Launcher
from tfdist.results.record import Window
from tfdist.results.store import Store
from tfdist.study.runner import Runner
from tfdist.worker.events import Failure, Resumed, Saved


def window(seconds):
    return Window(warmup=False, steps=1, worker_seconds=[seconds], loss=1.0)


class Scripted(Launcher):
    def __init__(self, *attempts):
        super().__init__(machine())
        self.attempts = list(attempts)

    @classmethod
    def open(cls, *_):
        return cls()

    def check(self, *_):
        pass

    def launch(self, launch):
        *events, kind = self.attempts.pop(0)
        for event in events:
            if isinstance(event, Saved):
                launch.folder.checkpoint.touch()
            launch.on_event(event)
        return kind and Failure(kind=kind, reason="so it went.")


SAVES = (window(10), Saved(step=1), window(3))
RESUMES = (Resumed(step=1, windows=[window(10)], epochs=[]), window(4))


def run(folder, *attempts, rerun="missing", **options):
    launcher = Scripted(*attempts)
    (record,) = Runner(launcher, Store(folder), rerun=rerun).run(plan(epochs=1, **options))
    assert not launcher.attempts
    return record


def kinds(record):
    return [attempt.failure_kind for attempt in record.attempts]


def test_lost_steps_cost_time_and_not_throughput(tmp_path):
    record = run(tmp_path, (*SAVES, "crashed"), ("hung",), (*RESUMES, None), retries=5)
    assert kinds(record) == ["crashed", "hung", None]
    assert (record.lost_seconds, record.train_seconds, record.step_seconds) == (3, 17, 7)
    assert not list(tmp_path.rglob("checkpoint.npz"))


@pytest.mark.parametrize("kind", ["diverged", "workers_differ", "port_in_use"])
def test_what_would_only_happen_again_is_not_retried(tmp_path, kind):
    assert kinds(run(tmp_path, (kind,), retries=5)) == [kind]


def test_memory_that_runs_out_late_keeps_the_checkpoint(tmp_path):
    run(tmp_path, (*SAVES, "out_of_memory"))
    assert kinds(run(tmp_path)) == ["out_of_memory"]
    assert kinds(run(tmp_path, (*RESUMES, None), rerun="failed")) == ["out_of_memory", None]


def test_a_result_stands_until_its_rerun_ends_and_that_counts_its_own_attempts(tmp_path):
    first = run(tmp_path, (window(1), None))
    run(tmp_path, (*SAVES, "preempted"), rerun="all")
    assert run(tmp_path) == first
    again = run(tmp_path, (*RESUMES, None), rerun="all")
    assert (kinds(again), again.train_seconds) == (["preempted", None], 17)
    assert sorted(p.name for p in tmp_path.rglob("*.json")) == [
        "record-replaced-1.json",
        "record.json",
    ]


def test_another_target_accuracy_needs_no_new_run_unless_it_stops_there(tmp_path):
    first = run(tmp_path, (window(1), None), target_accuracy=0.9)
    again = run(tmp_path, target_accuracy=0.95)
    assert (again.id, again.windows, again.spec.target_accuracy) == (first.id, first.windows, 0.95)
    assert run(tmp_path) == again == Store(tmp_path).load(first.id)
    stopped = [
        run(tmp_path, (window(1), None), target_accuracy=target, stop_at_target=True)
        for target in (0.9, 0.95)
    ]
    assert len({record.id for record in (first, *stopped)}) == 3


@pytest.mark.parametrize("switch", ["diagnose", "tensorboard", "profile"])
def test_a_stored_run_is_made_again_for_a_measurement_that_it_lacks(tmp_path, switch):
    run(tmp_path, (window(1), None))
    assert run(tmp_path, (window(2), None), **{switch: True}).step_seconds == 2
    assert run(tmp_path).step_seconds == 2
