"""Build the sequence models whose memory scripts/benchmark_memory.py measures."""

import keras
from keras import layers


def transformer() -> keras.Model:
    tokens = keras.Input((256,), dtype="int32")
    x = layers.Embedding(1000, 128)(tokens)
    for _ in range(4):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 32)(x, x))
        widened = layers.Dense(512, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(128)(widened))
    return keras.Model(tokens, layers.Dense(2)(layers.GlobalAveragePooling1D()(x)))


def lstm() -> keras.Model:
    recurrent = [layers.LSTM(256, return_sequences=True), layers.LSTM(256)]
    tokens = [keras.Input((200,), dtype="int32"), layers.Embedding(1000, 128)]
    return keras.Sequential([*tokens, *recurrent, layers.Dense(2)])
