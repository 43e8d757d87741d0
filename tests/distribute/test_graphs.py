"""Each strategy puts the ops that it names into the traced step, and no others."""

import re

import pytest

from tests.in_workers import in_workers

pytestmark = pytest.mark.slow

REDUCTIONS = {"CollectiveReduceV2", "NcclAllReduce", "HorovodAllreduce"}


def traced(strategy, devices, **options):
    return in_workers("tests.distribute.probes:trace", strategy, devices, **options)[0]


@pytest.fixture(scope="module")
def mirrored():
    return in_workers("tests.distribute.probes:trace_mirrored", "mirrored", 4)[0]


@pytest.fixture(scope="module")
def multiworker():
    options = {"bytes_per_pack": 1, "deterministic": True}
    names = {"auto": "multiworker", "ring": "multiworker:ring", "nccl": "multiworker:nccl"}
    probe = "tests.distribute.probes:trace_multiworker"
    return {hint: in_workers(probe, name, 2, **options)[0] for hint, name in names.items()}


def reductions(found):
    return {name: count for name, count in found["ops"].items() if name in REDUCTIONS}


def test_mirrored_default_is_a_collective_outside_xla(mirrored):
    found = mirrored["default"]
    assert reductions(found) == {"CollectiveReduceV2": 4}  # one pack, on each replica
    assert found["collective"]["name"] == "ring"
    assert "SparseSoftmaxCrossEntropyWithLogits" in found["compiled_ops"]
    assert "ResourceApplyMomentum" in found["compiled_ops"]
    assert not REDUCTIONS & set(found["compiled_ops"])


def test_a_compiled_step_sends_the_packs_that_tensorflow_would_make(mirrored):
    assert len(set(mirrored["packs"]["messages"])) > 2
    assert mirrored["packs"]["messages"] == mirrored["packs without XLA"]["messages"]
    singly = mirrored["one-device"]["ops"]["ResourceApplyMomentum"]
    assert reductions(mirrored["singly"]) == {"NcclAllReduce": singly}


def test_accumulation_has_one_all_reduce_and_one_update_after_its_loop(mirrored):
    found = mirrored["accumulated"]
    assert reductions(found) == {"CollectiveReduceV2": 4}
    assert found["ops"]["While"] == 4
    assert not {*REDUCTIONS, "ResourceApplyMomentum"} & set(found["inner_ops"])


def test_mirrored_nccl_has_an_nccl_op_per_pack_and_replica(mirrored):
    found = mirrored["nccl"]
    assert reductions(found) == {"NcclAllReduce": 12}
    assert found["collective"] == {"name": "nccl", "controller": None, "settings": {"num_packs": 3}}


def test_hierarchical_copy_sums_two_halves_then_their_sums(mirrored):
    found = mirrored["hierarchical"]
    assert not reductions(found)
    assert not found["compiled_ops"]
    # Pack 0 is led by devices 0 and 2, and pack 1 by devices 1 and 3.
    leaders = ["CPU:0", "CPU:2", "CPU:0", "CPU:1", "CPU:3", "CPU:1"]
    assert found["sums"] == [[device, 2] for device in leaders]
    assert found["collective"]["name"] == "hierarchical-copy"


def test_one_device_sums_everything_on_the_first(mirrored):
    found = mirrored["one-device"]
    assert not reductions(found)
    assert {tuple(each) for each in found["sums"]} == {("CPU:0", 4)}
    assert len(found["sums"]) == found["ops"]["ResourceApplyMomentum"] // 4
    assert found["collective"]["name"] == "one-device"


@pytest.mark.parametrize("hint", ["auto", "ring", "nccl"])
def test_multiworker_passes_its_hint_and_packs(multiworker, hint):
    found = multiworker[hint]
    # A pack per tensor, and no other all-reduce, such as one asking who has data left.
    assert reductions(found) == {"CollectiveReduceV2": found["ops"]["ResourceApplyMomentum"]}
    assert found["hints"] == [hint]
    assert found["timeouts"] == [0]  # any other would leave two sleeping threads at every call
    assert found["collective"]["name"] == "ring"  # on CPUs, whatever the hint


def test_deterministic_convnet_has_no_op_that_a_gpu_would_refuse(multiworker):
    refused = re.compile("CrossEntropyWithLogits|Segment|Scatter|Resize.*Grad|CropAndResizeGrad")
    operations = [*multiworker["auto"]["ops"], *multiworker["auto"]["inner_ops"]]
    assert "Conv2DBackpropFilter" in operations
    assert not list(filter(refused.search, operations))
    assert not multiworker["auto"]["tf32"]


@pytest.mark.parametrize("controller", ["gloo", "mpi"])
def test_horovod_reduces_each_gradient_with_the_options_given(controller):
    found = traced(
        f"horovod:{controller}", 2, compression="fp16", fusion_threshold_mb=2, cycle_time_ms=3.5
    )
    # Each gradient's scale is agreed first.
    assert reductions(found) == {"HorovodAllreduce": 2 * found["ops"]["ResourceApplyMomentum"]}
    settings = {"wire_dtype": "float16", "fusion_threshold_bytes": 2**21, "cycle_time_ms": 3.5}
    settings["wire_scale"] = "per tensor"
    assert found["collective"] == {
        "name": controller,
        "controller": controller,
        "settings": settings,
    }


def test_a_compiled_step_fills_horovods_fusion_buffer_and_no_further():
    found = traced("horovod:gloo", 2, xla="on", compression="fp16", fusion_threshold_mb=0.01)
    # The buffer holds 5,243 halves: both convolutions, but not the first dense kernel.
    gradients = [size for size in found["messages"] if size > 1]
    assert gradients == [256 + 16 + 4608 + 32, 1152 * 128, 128 + 1280 + 10]


def test_horovod_on_gpus_reaches_nccl_only_when_asked_and_built():
    found = in_workers("tests.distribute.probes:trace_horovod_on_gpu", "horovod:gloo", 2)[0]
    placed = {case: (seen["horovod"], seen["collective"]["name"]) for case, seen in found.items()}
    assert placed == {
        "plain,True": (["GPU:0"], "nccl"),
        "nccl,True": (["GPU:0"], "nccl"),
        "gloo,True": (["CPU:0"], "gloo"),
        "plain,False": (["CPU:0"], "gloo"),
    }
    assert [case for case, seen in found.items() if seen["warnings"]] == ["plain,False"]


def test_the_self_check_catches_hierarchical_copy_dropping_a_replica():
    (found,) = in_workers("tests.distribute.probes:count", "mirrored:hierarchical", 3)
    assert found == [
        "replica_count",
        "3 replicas were asked for, and 2 took part in the all-reduce.",
    ]
