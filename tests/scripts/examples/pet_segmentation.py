"""Label each pixel of made-up photographs with a small U-Net."""

import keras
import numpy as np
from keras import layers

SIZE, CLASSES = (32, 32), 3


class Pets(keras.utils.Sequence):
    def __init__(self, seeds):
        super().__init__()
        self.seeds = seeds

    def __len__(self):
        return len(self.seeds)

    def __getitem__(self, index):
        random = np.random.default_rng(self.seeds[index])
        masks = random.integers(CLASSES, size=(16, 2, 2)).repeat(16, 1).repeat(16, 2)
        photos = np.eye(CLASSES)[masks] + random.normal(0, 0.2, (16, *SIZE, 3))
        return photos.astype("float32"), masks[..., None].astype("uint8")


def build_unet(size, classes):
    photos = keras.Input((*size, 3))
    x = layers.Conv2D(8, 3, strides=2, padding="same")(photos)
    skip = layers.ReLU()(layers.BatchNormalization()(x))
    x = layers.BatchNormalization()(layers.SeparableConv2D(16, 3, padding="same")(skip))
    x = layers.MaxPooling2D(3, 2, "same")(x) + layers.Conv2D(16, 1, strides=2)(skip)
    for filters in (16, 8):
        x = layers.Conv2DTranspose(filters, 3, padding="same", activation="relu")(x)
        x = layers.UpSampling2D(2)(layers.BatchNormalization()(x))
    return keras.Model(photos, layers.Conv2D(classes, 3, padding="same", activation="softmax")(x))


def main():
    model = build_unet(SIZE, CLASSES)
    model.compile("rmsprop", "sparse_categorical_crossentropy", metrics=["accuracy"])
    held_out = Pets(range(8, 10))
    latest = keras.callbacks.ModelCheckpoint("pets.keras")
    model.fit(Pets(range(8)), epochs=3, validation_data=held_out, callbacks=[latest], verbose=2)
    masks = np.concatenate([held_out[index][1] for index in range(len(held_out))])
    predicted = keras.models.load_model("pets.keras").predict(held_out, verbose=0)
    print(f"Pixel accuracy: {np.mean(predicted.argmax(-1) == masks[..., 0]):.6f}")


if __name__ == "__main__":
    main()
