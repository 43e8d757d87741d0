"""Functions that tests run inside workers. Each returns plain data for the test to judge."""

import time
from collections import Counter
from dataclasses import replace
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

from tfdist.data.example_order import Shard
from tfdist.data.synthetic import SyntheticFeed
from tfdist.results.checkpoint import Progress
from tfdist.spec.loops.builtin_loop import can_overlap
from tfdist.spec.run_spec import RunSpec
from tfdist.training import replicas
from tfdist.training.gradients import Gradients
from tfdist.training.loss_scale import LossScale
from tfdist.training.objective import Classification
from tfdist.training.optimizer import MomentumSGD
from tfdist.training.replica_batches import open_batches, pipelines
from tfdist.training.step import TrainStep
from tfdist.training.trained_weights import FlatWeights, SeparateWeights
from tfdist.training.trainer import Trainer
from tfdist.worker.events import RunFailedError
from tfdist.worker.self_checks import check_agreement, check_replica_count
from tfdist.worker.timing import TimedSteps


def trace(job, strategy, events):
    trainer = Trainer(job, strategy, events)
    return _summary(strategy, trainer.step.trace(trainer.batches()))


def trace_mirrored(job, strategy, events):
    cases = {
        "default": ("", {"xla": "on"}),
        "packs": ("", {"xla": "on", "bytes_per_pack": 2000}),
        "packs without XLA": ("", {"bytes_per_pack": 2000}),
        "singly": ("nccl", {"num_packs": 0, "xla": "on"}),
        "accumulated": ("", {"accumulate": 4, "lr_decay": "cosine"}),
        "nccl": ("nccl", {"num_packs": 3, "xla": "on"}),
        "hierarchical": ("hierarchical", {"num_packs": 2}),
        "one-device": ("one-device", {}),
    }
    return {name: _trace_as(job, strategy, events, *case) for name, case in cases.items()}


def trace_multiworker(job, strategy, events):
    """One variant, since a second such strategy in a process resets the collectives."""
    tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
    return trace(job, strategy, events) | {"tf32": tf32}


def _trace_as(job, strategy, events, variant, options):
    """Another variant of the strategy's family. Tracing runs no collective, so they can coexist."""
    spec = job.spec.model_copy(update=options)
    tuning = job.tuning.model_copy(
        update={"settings": job.tuning.settings | {"xla": spec.xla == "on"}}
    )
    job = job.model_copy(update={"spec": spec, "tuning": tuning})
    other = type(strategy)(
        replace(strategy.setup, variant=variant, spec=spec, overlap=can_overlap(job))
    )
    with mock.patch.object(other, "broadcast"):
        return trace(job, other, events)


def _summary(strategy, graph):
    operations = graph.get_operations()
    functions = graph.as_graph_def().library.function
    compiled = [f for f in functions if f.attr["_XlaMustCompile"].b]
    reductions = [op for op in operations if op.type == "CollectiveReduceV2"]
    sent = [op for op in operations if op.type == "HorovodAllreduce"]
    return {
        "ops": Counter(op.type for op in operations),
        "inner_ops": sorted({node.op for f in functions for node in f.node_def}),
        "compiled_ops": sorted({node.op for f in compiled for node in f.node_def}),
        "messages": [op.inputs[0].shape.num_elements() for op in reductions + sent],
        "hints": sorted({op.get_attr("communication_hint").decode().lower() for op in reductions}),
        "timeouts": sorted({op.get_attr("timeout_seconds") for op in reductions}),
        "sums": [[op.device[-5:], len(op.inputs)] for op in operations if op.type == "AddN"],
        "horovod": sorted({op.device[-5:] for op in operations if op.type == "HorovodAllreduce"}),
        "collective": strategy.describe(graph).model_dump(),
    }


def trace_horovod_on_gpu(job, strategy, events):
    """Placement as it would be on a GPU, with and without an NCCL build."""
    from tfdist.distribute import horovod

    found = {}
    for built in (True, False):
        for variant in ("", "gloo", "nccl") if built else ("",):
            setup = replace(strategy.setup, variant=variant, devices=("/device:GPU:0",))
            with mock.patch.object(horovod.hvd, "nccl_built", return_value=built):
                placed = horovod.Horovod(setup)
            function = tf.function(lambda x, placed=placed: placed.all_reduce([x]))
            graph = function.get_concrete_function(tf.TensorSpec([3])).graph
            found[f"{variant or 'plain'},{built}"] = _summary(placed, graph) | {
                "warnings": placed.warnings()
            }
    return found


def behaviour(job, strategy, events):
    """Everything that needs the replicas to run, in one launch."""
    return {
        "replica_ids": list(strategy.replica_ids),
        "gathered": strategy.gather([strategy.rank, 2.0**53 - 1]).tolist(),
        "read": _indices_read(job, strategy),
        "overflow": [_overflow_on_the_last_replica(strategy, flat) for flat in (False, True)],
        "broadcast": _broadcast(strategy),
        "statistics": _statistics(strategy),
        "disagreement": _disagreement(strategy),
        "window": _slow_last_worker(strategy),
    }


