"""Give tfdist's update rules to Keras's `fit`.

They are Keras's own classes, so that a model saved with one loads without tfdist.
"""

from typing import Any

import keras
import tensorflow as tf

from tfdist.spec.run_spec import RunSpec
from tfdist.training.optimizer import direction

CLASSES = {"sgd": keras.optimizers.SGD, "lars": keras.optimizers.SGD, "adam": keras.optimizers.Adam}


def make_optimizer(spec: RunSpec, **arguments: Any) -> keras.Optimizer:
    """Return the optimizer that --optimizer names. `redirect` adds its weight decay and LARS."""
    if spec.optimizer == "adam":
        return keras.optimizers.Adam(beta_1=spec.momentum, **arguments)
    return keras.optimizers.SGD(momentum=spec.momentum, nesterov=spec.nesterov, **arguments)


def redirect(optimizer: keras.Optimizer, spec: RunSpec) -> None:
    """Apply weight decay and LARS to each gradient, as the built-in trainer does."""
    update = optimizer.update_step

    def update_step(gradient: Any, variable: Any, learning_rate: Any) -> Any:
        changed = direction(spec, tf.convert_to_tensor(variable), tf.convert_to_tensor(gradient))
        return update(changed, variable, learning_rate)

    optimizer.update_step = update_step
