"""These layers are shared by the scripts that train a transformer."""

import keras
from keras import layers, ops


class TokenAndPosition(layers.Layer):
    def __init__(self, length, vocabulary, width):
        super().__init__()
        self.tokens = layers.Embedding(vocabulary, width)
        self.positions = layers.Embedding(length, width)

    def call(self, tokens):
        return self.tokens(tokens) + self.positions(ops.arange(ops.shape(tokens)[-1]))


class TransformerBlock(layers.Layer):
    def __init__(self, width, dropout=0.1, causal=False):
        super().__init__()
        self.causal = causal
        self.attention = layers.MultiHeadAttention(num_heads=2, key_dim=width, use_bias=False)
        self.feed_forward = keras.Sequential([layers.Dense(width, "gelu"), layers.Dense(width)])
        self.dropout = layers.Dropout(dropout)
        self.first_norm = layers.LayerNormalization()
        self.second_norm = layers.LayerNormalization()

    def call(self, x):
        x = self.first_norm(x + self.dropout(self.attention(x, x, use_causal_mask=self.causal)))
        return self.second_norm(x + self.feed_forward(x))
