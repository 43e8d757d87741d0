"""GPU placement, with only the GPUs made up."""

from collections import defaultdict
from functools import cache
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.kernels import get_all_registered_kernels

from tests.machines import gpus, machine, plan
from tfdist.distribute import factory
from tfdist.distribute.mirrored import Mirrored
from tfdist.distribute.strategy import StrategySetup
from tfdist.training import what_ran
from tfdist.training.trainer import Trainer
from tfdist.util.errors import InfeasibleError
from tfdist.worker.events import EventWriter, RunFailedError
from tfdist.worker.process import explain
from tfdist.worker.self_checks import check_gpus
from tfdist.worker.work_order import WorkOrder


@pytest.mark.parametrize(
    ("options", "gpus_isolated", "expected"),
    [
        ({"strategy": "horovod"}, False, ["gpu1"]),
        ({"strategy": "horovod"}, True, ["gpu0"]),
        ({"strategy": "multiworker", "workers_per_node": 2}, False, ["gpu2", "gpu3"]),
    ],
)
def test_the_second_worker_claims_only_its_own_gpus(options, gpus_isolated, expected):
    job = plan(machine(gpu_count=4), devices=4, **options)[0].job
    first = WorkOrder.model_construct(job=job, gpus_isolated=gpus_isolated).first_gpu(local_rank=1)
    with mock.patch.object(factory.tf, "config") as config:
        config.list_physical_devices.return_value = [f"gpu{index}" for index in range(4)]
        devices = factory._claim_devices("gpu", job.local_replicas, first)
        with pytest.raises(InfeasibleError, match="needs 5 GPUs, and TensorFlow sees 4"):
            factory._claim_devices("gpu", 1, 4)
    config.set_visible_devices.assert_called_once_with(expected, "GPU")
    grown = config.experimental.set_memory_growth.call_args_list
    assert grown == [mock.call(gpu, True) for gpu in expected]
    assert devices == tuple(f"/device:GPU:{index}" for index in range(len(expected)))


def test_replicas_need_distinct_gpus_of_one_model():
    strategy = mock.Mock(replicas=2, gather=lambda values: np.array([values], np.float64))
    first, second = gpus(2).visible
    check_gpus(strategy, [first, second])
    with pytest.raises(RunFailedError, match="2 replicas share 1 GPUs"):
        check_gpus(strategy, [first, first])
    with pytest.raises(RunFailedError, match="different models"):
        check_gpus(strategy, [first, gpus(2, "Tesla T4").visible[1]])


@cache
def gpu_kernels():
    by_op = defaultdict(list)
    for kernel in get_all_registered_kernels().kernel:
        if kernel.device_type in ("GPU", "DEFAULT"):
            by_op[kernel.op].append(kernel)
    return by_op


def has_gpu_kernel(node):
    def fits(constraint):
        given = node.attr[constraint.name]
        return set(given.list.type or [given.type]) <= set(constraint.allowed_values.list.type)

    return any(all(map(fits, kernel.constraint)) for kernel in gpu_kernels()[node.op])


@pytest.mark.slow
@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this wheel has no GPU kernels")
def test_every_op_of_a_step_on_two_gpus_has_a_gpu_kernel(tmp_path):
    """One without would quietly run on the CPU. Tracing needs the GPUs' names and nothing more."""
    small = {"model": "convnet", "input_shape": (12, 12, 1), "dataset_size": 200, "devices": 2}
    recipe = {"precision": "fp16", "augment": "crop-flip", "cutout": 4, "optimizer": "lars"}
    job = plan(machine(gpu_count=2), **small, **recipe)[0].job
    devices = ("/device:GPU:0", "/device:GPU:1")
    strategy = Mirrored(StrategySetup(variant="", spec=job.spec, devices=devices))
    try:
        trainer = Trainer(job, strategy, EventWriter(tmp_path / "events"))
        graph = trainer.step.trace(trainer.batches())
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert strategy.describe(graph).name == "nccl"
    # TensorFlow keeps int32 variables on the host, where XLA on a GPU cannot reach them.
    assert tf.int32 not in {variable.dtype for variable in trainer.step.state.values()}

    definition = graph.as_graph_def()
    nodes = [node for node in definition.node if "GPU" in node.device]
    nodes += [
        n for f in definition.library.function if f.attr["_XlaMustCompile"].b for n in f.node_def
    ]
    assert {"GatherV2", "Conv2DBackpropFilter", "ResourceApplyMomentum"} <= {n.op for n in nodes}
    assert not {node.op for node in nodes if not has_gpu_kernel(node)}
    gather = next(node for node in nodes if node.op == "GatherV2")
    gather.attr["Tparams"].type = tf.string.as_datatype_enum
    assert not has_gpu_kernel(gather)


@pytest.mark.parametrize(
    ("error", "message", "kind"),
    [
        (
            tf.errors.InternalError,
            "Failed copying: Dst tensor is not initialized.",
            "out_of_memory",
        ),
        (tf.errors.NotFoundError, "No algorithm worked! RESOURCE_EXHAUSTED: ...", "out_of_memory"),
        (tf.errors.UnknownError, "NCCL: Cuda failure 2 'out of memory'", "out_of_memory"),
        (tf.errors.InternalError, "NCCL: unhandled system error", "crashed"),
    ],
)
def test_a_full_gpu_is_told_by_the_message(error, message, kind):
    assert explain(error(None, None, message), plan()[0].job).kind == kind


@pytest.mark.parametrize(("capability", "warned"), [((7, 0), True), ((8, 0), False)])
def test_bf16_is_warned_of_where_the_gpu_computes_it_in_fp32(capability, warned):
    with mock.patch.object(what_ran.tf, "config") as config:
        config.experimental.get_device_details.return_value = {"compute_capability": capability}
        assert bool(what_ran._gpu_warnings("mixed_bfloat16")) == warned
        assert not what_ran._gpu_warnings("mixed_float16")