def overlap(job, strategy, events):
    """The probe's lead when the first layer's gradient takes 0.3 s longer than the rest."""

    @tf.custom_gradient
    def slow_to_differentiate(x):
        def gradient(upstream):
            late = tf.numpy_function(
                lambda g: time.sleep(0.3) or g, [upstream], tf.float32, stateful=False
            )
            return tf.ensure_shape(late, upstream.shape)

        return tf.identity(x), gradient

    layers = keras.layers
    with strategy.scope():
        slow = layers.Lambda(slow_to_differentiate, output_shape=lambda shape: shape)
        model = keras.Sequential([keras.Input([1]), layers.Dense(2), slow, layers.Dense(2)])
        step = step_for(strategy, model)
    inputs = tf.data.Dataset.from_tensors(tf.ones([1, 1])).repeat()
    batches = open_batches(strategy, [inputs] * strategy.local_replicas)
    step.trace(batches)
    return [step.probe(batches) for _ in range(4)][1:]


def step_for(strategy, model, loss_scale=None, flat=False):
    variables = [weight.value for weight in model.trainable_variables]
    weights = FlatWeights(variables, strategy) if flat else SeparateWeights(variables)
    weights.adopt()
    sgd = MomentumSGD(weights, RunSpec(momentum=0.9, nesterov=True, weight_decay=0.25))
    parts = (model, weights, _Passthrough(), Classification(classes=2))
    gradients = Gradients(*parts, examples=strategy.replicas, loss_scale=loss_scale)
    return TrainStep(strategy, gradients, sgd, rate=0.5)


def count(job, strategy, events):
    try:
        check_replica_count(strategy, job.layout.devices)
        return strategy.count_replicas()
    except RunFailedError as error:
        return [error.kind, error.cause]


def _indices_read(job, strategy):
    """What this worker's source was asked for, and what each local replica then received."""
    asked = []

    class Spy(SyntheticFeed):
        def read(self, split, indices, draws):
            note = tf.numpy_function(lambda i: asked.append(i.tolist()) or 0, [indices], tf.int64)
            with tf.control_dependencies([note]):
                return tf.identity(indices)

    shard = Shard(
        global_batch_size=job.layout.global_batch_size,
        replicas=strategy.replicas,
        replica_ids=strategy.replica_ids,
    )
    with strategy.scope():
        feed = Spy(job.spec, job.data)
    steps = job.data.train_size // job.layout.global_batch_size
    streams = pipelines(shard, lambda part: feed.requests(part, seed=0).take(steps))
    with mock.patch.object(feed, "requests", side_effect=streams):
        batches = open_batches(strategy, pipelines(shard, lambda part: feed.training(part, seed=0)))
    dealt = (strategy.local(strategy.deal(next(batches))) for _ in range(steps))
    got = [[part.numpy().tolist() for part in parts] for parts in dealt]
    return {"asked": asked, "received": got}


class _Passthrough:
    def decode(self, split, payload):
        return payload, tf.zeros([1], tf.int64)


def _overflow_on_the_last_replica(strategy, flat):
    """One step that overflows on the last replica alone, then a healthy one."""
    with strategy.scope():
        keras.utils.set_random_seed(0)
        model = keras.Sequential(
            [keras.Input([1]), keras.layers.Dense(2, kernel_initializer="ones", use_bias=False)]
        )
        weights = [weight.value for weight in model.trainable_variables]
        scale = LossScale()
        step = step_for(strategy, model, scale, flat)
    first = [1e36 if r == strategy.replicas - 1 else 1.0 for r in strategy.replica_ids]
    inputs = (tf.data.Dataset.from_tensor_slices([[[one]], [[1.0]]]).repeat() for one in first)
    batches = open_batches(strategy, list(inputs))
    step.trace(batches)
    states = []
    for _ in range(2):
        step(batches)
        step.finish()
        step.weights.publish()
        copies = zip(strategy.local(weights[0]), strategy.local(scale.scale), strict=True)
        states.append([[w.numpy().ravel().tolist(), float(s.numpy())] for w, s in copies])
    return states


def _broadcast(strategy):
    with strategy.scope():
        variable = tf.Variable(7.0 + strategy.rank)
    strategy.broadcast([variable])
    return [float(copy.numpy()) for copy in strategy.local(variable)]


def _normaliser(strategy):
    with strategy.scope():
        return keras.Sequential([keras.Input([2]), keras.layers.BatchNormalization(momentum=0.5)])


def _statistics(strategy):
    model = _normaliser(strategy)
    inputs = np.array([[[4.0 * r, 8.0]] for r in strategy.replica_ids], np.float32)
    batch = next(iter(strategy.distribute(tf.data.Dataset.from_tensor_slices(inputs).repeat())))
    tf.function(lambda: strategy.run(lambda x: model(x, training=True), batch))()
    mean = model.layers[0].moving_mean.value
    before = [copy.numpy().tolist() for copy in strategy.local(mean)]
    replicas.average_statistics(strategy, model)
    return {"before": before, "after": [copy.numpy().tolist() for copy in strategy.local(mean)]}


def _disagreement(strategy):
    model = _normaliser(strategy)
    check_agreement(strategy, replicas.trainable_copies(strategy, model))
    if strategy.rank == strategy.workers - 1:
        strategy.local(model.layers[0].gamma.value)[-1].assign([1.001, 0.999])
    try:
        check_agreement(strategy, replicas.trainable_copies(strategy, model))
    except RunFailedError as error:
        return error.kind
    return None


def _slow_last_worker(strategy):
    step = mock.Mock()
    pause = 0.5 if strategy.rank == strategy.workers - 1 else 0
    step.finish.side_effect = lambda: time.sleep(pause) or [1.0]
    checkpoints = mock.Mock(progress=Progress(run=""), pause=strategy.barrier)
    unused = dict.fromkeys(["schedule", "tick", "report"], mock.Mock())
    TimedSteps(strategy, step, checkpoints=checkpoints, **unused).run_to(1, warmup=False)
    return checkpoints.progress.windows[0].model_dump()
