"""Offer TensorFlow's ways to record a block of steps."""

import tensorflow as tf

from tfdist.data.tensorflow_internals import profiled_step
from tfdist.distribute.strategy import Strategy
from tfdist.worker.investigation import Instruments


def instruments_of(strategy: Strategy) -> Instruments:
    return Instruments(
        timeline=strategy.timeline,
        profiler=lambda folder: tf.profiler.experimental.Profile(str(folder)),
        marked_step=profiled_step,
        profiler_errors=(tf.errors.OpError, OSError),
    )
