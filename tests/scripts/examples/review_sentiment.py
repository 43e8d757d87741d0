"""Classify made-up reviews with a transformer. A review's first words give its sentiment away."""

import keras
import numpy as np
from keras import layers
from transformer_parts import TokenAndPosition, TransformerBlock

LENGTH, VOCABULARY, WIDTH = 24, 300, 16


def load_reviews(count):
    random = np.random.default_rng(0)
    reviews = random.integers(2, VOCABULARY, (count, LENGTH))
    sentiments = random.integers(2, size=count)
    reviews[:, :4] = sentiments[:, None]
    return reviews, sentiments


def main():
    reviews, sentiments = load_reviews(1000)
    tokens = keras.Input((LENGTH,))
    x = TransformerBlock(WIDTH)(TokenAndPosition(LENGTH, VOCABULARY, WIDTH)(tokens))
    model = keras.Model(tokens, layers.Dense(2, "softmax")(layers.GlobalAveragePooling1D()(x)))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    held_out = (reviews[800:], sentiments[800:])
    model.fit(reviews[:800], sentiments[:800], batch_size=32, epochs=3, validation_data=held_out)
    _, accuracy = model.evaluate(*held_out, verbose=0)
    print(f"Test accuracy: {accuracy:.4f}")


if __name__ == "__main__":
    main()
