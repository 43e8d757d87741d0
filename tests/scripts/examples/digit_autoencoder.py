"""Train a variational autoencoder, which has its own `train_step` and no labels."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

SHAPE, LATENT = (14, 14, 1), 2


class VariationalAutoencoder(keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder = keras.Sequential(
            [keras.Input(SHAPE), layers.Flatten(), layers.Dense(2 * LATENT)]
        )
        self.decoder = keras.Sequential(
            [keras.Input((LATENT,)), layers.Dense(14 * 14, "sigmoid"), layers.Reshape(SHAPE)]
        )
        self.reconstruction = keras.metrics.Mean(name="reconstruction")
        self.divergence = keras.metrics.Mean(name="divergence")

    def train_step(self, digits):
        with tf.GradientTape() as tape:
            mean, log_variance = tf.split(self.encoder(digits), 2, axis=1)
            code = mean + tf.exp(log_variance / 2) * tf.random.normal(tf.shape(mean))
            errors = keras.losses.binary_crossentropy(digits, self.decoder(code))
            reconstruction = tf.reduce_mean(tf.reduce_sum(errors, axis=(1, 2)))
            terms = mean**2 + tf.exp(log_variance) - log_variance - 1
            divergence = tf.reduce_mean(tf.reduce_sum(terms, axis=1)) / 2
            loss = reconstruction + divergence
        weights = self.trainable_weights
        self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        self.reconstruction.update_state(reconstruction)
        self.divergence.update_state(divergence)
        return {
            "loss": self.reconstruction.result() + self.divergence.result(),
            "reconstruction_loss": self.reconstruction.result(),
            "kl_loss": self.divergence.result(),
        }


digits = (np.random.default_rng(0).random((500, *SHAPE)) < 0.1).astype("float32")
autoencoder = VariationalAutoencoder()
autoencoder.compile(optimizer=keras.optimizers.Adam(0.02))
autoencoder.fit(digits, epochs=4, batch_size=32)
print(f"Mean brightness: {autoencoder.decoder.predict(np.zeros((1, LATENT))).mean():.4f}")
