"""Classify images with a vision transformer, and test the weights of its best epoch."""

import keras
import numpy as np
from keras import layers, ops
from transformer_parts import TransformerBlock

CLASSES, PATCH, SIDE = 4, 6, 24
CHECKPOINT = "checkpoints/best.weights.h5"

random = np.random.default_rng(0)
labels = random.integers(CLASSES, size=(400, 1))
images = (random.integers(100, size=(400, 32, 32, 3)) + 40 * labels[..., None, None]).astype(
    "uint8"
)

augment = keras.Sequential(
    [
        layers.Normalization(),
        layers.Resizing(SIDE, SIDE),
        layers.RandomFlip("horizontal"),
        layers.RandomRotation(0.02),
        layers.RandomZoom(0.2, 0.2),
    ]
)
augment.layers[0].adapt(images)


class Patches(layers.Layer):
    def call(self, pictures):
        patches = ops.image.extract_patches(pictures, size=PATCH)
        return ops.reshape(patches, (ops.shape(pictures)[0], (SIDE // PATCH) ** 2, 3 * PATCH**2))


inputs = keras.Input((32, 32, 3))
encoded = TransformerBlock(16)(layers.Dense(16)(Patches()(augment(inputs))))
model = keras.Model(inputs, layers.Dense(CLASSES)(layers.Dropout(0.5)(layers.Flatten()(encoded))))
rate = keras.optimizers.schedules.CosineDecay(1e-3, 100, warmup_target=3e-3, warmup_steps=5)
model.compile(
    keras.optimizers.AdamW(rate, weight_decay=1e-4, clipnorm=1.0),
    keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    metrics=["accuracy"],
)
best = keras.callbacks.ModelCheckpoint(CHECKPOINT, save_best_only=True, save_weights_only=True)
model.fit(images, labels, batch_size=32, epochs=3, validation_split=0.2, callbacks=[best])

model.load_weights(CHECKPOINT)
loss, _ = model.evaluate(images[320:], labels[320:], verbose=0)
print(f"Best loss: {loss:.6f}")
