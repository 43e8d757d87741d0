"""Train the first network of a tutorial, with every default of `fit`."""

import keras
import numpy as np

x = np.random.default_rng(0).normal(size=(64, 8))
y = x[:, 0] > 0

model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(2, activation="softmax")])
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(x, y)
