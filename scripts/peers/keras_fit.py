"""Keras's own `fit` on the stock layers."""

import math
from pathlib import Path

import keras
import numpy as np
from common import CLASSES, LEARNING_RATE, MOMENTUM, Turns, parser

from tfdist.data.prepare import prepare_dataset
from tfdist.models.build import build_model
from tfdist.spec.options.recipe import POLICIES

STEPS_PER_EPOCH = 32

arguments = parser(__doc__)
arguments.add_argument("--jit", action="store_true")
arguments.add_argument("--fashion-mnist", action="store_true")
arguments.add_argument("--data-dir", type=Path)
flags = arguments.parse_args()
work = flags.workload

if flags.fashion_mnist:
    pixels, labels = prepare_dataset("fashion_mnist", flags.data_dir, print).load("train")
    images = np.divide(pixels, 255, dtype=np.float32)
else:
    generator = np.random.default_rng(0)
    shape = (STEPS_PER_EPOCH * work.batch_size, work.side, work.side, 3)
    images = generator.standard_normal(shape, np.float32)
    labels = generator.integers(CLASSES, size=len(images))

keras.mixed_precision.set_global_policy(POLICIES[work.precision])
model = build_model(work.model, images.shape[1:], CLASSES, kernels="stock")
model.compile(
    optimizer=keras.optimizers.SGD(LEARNING_RATE, MOMENTUM),
    loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    jit_compile=True if flags.jit else "auto",
)
parameters = sum(math.prod(weight.shape) for weight in model.trainable_variables)
turns = Turns()
wait = keras.callbacks.LambdaCallback(
    on_train_batch_end=lambda batch, logs: turns.wait(parameters=parameters)
)
model.fit(images, labels, work.batch_size, epochs=1000, verbose=0, callbacks=[wait])
