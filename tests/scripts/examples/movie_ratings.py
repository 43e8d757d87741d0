"""Predict ratings from embeddings of viewers and films, of which a batch touches few."""

import keras
import numpy as np
from keras import layers, ops

VIEWERS, FILMS, RATINGS = 100_000, 2000, 2000


class Recommender(keras.Model):
    def __init__(self, width):
        super().__init__()
        self.viewers = layers.Embedding(VIEWERS, width)
        self.films = layers.Embedding(FILMS, width)
        self.popularity = layers.Embedding(FILMS, 1)

    def call(self, pair):
        match = self.viewers(pair["viewer"]) * self.films(pair["film"])
        return ops.sigmoid(ops.sum(match, axis=1, keepdims=True) + self.popularity(pair["film"]))


random = np.random.default_rng(0)
pairs = {
    "viewer": random.integers(VIEWERS, size=RATINGS),
    "film": random.zipf(1.5, RATINGS) % FILMS,
}
model = Recommender(width=16)
model.compile(keras.optimizers.Adagrad(0.1), keras.losses.BinaryCrossentropy())
model.fit(pairs, random.random(RATINGS), batch_size=64, epochs=2, validation_split=0.1)
print(model.predict({name: ids[:3] for name, ids in pairs.items()}))
