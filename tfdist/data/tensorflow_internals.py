"""Hold every use of TensorFlow's private and undocumented names, each checked as it is used.

It lies in `data` because that is the lowest package which needs one.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from importlib import import_module
from typing import Any

import tensorflow as tf

from tfdist.util.private_names import expect, relying_on

_CONTEXT = "tensorflow.python.eager.context"
_FUNCTION_CONTEXT = "tensorflow.python.eager.polymorphic_function.function_context"
_TRACING = threading.local()
_relying_on = partial(relying_on, "tensorflow")


@contextmanager
def heartbeat_timeout(leader: str, seconds: float) -> Iterator[None]:
    """Set the heartbeat time-out of the MultiWorkerMirroredStrategy that the block builds.

    The strategy has no argument for this, but keeps a coordination service that is set up already.
    """
    name, milliseconds = f"{_CONTEXT}.Context.configure_coordination_service", round(seconds * 1000)
    with _relying_on(name):
        context = import_module(_CONTEXT).context()
        context.configure_coordination_service(
            service_type="standalone", service_leader=leader, heartbeat_timeout_in_ms=milliseconds
        )
    yield
    with _relying_on(name):
        expect(context.coordination_service.heartbeat_timeout_in_ms == milliseconds)


def called_graph(operation: tf.Operation, attribute: str) -> tf.Graph:
    """Return the graph of the function that an op names in this attribute."""
    with _relying_on("Graph._get_function"):
        name, graph = operation.get_attr(attribute).name, operation.graph
        while (function := graph._get_function(name)) is None:
            graph = graph.outer_graph
        return function.graph


def run_independently(operation: tf.Operation) -> None:
    """Keep tf.function from making `operation` wait for the stateful ops traced before it."""
    with _relying_on("Graph.experimental_acd_manager.run_independently"):
        operation.graph.experimental_acd_manager.run_independently(operation)


@contextmanager
def outside_strategies() -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """Hide tf.distribute's scopes from this thread. The result shows them again, for a block."""
    graph = tf.compat.v1.get_default_graph()
    names = ("_distribution_strategy_stack", "_variable_creator_stack")

    @contextmanager
    def using(stacks: Iterable[list[Any]]) -> Iterator[None]:
        before = [getattr(graph, name) for name in names]
        for name, stack in zip(names, stacks, strict=True):
            setattr(graph, name, stack)
        try:
            yield
        finally:
            for name, stack in zip(names, before, strict=True):
                setattr(graph, name, stack)

    with _relying_on(" or ".join(f"Graph.{name}" for name in names)):
        hidden = [getattr(graph, name) for name in names]
    with using([[], []]):
        with _relying_on(f"Graph.{names[0]}"):
            expect(not tf.distribute.has_strategy())
        yield lambda: using(hidden)


@cache
def _key_traces_by_token() -> None:
    with _relying_on(f"{_FUNCTION_CONTEXT}.make_function_context"):
        module = import_module(_FUNCTION_CONTEXT)
        original = module.make_function_context
        expect(original()._replace(context=None))

    def with_token(*arguments: Any, **named: Any) -> Any:
        key, token = original(*arguments, **named), getattr(_TRACING, "token", None)
        return key._replace(context=(key.context, token)) if token else key

    vars(module)["make_function_context"] = with_token


def is_recording_gradients() -> bool:
    """Tell whether a GradientTape is open in this thread."""
    with _relying_on("eager.record.could_possibly_record"):
        return bool(import_module("tensorflow.python.eager.record").could_possibly_record())


@contextmanager
def tracing_afresh() -> Iterator[None]:
    """Keep a nested tf.function from reusing a trace that was made outside the block."""
    if not tf.executing_eagerly():
        _key_traces_by_token()
        _TRACING.token = object()
        try:
            yield
        finally:
            _TRACING.token = None
        return
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


def with_autograph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` with its Python control flow converted, as under tf.function."""
    with _relying_on("autograph.impl.api.convert"):
        context = import_module("tensorflow.python.autograph.core.ag_ctx")
        enabled = context.ControlStatusCtx(context.Status.ENABLED)
        convert = import_module("tensorflow.python.autograph.impl.api").convert
        converted: Callable[..., Any] = convert(recursive=True, conversion_ctx=enabled)(function)
    return converted


def profiled_step(number: int) -> AbstractContextManager[object]:
    """Return a context that marks its block as one training step in the profiler's trace."""
    # Trace takes any keyword, so _r cannot be checked. It only groups events for the viewer.
    step: AbstractContextManager[object] = tf.profiler.experimental.Trace(
        "train", step_num=number, _r=1
    )
    return step


def ends_in_batches(dataset: tf.data.Dataset) -> bool | None:
    """Tell whether the last stage that batches or unbatches is one that batches, if any does."""
    with _relying_on("Dataset._inputs or the class _BatchDataset"):
        batched = tf.data.Dataset.range(1).batch(1).take(1)
        expect(_walk_stages(batched) and _walk_stages(batched.unbatch().take(1)) is False)
    return _walk_stages(dataset)


def starts_in_generator(dataset: tf.data.Dataset) -> bool:
    """Tell whether the dataset's elements come from `Dataset.from_generator`."""
    with _relying_on("the graph of Dataset.from_generator"):
        spec = tf.TensorSpec((), tf.int32)
        expect(_calls_generator(tf.data.Dataset.from_generator(tuple, output_signature=spec)))
        return _calls_generator(dataset)


def _calls_generator(dataset: tf.data.Dataset) -> bool:
    graphs = (wrapper.function.graph for wrapper in dataset._functions())
    here = any(op.type == "GeneratorDataset" for graph in graphs for op in graph.get_operations())
    return here or any(map(_calls_generator, dataset._inputs()))


def _walk_stages(dataset: tf.data.Dataset) -> bool | None:
    stages = [dataset]
    while stages:
        kind = type(stages[0]).__name__
        if "batch" in kind.lower():
            return "Unbatch" not in kind
        stages = stages[0]._inputs()
    return None
