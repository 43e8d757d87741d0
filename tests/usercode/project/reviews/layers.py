import keras


class Shrink(keras.layers.Layer):
    def call(self, x):
        self.add_loss(0.05 * keras.ops.mean(x**2))
        return x
