"""Hold every private name of TensorFlow through which a tf.data pipeline is read and rebuilt."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import tensorflow as tf

from tfdist.data.tensorflow_internals import with_autograph
from tfdist.util.private_names import expect, relying_on

_relying_on = partial(relying_on, "tensorflow")
_PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
# None of these stages looks at an element, so each can change places with a map.
_REDO: dict[str, Callable[[Any, tf.data.Dataset], tf.data.Dataset]] = {
    "Repeat": lambda stage, data: data.repeat(stage._count),
    "Take": lambda stage, data: data.take(stage._count),
    "Skip": lambda stage, data: data.skip(stage._count),
    "Batch": lambda stage, data: data.batch(stage._batch_size, stage._drop_remainder),
    "Prefetch": lambda stage, data: data,
    "Options": lambda stage, data: data,
    "AssertCardinality": lambda stage, data: data.apply(
        tf.data.experimental.assert_cardinality(stage._expected_cardinality)
    ),
}


@dataclass(frozen=True)
class Stage:
    """A Stage is one step of a pipeline."""

    dataset: tf.data.Dataset
    """This is the pipeline as far as this step."""

    @property
    def kind(self) -> str:
        """Return a name such as Map, Shuffle or Batch."""
        name = type(self.dataset).__name__
        return name.removeprefix("_").removeprefix("Parallel").removesuffix("Dataset")

    @property
    def movable(self) -> bool:
        if self.kind == "Shuffle":
            # Such a shuffle has drawn one order for good, on which a split may rest.
            seeded = self.number("seed") or self.number("seed2")
            return bool(seeded or self.number("reshuffle_each_iteration"))
        return self.kind in (*_REDO, "Map")

    @property
    def inputs(self) -> list["Stage"]:
        with _relying_on("Dataset._inputs"):
            return [Stage(dataset) for dataset in self.dataset._inputs()]

    def upstream(self) -> Iterator["Stage"]:
        """Yield this stage and all that feed it."""
        yield self
        for stage in self.inputs:
            yield from stage.upstream()

    def number(self, name: str) -> int:
        """Return an argument of the stage, such as batch_size."""
        with _relying_on(f"{type(self.dataset).__name__}._{name}"):
            return int(getattr(self.dataset, f"_{name}"))

    def redo(self, data: tf.data.Dataset) -> tf.data.Dataset:
        """Apply the stage to other `data`. It must not be a map or a shuffle."""
        with _relying_on(f"the attributes of {type(self.dataset).__name__}"):
            return _REDO[self.kind](self.dataset, data)

    def reshuffle(self, data: tf.data.Dataset, seeds: tuple[int, int]) -> tf.data.Dataset:
        """Shuffle other `data` as this shuffle would with these seeds."""
        with _relying_on("the attributes of _ShuffleDataset"):
            variant = tf.raw_ops.ShuffleDatasetV3(
                input_dataset=tf.data.experimental.to_variant(data),
                buffer_size=self.dataset._buffer_size,
                seed=seeds[0],
                seed2=seeds[1],
                seed_generator=tf.raw_ops.DummySeedGenerator(),
                reshuffle_each_iteration=self.dataset._reshuffle_each_iteration,
                **data._flat_structure,
            )
        return tf.data.experimental.from_variant(variant, data.element_spec)

    @property
    def parallel_calls(self) -> int | None:
        parallel = "Parallel" in type(self.dataset).__name__
        return self.number("num_parallel_calls") if parallel else None

    @property
    def seed_states(self) -> list[tf.Variable]:
        """Return the state of each seed generator of Keras's that a map uses."""
        with _relying_on("_MapDataset._map_func"):
            variables = self.dataset._map_func.function.variables
        return [variable for variable in variables if "seed_generator_state" in variable.name]

    def traced_function(self, element: Any) -> Any:
        """Call a map's function as it was traced, on an element of the shape that it expects."""
        with _relying_on("_MapDataset._map_func"):
            structure = import_module("tensorflow.python.data.util.structure")
            wrapper = self.dataset._map_func
            takes, gives, function = (
                wrapper._input_structure,
                wrapper.output_structure,
                wrapper.function,
            )
        results = function(*structure.to_tensor_list(takes, element))
        return structure.from_compatible_tensor_list(gives, tf.nest.flatten(results))

    def python_function(self, element: Any) -> Any:
        """Call a map's function anew, on an element of any shape."""
        with _relying_on("_MapDataset._map_func._func"):
            function = with_autograph(self.dataset._map_func._func)
        result = function(*element) if type(element) is tuple else function(element)
        return tuple(result) if isinstance(result, list) else result

    def is_repeatable(self) -> bool:
        """Tell whether the pipeline so far runs no Python code, and keeps its order."""
        return not any(stage._may_vary() for stage in self.upstream())

    def _may_vary(self) -> bool:
        with _relying_on("Dataset._functions"):
            graphs = [wrapper.function.graph for wrapper in self.dataset._functions()]
        nodes = []
        for definition in (graph.as_graph_def() for graph in graphs):
            nodes += definition.node
            nodes += (node for inner in definition.library.function for node in inner.node_def)
        return getattr(self.dataset, "_deterministic", None) == "false" or any(
            node.op in _PYTHON_OPS
            or ("deterministic" in node.attr and node.attr["deterministic"].s == b"false")
            for node in nodes
        )


def parts_of_arrays(dataset: tf.data.Dataset) -> tuple[tf.data.Dataset, Any, Stage]:
    """Take apart what Keras makes of arrays: batches of indices, the arrays, and the gathering."""
    with relying_on("keras", "the pipeline of ArrayDataAdapter"):
        gather = next(stage for stage in Stage(dataset).upstream() if stage.kind == "Map")
        (zipped,) = gather.inputs
        expect(zipped.kind == "Zip")
        indices, arrays = zipped.inputs
    return indices.dataset, next(iter(arrays.dataset)), gather


def release_pipeline(dataset: tf.data.Dataset, iterator: tf.data.Iterator) -> None:
    """Stop an iterator's threads and free its buffers, by pointing it at an empty dataset."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    empty = tf.data.experimental.to_variant(dataset.take(0).with_options(options))
    with _relying_on("OwnedIterator._iterator_resource"):
        tf.raw_ops.MakeIterator(dataset=empty, iterator=iterator._iterator_resource)
