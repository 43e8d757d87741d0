"""The built-in trainer on stand-in GPUs: every strategy, precision, optimizer and augmentation."""

import typing

import pytest

from tests.commands import SMALL, require_strategy
from tests.data.image_files import class_files
from tests.stand_in import runs
from tests.stand_in.runs import STEPS, on_stand_ins
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.strategies import STRATEGIES

BENCHMARK = f"{SMALL} --batch-size 4 --steps {STEPS}"
# An epoch of these 800 examples is 100 steps on two GPUs.
TRAINING = "--model convnet --input-shape 12,12,1 --dataset-size 800 --batch-size 4 --epochs 4"
FOLDER = f"--model convnet --dataset folder --data-dir pets --batch-size 4 --steps {STEPS}"
TOGETHER, APART = [[0, 1]], [[0], [1]]

# Each has its strategy, the other flags, the GPUs of each worker, and the collective that must run.
CASES = [
    ("mirrored", f"{BENCHMARK} --augment crop-flip --cutout 4", TOGETHER, "nccl"),
    ("mirrored:nccl", f"{TRAINING} --precision fp16 --optimizer adam", TOGETHER, "nccl"),
    (
        "mirrored:hierarchical",
        f"{BENCHMARK} --precision bf16 --optimizer lars --augment resized-crop",
        TOGETHER,
        "hierarchical-copy",
    ),
    ("mirrored:one-device", f"{BENCHMARK} --precision fp16 --xla off", TOGETHER, "one-device"),
    ("central-storage", f"{BENCHMARK} --precision fp16", TOGETHER, "central"),
    ("parameter-server", f"{BENCHMARK} --precision fp16 --optimizer lars", [*APART, []], "servers"),
    # Left to choose, TensorFlow takes the ring even on GPUs.
    ("multiworker", f"{BENCHMARK} --workers-per-node 2", APART, "ring"),
    (
        "multiworker:nccl",
        f"{FOLDER} --augment resized-crop --accumulate 2 --workers-per-node 2",
        [[0, 1], [2, 3]],
        "nccl",
    ),
    ("multiworker:ring", f"{BENCHMARK} --xla off", TOGETHER, "ring"),
    ("horovod:gloo", f"{TRAINING} --precision fp16 --optimizer lars", APART, "gloo"),
    ("horovod:mpi", f"{BENCHMARK} --optimizer adam --precision bf16", APART, "mpi"),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "flags", "gpus", "collective"), CASES, ids=[case[0] for case in CASES]
)
def test_a_run_on_gpus(tmp_path, strategy, flags, gpus, collective):
    require_strategy(strategy)
    for name, content in class_files(40, "pets/").items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    devices = sum(map(len, gpus))
    capability = "70" if strategy == "mirrored:hierarchical" else "80"
    # One GPU is to spare, and must be left alone.
    text = f"train --strategy {strategy} --devices {devices} {flags}"
    run = on_stand_ins(devices + 1, text, folder=tmp_path, env={"STAND_IN_CAPABILITY": capability})

    runs.check_marked_and_unmeasured(run)
    runs.check_own_gpus(run, gpus)
    runs.check_nccl_as_recorded(run, collective)
    if collective == "central" or (len(gpus) > 1 and collective != "nccl"):
        runs.check_sums_go_through_the_host(run)
    else:
        runs.check_no_step_waits(run)
    assert run.record.effective.tf32 == (capability == "80")
    lacks_bf16 = any("no bf16 arithmetic" in note for note in run.point["notes"])
    assert lacks_bf16 == ("bf16" in flags and capability == "70")
    assert run.record.effective.step_revision == 2
    assert run.point["xla"] == ("--xla off" not in flags)
    assert [epoch.step for epoch in run.record.epochs] == [100, 200, 300, 400] * (
        "--epochs" in flags
    )


def test_the_cases_leave_nothing_out():
    # horovod:nccl needs a build of its own, and test_user_runs.py has plain horovod.
    of_tensorflow = {n for n, one in STRATEGIES.items() if one.topology.framework == "tensorflow"}
    assert {case[0] for case in CASES} == of_tensorflow - {"horovod", "horovod:nccl"}
    given = " ".join(case[1] for case in CASES)
    for name in ("precision", "optimizer", "augment"):
        field = RunSpec.model_fields[name]
        for value in set(typing.get_args(field.annotation)) - {field.default}:
            assert f"--{name} {value}" in given
