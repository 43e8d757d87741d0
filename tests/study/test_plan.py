from dataclasses import replace

import pytest

from tests.machines import FULL_HOROVOD, machine, plan
from tfdist.launch import cluster_environment
from tfdist.launch.external import ExternalLauncher
from tfdist.launch.local import LocalLauncher
from tfdist.spec.cluster import Member
from tfdist.spec.run_spec import make_spec
from tfdist.study.plan import plan_run, plan_study
from tfdist.study.study import Study
from tfdist.util.errors import InfeasibleError, InputError

CPU, GPUS = machine(), machine(gpu_count=8)


def test_batch_sizes_follow_the_mode():
    runs = plan(mode=["strong", "weak"], devices=[1, 2, 4], batch_size=256)
    found = [(run.layout.batch_size, run.layout.global_batch_size) for run in runs]
    assert found == [(256, 256), (128, 256), (64, 256), (256, 256), (256, 512), (256, 1024)]


@pytest.mark.parametrize(
    ("on", "options", "expected"),
    [
        (CPU, {"strategy": "mirrored", "devices": 4}, (4, 1, 1)),
        (CPU, {"strategy": "multiworker", "devices": 4}, (4, 1, 4)),
        (GPUS, {"strategy": "multiworker", "devices": 4}, (4, 1, 1)),
        (GPUS, {"strategy": "multiworker", "devices": 4, "workers_per_node": 2}, (4, 1, 2)),
        (GPUS, {"strategy": "horovod", "devices": 4}, (4, 1, 4)),
        (GPUS, {"strategy": "auto", "devices": 16}, (16, 2, 2)),
        (GPUS, {"strategy": "multiworker", "nodes": 2}, (16, 2, 2)),
        (GPUS, {"strategy": "horovod", "nodes": 3, "devices_per_node": 2}, (6, 3, 6)),
    ],
)
def test_devices_nodes_and_workers(on, options, expected):
    layout = plan(on, **options)[0].layout
    assert (layout.devices, layout.nodes, layout.workers) == expected


@pytest.mark.parametrize(
    ("on", "options", "reason"),
    [
        (CPU, {"strategy": "mirrored:nccl"}, "needs GPUs"),
        (CPU, {"strategy": "multiworker:nccl", "devices": 2}, "needs GPUs"),
        (CPU, {"strategy": "horovod:nccl", "devices": 2}, "needs GPUs"),
        (CPU, {"strategy": "mirrored:hierarchical", "devices": 3}, "Use --devices 2 or 4"),
        (CPU, {"device_type": "gpu"}, "this machine has none"),
        (CPU, {"strategy": "multiworker", "nodes": 2}, "this is one machine"),
        (CPU, {"devices": 5, "nodes": 1, "devices_per_node": 2}, "do not fill"),
        (CPU, {"input_shape": "2,2,1"}, "at least 4 pixels"),
        (CPU, {"epochs": 1, "dataset_size": 100}, "do not fill one global batch"),
        (CPU, {"strategy": "multiworker", "devices": 2, "workers_per_node": 1}, "one replica"),
        (GPUS, {"devices": 9}, "this machine has 8 GPUs"),
        (GPUS, {"strategy": "multiworker", "devices": 3, "workers_per_node": 2}, "same number"),
        (machine(horovod=None), {"strategy": "horovod"}, "not installed"),
        (
            machine(gpu_count=2, horovod=replace(FULL_HOROVOD, nccl=False)),
            {"strategy": "horovod:nccl"},
            "built without NCCL",
        ),
        (
            CPU,
            {"global_batch_size": 256, "devices": 3},
            "a global batch of 256 does not divide across 3 devices. "
            "Use --global-batch-size 255 or 258, or --devices 2 or 4.",
        ),
    ],
)
def test_what_cannot_run_is_skipped_once_with_the_reason(on, options, reason):
    (run,) = plan(on, repeats=3, **options)
    assert run.job is None
    assert reason in run.reason


def test_repeats_are_interleaved_and_seeded():
    runs = plan(repeats=2, devices=[1, 2], seed=10)
    assert [(r.layout.devices, r.job.seed) for r in runs] == [(1, 10), (2, 10), (1, 11), (2, 11)]
    assert len({run.id for run in runs}) == 4


def test_a_full_run_is_not_repeated_because_a_benchmark_is():
    specs = Study({}, cases=[{"steps": [2]}, {"epochs": [1]}]).expand()
    runs = plan_study(specs, None, LocalLauncher(CPU), print)
    assert [run.spec.epochs for run in runs] == [None, 1, None, None]


def test_the_baseline_gets_no_more_cores_than_each_worker():
    runs = plan(strategy=["mirrored", "horovod"], devices=[1, 2, 4])
    assert {run.layout.threads for run in runs} == {2}
    assert plan(strategy="mirrored", devices=[1, 4])[0].layout.threads == 8
    assert plan(strategy="horovod", devices=[1, 4], threads=3)[0].layout.threads == 3


def test_compile_mode_and_kernels_are_the_same_at_every_point():
    runs = plan(
        strategy=["mirrored", "multiworker", "horovod"], devices=[1, 4], batch_size=[2, 512]
    )
    assert all(run.job.tuning == runs[0].job.tuning for run in runs)


