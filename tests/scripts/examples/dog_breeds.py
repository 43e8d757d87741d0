"""Train a new head on a frozen EfficientNet, whose weights are random to spare a download."""

import keras
import numpy as np
from keras import layers

BREEDS, BATCH_SIZE = 5, 16


class Dogs(keras.utils.PyDataset):
    def __len__(self):
        return 5

    def __getitem__(self, index):
        random = np.random.default_rng(index)
        breeds = random.choice(BREEDS, BATCH_SIZE, p=[0.8, 0.05, 0.05, 0.05, 0.05])
        return random.uniform(0, 255, (BATCH_SIZE, 32, 32, 3)), np.eye(BREEDS)[breeds]


def main():
    photos = keras.Input((32, 32, 3))
    backbone = keras.applications.EfficientNetB0(False, weights=None, input_tensor=photos)
    backbone.trainable = False
    pooled = layers.BatchNormalization()(layers.GlobalAveragePooling2D()(backbone.output))
    model = keras.Model(photos, layers.Dense(BREEDS, "softmax")(layers.Dropout(0.2)(pooled)))
    model.compile(keras.optimizers.Adam(1e-2), "categorical_crossentropy", metrics=["accuracy"])
    before = backbone.get_weights()
    model.fit(Dogs(workers=2), epochs=2, verbose=2)
    pairs = zip(before, backbone.get_weights(), strict=True)
    print(f"Backbone drift: {max(np.abs(old - new).max() for old, new in pairs):.9f}")


if __name__ == "__main__":
    main()
