"""An ordinary Keras script, which knows nothing of tfdist. It needs no download.

The tutorial measures it. Run it alone with: python examples/train.py --epochs 1
"""

import argparse

import keras
import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--batch-size", type=int, default=256)
parser.add_argument("--dropout", type=float, default=0.1)
args = parser.parse_args()

# Each image is noise, in which its class brightens one row.
rng = np.random.default_rng(0)
labels = rng.integers(10, size=12_000)
images = rng.normal(size=(len(labels), 28, 28, 1)).astype("float32")
images[np.arange(len(labels)), 4 + 2 * labels] += 0.7

model = keras.Sequential(
    [
        keras.Input((28, 28, 1)),
        keras.layers.Conv2D(32, 3, activation="relu"),
        keras.layers.Conv2D(32, 3, strides=2, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dropout(args.dropout),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(
    images[:10_000],
    labels[:10_000],
    batch_size=args.batch_size,
    epochs=args.epochs,
    validation_data=(images[10_000:], labels[10_000:]),
)
model.save("model.keras")
