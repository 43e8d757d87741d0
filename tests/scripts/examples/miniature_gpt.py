"""Train a language model that has two outputs and one loss, and sample from it after each epoch."""

import argparse

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from transformer_parts import TokenAndPosition, TransformerBlock

LENGTH, VOCABULARY, WIDTH = 16, 50, 16


class Sampler(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        logits, _ = self.model.predict(np.arange(LENGTH)[None], verbose=0)
        print(f"Next token: {logits[0, -1].argmax()}")


def build_model():
    tokens = keras.Input((LENGTH,), dtype="int32")
    embedded = TokenAndPosition(LENGTH, VOCABULARY, WIDTH)(tokens)
    hidden = TransformerBlock(WIDTH, dropout=0, causal=True)(embedded)
    model = keras.Model(tokens, [layers.Dense(VOCABULARY)(hidden), hidden])
    model.compile("adam", loss=[keras.losses.SparseCategoricalCrossentropy(from_logits=True), None])
    return model


def load_text(batch_size):
    starts = np.random.default_rng(0).integers(VOCABULARY, size=(200, 1))
    lines = tf.data.Dataset.from_tensor_slices((starts + np.arange(LENGTH + 1)) % VOCABULARY)
    return lines.batch(batch_size).map(lambda text: (text[:, :-1], text[:, 1:])).prefetch(2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--title", default="untitled")
    flags = parser.parse_args()
    print(f"Title: {flags.title}")
    text = load_text(flags.batch_size)
    build_model().fit(text, epochs=flags.epochs, callbacks=[Sampler()], verbose=2)