def test_epochs_run_on_without_dropping_examples():
    job = plan(epochs=80, dataset_size=50_000, global_batch_size=2048)[0].job
    assert job.total_steps == job.epoch_ends[80] == 1953
    assert job.epoch_ends[1] == 24
    short = plan(epochs=5, dataset_size=10, global_batch_size=16)[0].job
    assert (short.epoch_ends, short.warmup_steps) == ({3: 1, 4: 2, 5: 3}, 1)


def test_identity_follows_what_affects_the_result(tmp_path):
    def identity(on=CPU, **options):
        return plan(on, **{"devices": 2} | options)[0].id

    same = [{"momentum": "0.9"}, {"startup_timeout": 5}, {"save_weights": tmp_path / "w.npz"}]
    assert {identity(**options) for options in same} == {identity()}
    assert identity(devices=None, nodes=1, devices_per_node=2) == identity()
    others = [identity(seed=1), identity(steps=3), identity(devices=4), identity(GPUS), identity()]
    assert len(set(others)) == 5


def test_identity_follows_switches_and_horovods_build_but_not_the_release(monkeypatch):
    def identity(nccl=True):
        on = machine(gpu_count=2, horovod=replace(FULL_HOROVOD, nccl=nccl))
        return plan(on, strategy="horovod")[0].id

    before = identity()
    monkeypatch.setattr("tfdist.launch.machine.__version__", "9.9")
    monkeypatch.setenv("NCCL_DEBUG", "INFO")
    assert identity() == before
    assert identity(nccl=False) != before
    monkeypatch.setenv("NCCL_P2P_DISABLE", "1")
    assert identity() != before


def test_a_matrix_saves_each_runs_weights_apart(tmp_path):
    runs = plan(repeats=2, devices=[1, 2], save_weights=tmp_path / "w.npz")
    assert len({run.job.spec.save_weights for run in runs}) == 4
    with pytest.raises(InputError, match="Give --save-weights"):
        plan(save_weights=tmp_path)


def joined(on, origin, **options):
    member = Member(origin=origin, rank=1, workers=4, local_rank=1, local_workers=2, nodes=2)
    return plan_run(make_spec(options), ExternalLauncher(on, member), print).job


def test_an_outside_cluster_sets_the_device_count():
    assert joined(CPU, "TF_CONFIG").layout.devices == 4
    assert joined(GPUS, "mpirun", strategy="horovod").layout.devices == 4
    job = joined(GPUS, "TF_CONFIG")
    assert (job.strategy, job.layout.devices, job.local_replicas) == ("multiworker", 16, 4)


@pytest.mark.parametrize(
    ("per_task", "visible", "each"),
    [("4", 4, 4), ("a100:4", 4, 4), ("a100:1,v100:3", 4, 4), ("2", 8, 2), ("", 4, 2)],
)
def test_srun_may_give_each_task_its_own_gpus(monkeypatch, per_task, visible, each):
    step = {"JOB_ID": "7", "STEP_ID": "0", "NODEID": "0", "LOCALID": "1", "STEP_NUM_TASKS": "2"}
    step |= {"STEP_NODELIST": "node1", "STEP_TASKS_PER_NODE": "2", "GPUS_PER_TASK": per_task}
    monkeypatch.setattr(cluster_environment, "host_names", lambda names: [names])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(visible))))
    monkeypatch.setattr(type(GPUS), "gpu_count", visible)
    member = cluster_environment.detect_member(
        {f"SLURM_{name}": value for name, value in step.items()}
    )
    job = plan_run(make_spec({}), ExternalLauncher(GPUS, member), print).job
    assert (job.layout.devices, job.local_replicas) == (2 * each, each)


@pytest.mark.parametrize(
    ("origin", "options", "message"),
    [
        ("TF_CONFIG", {"strategy": "mirrored"}, "Use --strategy multiworker"),
        ("mpirun", {"strategy": "auto"}, "Use --strategy horovod"),
        ("horovodrun", {"strategy": "horovod:mpi"}, "runs Horovod over gloo"),
        ("TF_CONFIG", {"devices": 2}, "--devices is 2, and TF_CONFIG has 4 workers"),
        ("TF_CONFIG", {"nodes": 3}, "--nodes is 3, and TF_CONFIG spans 2"),
    ],
)
def test_a_request_at_odds_with_the_cluster_shows_both_values(origin, options, message):
    with pytest.raises(InfeasibleError, match=message):
        joined(CPU, origin, **options)


def test_deterministic_runs_do_without_xla_where_it_cannot_pool():
    on_gpu = {"on": machine(gpu_count=1), "deterministic": True}
    assert not plan(**on_gpu)[0].job.tuning.settings["xla"]
    assert "max pooling" in plan(xla="on", **on_gpu)[0].reason
    assert plan(xla="on", model="convnet", **on_gpu)[0].job.tuning.settings["xla"]


def test_several_targets_are_one_run_and_a_warning(capsys):
    (run,) = plan(epochs=2, target_accuracy=[0.9, 0.95])
    assert run.spec.target_accuracy == 0.95
    assert "Give the others to tfdist report" in capsys.readouterr().out
    assert len(plan(epochs=2, target_accuracy=[0.9, 0.95], stop_at_target=True)) == 2
    assert not capsys.readouterr().out
