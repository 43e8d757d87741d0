"""A plain Horovod loop on the stock layers, one core a rank. Start it with horovodrun."""

import math
import os

from common import BATCH_SIZE, CLASSES, LEARNING_RATE, MOMENTUM, SIDE, parser, serve, take_core


def main() -> None:
    flags = parser(__doc__).parse_args()
    take_core(int(os.environ["HOROVOD_LOCAL_RANK"]))

    import horovod.tensorflow as hvd
    import keras
    import tensorflow as tf

    from tfdist.models.build import build_model

    hvd.init()
    model = build_model(flags.workload.model, (SIDE, SIDE, 3), CLASSES, kernels="stock")
    hvd.broadcast_variables([weight.value for weight in model.variables], root_rank=0)
    weights = [weight.value for weight in model.trainable_variables]
    optimizer = keras.optimizers.SGD(LEARNING_RATE, MOMENTUM)
    loss_of = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    images = tf.random.normal((BATCH_SIZE, SIDE, SIDE, 3))
    labels = tf.random.uniform([BATCH_SIZE], 0, CLASSES, tf.int32)

    @tf.function
    def step() -> None:
        with tf.GradientTape() as tape:
            loss = loss_of(labels, model(images, training=True))
        gradients = hvd.DistributedGradientTape(tape).gradient(loss, weights)
        optimizer.apply(gradients, model.trainable_variables)

    serve(step, sum(math.prod(weight.shape) for weight in weights))


main()
