"""Find the 2% of payments that are fraud. Without class weights, the model finds almost none."""

import keras
import numpy as np
from keras import layers

random = np.random.default_rng(0)
fraud = (random.random((6000, 1)) < 0.02).astype("uint8")
payments = (random.normal(size=(6000, 8)) + 0.6 * fraud).astype("float32")
train, test = slice(4000), slice(4000, None)

model = keras.Sequential(
    [keras.Input((8,)), layers.Dense(32, "relu"), layers.Dropout(0.3), layers.Dense(1, "sigmoid")]
)
model.compile(
    keras.optimizers.Adam(1e-2),
    "binary_crossentropy",
    metrics=[keras.metrics.TruePositives(name="found"), keras.metrics.Recall(name="recall")],
)
model.fit(
    payments[train],
    fraud[train],
    batch_size=256,
    epochs=4,
    validation_data=(payments[test], fraud[test]),
    class_weight={0: 1, 1: 1 / fraud[train].mean()},
    verbose=2,
)
flagged = model.predict(payments[test], verbose=0) > 0.5
print(f"Frauds found: {np.sum(flagged & (fraud[test] == 1))}")
