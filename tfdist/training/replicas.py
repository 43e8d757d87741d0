"""Keeping the replicas honest: are they all there, and do they hold the same model?"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfdist.distribute.strategy import Strategy
from tfdist.models.keras_internals import all_layers, direct_weights
from tfdist.worker.events import RunFailedError

# Replicas apply the same sums, so they differ only if unlike CPUs round the update otherwise.
AGREEMENT_TOLERANCE = 1e-5
LOWER_THE_RATE = "Use a lower --learning-rate, or a longer --lr-warmup."


def count_replicas(strategy: Strategy, expected: int) -> int:
    """Count the replicas by summing ones through the very all-reduce that gradients take."""
    if strategy.replicas != expected:
        found = strategy.replicas
    else:

        @tf.function(autograph=False)
        def count() -> tuple[tf.Tensor, ...]:
            # At least one element per pack, since TensorFlow cannot make an empty one.
            size = strategy.setup.spec.num_packs or 1
            (total,) = strategy.all_reduce([strategy.run(lambda: tf.ones(size))])
            return strategy.local(total)

        found = round(float(count()[0][0]))
    if found != expected:
        raise RunFailedError(
            "replica_count",
            f"{expected} replicas were asked for, and {found} took part in the all-reduce.",
            "Give every worker the same number of devices.",
        )
    return found


def _copies(strategy: Strategy, variable: keras.Variable) -> list[NDArray[Any]]:
    return [part.numpy() for part in strategy.local(variable.value)]


def check_agreement(strategy: Strategy, model: keras.Model) -> None:
    """Fail unless every replica ended with the same finite trainable weights."""
    weights = model.trainable_variables
    signatures = [[_signature(copy) for copy in _copies(strategy, weight)] for weight in weights]
    own = np.swapaxes(signatures, 0, 1)
    table = strategy.gather(own.ravel()).reshape(strategy.replicas, len(weights), -1)
    if not np.isfinite(table).all():
        raise RunFailedError(
            "diverged", "the last update left weights that are not finite.", LOWER_THE_RATE
        )
    gaps = np.abs(table - table[0]).max(axis=2)
    replicas, variables = np.nonzero(gaps > AGREEMENT_TOLERANCE * table[0, :, 0])
    if len(replicas):
        raise RunFailedError(
            "replicas_disagree",
            f"replicas 0 and {replicas[0]} ended with different {weights[variables[0]].path}, "
            "so the gradients were not summed correctly.",
            "Try another --strategy, and check the devices and their links.",
        )


def _signature(array: NDArray[Any]) -> tuple[float, float, float]:
    """The norm first, since it sets the scale on which the sums are compared."""
    flat = array.ravel().astype(np.float64)
    return float(np.sqrt(np.square(flat).sum())), flat[::2].sum(), flat[1::2].sum()


def mean_statistics(strategy: Strategy, model: keras.Model) -> dict[str, NDArray[Any]]:
    """Batch norm's moving statistics, which each replica keeps from its own batches, averaged."""
    # Frozen weights too, which are the same everywhere and may be most of a model.
    weights = {id(w) for layer in all_layers(model) for w in direct_weights(layer)}
    statistics = {
        name: variable
        for name, variable in named_variables(model).items()
        if id(variable) not in weights and keras.backend.is_float_dtype(variable.dtype)
    }
    if strategy.replicas == 1 or not statistics:
        return {}
    own = [np.sum(_copies(strategy, v), axis=0, dtype=np.float64) for v in statistics.values()]
    means = strategy.gather(np.concatenate(own, axis=None)).sum(axis=0) / strategy.replicas
    parts = np.split(means, np.cumsum([part.size for part in own])[:-1])
    return {
        name: mean.reshape(variable.shape).astype(variable.dtype)
        for (name, variable), mean in zip(statistics.items(), parts, strict=True)
    }


def average_statistics(strategy: Strategy, model: keras.Model) -> None:
    """Give every replica the mean statistics."""
    variables = named_variables(model)
    for name, mean in mean_statistics(strategy, model).items():
        for copy in strategy.local(variables[name].value):
            copy.assign(mean)


def named_variables(model: keras.Model) -> dict[str, keras.Variable]:
    """By their names in a checkpoint, which are numbered because Keras's paths can repeat."""
    return {f"model/{index}/{v.path}": v for index, v in enumerate(model.variables)}
