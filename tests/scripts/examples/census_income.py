"""Classify weighted rows of a table that has a column of strings, and save the model."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

JOBS, REGIONS, ROWS = ["baker", "clerk", "pilot"], ["north", "south"], 500


def load_rows():
    random = np.random.default_rng(0)
    columns = {
        "job": random.choice(JOBS, ROWS),
        "region": random.choice(REGIONS, ROWS),
        "age": random.random(ROWS, "float32"),
    }
    rich = (columns["job"] == "pilot") | (columns["age"] > 0.8)
    weights = random.random(ROWS, "float32")
    region = layers.StringLookup(vocabulary=REGIONS, num_oov_indices=0)
    rows = tf.data.Dataset.from_tensor_slices((columns, rich.astype("int32"), weights))
    return rows.batch(64).map(
        lambda x, y, weight: ({**x, "region": region(x["region"])}, y, weight)
    )


def build_model():
    types = {"job": "string", "region": "int64", "age": "float32"}
    inputs = {name: keras.Input((), name=name, dtype=dtype) for name, dtype in types.items()}
    job = layers.StringLookup(vocabulary=JOBS, num_oov_indices=0)(inputs["job"])
    features = [
        layers.Embedding(len(JOBS), 8)(job),
        layers.Embedding(len(REGIONS), 2)(inputs["region"]),
        layers.Reshape((1,))(inputs["age"]),
    ]
    hidden = layers.Dense(16, "gelu")(layers.concatenate(features))
    return keras.Model(inputs, layers.Dense(1, "sigmoid")(hidden))


if __name__ == "__main__":
    model = build_model()
    optimizer = keras.optimizers.AdamW(3e-3, weight_decay=1e-2)
    model.compile(optimizer, "binary_crossentropy", weighted_metrics=["accuracy"])
    model.fit(load_rows(), epochs=2)
    model.save("income.keras")
