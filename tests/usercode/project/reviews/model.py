import keras
from sizes import WORDS

from .layers import Shrink


class Rater(keras.Model):
    """Subclassed and unbuilt, with sparse gradients, penalties, and frozen and unused weights."""

    def __init__(self, noisy):
        super().__init__()
        self.embed = keras.layers.Embedding(WORDS, 4)
        self.frozen = keras.layers.Dense(3, trainable=False)
        self.hidden = keras.layers.Dense(8, "tanh", kernel_regularizer=keras.regularizers.L2(0.02))
        self.shrink = Shrink()
        self.noise = [keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)] if noisy else []
        self.head = keras.layers.Dense(1)
        self.unused = self.add_weight(shape=(2,), name="unused")

    def call(self, inputs, training=False):
        words = keras.ops.mean(self.embed(inputs["words"]), axis=1)
        x = self.shrink(
            self.hidden(keras.ops.concatenate([words, self.frozen(inputs["facts"])], 1))
        )
        for layer in self.noise:
            x = layer(x, training=training)
        if self.noise and training:
            x += 0.1 * keras.random.normal(keras.ops.shape(x))
        return self.head(x)


def build(noisy=False):
    model = Rater(noisy)
    model.compile(loss="mse")
    return model


def noisy():
    return build(noisy=True)
