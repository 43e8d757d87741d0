"""Planning against a folder, and --repeats auto. The launcher makes its times up."""

import json
from dataclasses import replace

import pytest

from tests.analysis.simulated_repeats import auto_outcomes
from tests.machines import machine
from tests.records import make_record
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.summary import summarise
from tfdist.launch.launcher import Launcher
from tfdist.report.documents.plan_document import plan_document
from tfdist.report.export import export
from tfdist.report.findings.standing_findings import standing
from tfdist.results.reading import read_results
from tfdist.results.record import Window
from tfdist.results.store import Store
from tfdist.study.caps import Caps, Meter
from tfdist.study.dispatch import DirectDispatcher, Execution
from tfdist.study.repeats import Repeats
from tfdist.study.rounds import run_until_settled
from tfdist.study.run_times import RunTimes
from tfdist.study.study import Study
from tfdist.study.study_files import load_study
from tfdist.util.errors import InputError
from tfdist.worker.events import Failure


class Clock(Launcher):
    """Each strategy's step takes the times that it is given, repeat after repeat."""

    def __init__(self, times, **hardware):
        super().__init__(machine(**hardware))
        self.times, self.jobs = times, []

    @classmethod
    def open(cls, *_):
        return cls({})

    def check(self, *_):
        pass

    def launch(self, launch):
        self.jobs.append(job := launch.job)
        times = self.times.get(job.strategy, [0.1])
        if (step := times[job.repeat % len(times)]) is None:
            return Failure(kind="out_of_memory", reason="so it went.")
        launch.on_event(make_record(devices=job.layout.devices, strategy=job.strategy).effective)
        launch.on_event(Window(warmup=False, steps=10, worker_seconds=[10 * step], loss=1.0))
        return None


def planned(folder, launcher, repeats, how=(), **axes):
    dispatcher = DirectDispatcher(launcher, Execution(store=Store(folder), **dict(how)))
    return dispatcher, dispatcher.plan(Study({"steps": [10], **axes}).expand(), repeats, print)


def auto(folder, times, how=(), **limits):
    launcher, repeats = Clock(times, gpu_count=8), Repeats.of("auto", **limits)
    dispatcher, runs = planned(
        folder, launcher, repeats.most, how, strategy=list(times), devices=[2]
    )
    result = run_until_settled(dispatcher, runs, repeats)
    summary = summarise(result.records)
    said = standing(replace(summary, standing=result.standing))
    return {p.strategy: p.repeats for p in summary.points}, " ".join(said), launcher.jobs


STEADY, UNEVEN = [0.1, 0.1001], [0.195, 0.205]


def test_only_the_uneven_point_is_repeated_and_the_same_command_adds_nothing(tmp_path):
    repeats, said, jobs = auto(tmp_path, {"mirrored": STEADY, "horovod": UNEVEN})
    # With a spread of 2.6%, eleven repeats are the first whose 99.5% interval is within 3%.
    assert repeats == {"mirrored": 3, "horovod": 11}
    assert "Decided. Weak scaling at 2 devices: mirrored is the fastest" in said
    assert "Every speed is known to ±3%, after 3 to 11 repeats." in said
    assert [job.repeat for job in jobs] == [0, 0, 1, 1, 2, 2, *range(3, 11)]
    assert auto(tmp_path, {"mirrored": STEADY, "horovod": UNEVEN}) == (repeats, said, [])
    again = auto(tmp_path, {"mirrored": STEADY, "horovod": UNEVEN}, {"rerun": "all"})
    assert len(again[2]) == len(jobs)


def test_equal_strategies_are_called_equal(tmp_path):
    _, said, _ = auto(tmp_path, {"mirrored": STEADY, "horovod": STEADY[::-1]})
    assert said.startswith("Equal within 3%. Weak scaling at 2 devices: mirrored and horovod.")


def test_the_limit_leaves_it_open_and_says_so(tmp_path):
    noisy = [0.08, 0.12]
    repeats, said, _ = auto(tmp_path, {"mirrored": noisy, "horovod": noisy}, max_repeats=5)
    assert set(repeats.values()) == {5}
    assert said.startswith("Still open.")
    assert "Still wider than ±3%" in said


def test_a_point_that_fails_is_not_repeated_further(tmp_path):
    _, _, jobs = auto(tmp_path, {"mirrored": [0.1, None, None], "horovod": [None]})
    assert len(jobs) == 6


def test_a_cap_counts_over_all_rounds(tmp_path, monkeypatch):
    def a_dollar_a_run(meter, *layouts):
        meter._usd += not layouts

    monkeypatch.setattr(Meter, "bill", a_dollar_a_run)
    caps = Caps(max_cost_usd=5, pricing=Pricing(per_gpu_hour=0))
    assert auto(tmp_path, {"mirrored": [0.08, 0.12]}, {"caps": caps})[0] == {"mirrored": 5}


@pytest.mark.parametrize("noise", [0.01, 0.03, 0.1])
def test_stopping_early_gives_equal_strategies_no_winner_and_keeps_the_intervals(noise):
    found = auto_outcomes(0, noise, 400)
    assert found["wrong"] <= 0.05
    assert found["inside"] >= 0.9


def test_a_tenth_of_difference_is_found_under_three_percent_of_noise():
    assert auto_outcomes(0.1, 0.03, 400)["decided"] >= 0.9


def test_a_study_file_may_ask_for_auto_and_a_number_overrides_it(tmp_path):
    (file := tmp_path / "s.toml").write_text('seed = 1\nrepeats = "auto"\ntolerance = "5%"')
    study = load_study(file)
    assert (study.repeats.tolerance, study.repeats.most) == (0.05, 20)
    assert study.overridden({}, Repeats.of(max_repeats=7)).repeats.most == 7
    assert study.overridden({}, Repeats.of(2)).repeats == Repeats(2)
    assert {Repeats.of("auto", text).tolerance for text in ("2%", "2", 0.02, "2 %")} == {0.02}


@pytest.mark.parametrize(
    "given",
    [
        ("some",),
        (0,),
        (True,),
        ("auto", "0"),
        ("auto", "x"),
        ("auto", "0.5"),
        ("auto", None, 2),
        (3, "3%"),
    ],
)
def test_bad_repeats_are_refused(given):
    with pytest.raises(InputError):
        _ = Repeats.of(*given).most


BOTH_MODES = {"mode": ["strong", "weak"], "devices": [1, 2]}


def made(folder, repeats=1, **axes):
    launcher = Clock({}, gpu_count=8)
    dispatcher, runs = planned(folder, launcher, repeats, **axes)
    return summarise(dispatcher.run(runs).records).points, launcher.jobs


def test_one_device_runs_once_for_both_modes(tmp_path):
    points, jobs = made(tmp_path, 2, **BOTH_MODES)
    assert sum(job.layout.devices == 1 for job in jobs) == 2
    assert [(p.mode, p.devices, p.repeats, p.baseline_devices) for p in points] == [
        (mode, devices, 2, 1) for mode in ("strong", "weak") for devices in (1, 2)
    ]


def test_a_baseline_that_is_stored_in_either_mode_is_used(tmp_path):
    made(tmp_path, mode=["weak"], devices=[1])
    assert [job.layout.devices for job in made(tmp_path, **BOTH_MODES)[1]] == [2, 2]


def twelve(folder, *per_node):
    return made(folder, strategy=["horovod"], devices=[12], devices_per_node=list(per_node))


def test_each_placement_is_a_point(tmp_path):
    points, jobs = twelve(tmp_path, 6, 8)
    assert (
        [job.layout.fullest_node for job in jobs] == [p.devices_per_node for p in points] == [6, 8]
    )
    assert twelve(tmp_path, 8, 6)[1] == []


def test_placements_with_one_fullest_node_are_points_too(tmp_path):
    ten = {"strategy": ["horovod"], "devices": [10], "nodes": [3]}
    jobs = made(tmp_path, **ten)[1] + made(tmp_path, **ten, devices_per_node=[4])[1]
    assert [job.layout.placement for job in jobs] == [(4, 3), (4, 2)]
    assert len(summarise(read_results([tmp_path], print)).points) == 2


def test_an_uneven_run_of_the_first_release_is_reused_and_not_taken_for_an_even_one(tmp_path):
    twelve(tmp_path, 6)
    # That release stored 8 + 4 under the name that 6 + 6 has, and with no placement.
    (path,) = tmp_path.rglob("record.json")
    record = json.loads(path.read_text())
    record["spec"]["devices_per_node"] = 8
    del record["layout"]["fullest_node"], record["layout"]["emptiest_node"]
    path.write_text(old := json.dumps(record))
    assert twelve(tmp_path, 8)[1] == []
    assert [job.layout.fullest_node for job in twelve(tmp_path, 6, 8)[1]] == [6]
    assert (path.read_text(), twelve(tmp_path, 6, 8)[1]) == (old, [])
    assert len(summarise(read_results([tmp_path], print)).points) == 2


def time_of(stored, tmp_path, **axes):
    axes = {"dataset": ["synthetic"], "batch_size": [128], **axes}
    dispatcher = DirectDispatcher(Clock({}, gpu_count=8), Execution(store=Store(tmp_path)))
    (run,) = dispatcher.plan(Study(axes).expand(), 1, print)
    return RunTimes(stored).of(run)


def test_a_runs_time_comes_from_its_repeats_or_else_from_a_similar_run(tmp_path):
    # Of its 60 s, 12 s are steps and 48 s are start-up and the rest.
    stored = [
        make_record(
            0.1,
            dataset="synthetic",
            batch_size=128,
            steps=20,
            environment={"device_model": "Tesla V100"},
        )
    ]
    alike = {"strategy": ["mirrored"], "steps": [20]}
    assert time_of(stored, tmp_path, **alike) == (60, "repeats")
    larger = time_of(stored, tmp_path, steps=[95], devices=[4], batch_size=[256])
    assert larger == (pytest.approx(48 + 100 * 0.2), "similar")
    assert time_of(stored, tmp_path, seconds=[30]).seconds == pytest.approx(48 + 0.5 + 2 + 30)
    assert time_of(stored, tmp_path, model=["vgg16"], **alike) is None


def test_a_dry_run_adds_up_time_and_cost_and_warns_of_shared_cores(tmp_path):
    strategies = {"strategy": ["mirrored", "multiworker"], "devices": [1, 2, 3]}
    dispatcher, runs = planned(tmp_path, Clock({}, cores=2), 2, **strategies)
    stored = RunTimes([make_record(dataset="synthetic", layout={"device_type": "cpu"})])
    points = [
        replace(one, time=stored.of(one.run), shares_cores=dispatcher.shares_cores(one.run))
        for one in dispatcher.preview(runs)
    ]
    document = plan_document(points, Pricing(per_node_hour=36))
    seconds = 6 * 2 * (48 + 15 * 0.1)
    assert document.json["estimated_seconds"] == pytest.approx(seconds)
    assert document.json["estimated_cost_usd"] == pytest.approx(seconds / 100)
    said = " ".join(export(document, "table").split())
    assert "from stored runs of other points: 9.90 min and $5.94" in said
    assert "not speed-up: mirrored at 2 and 3 and multiworker at 3." in said
