"""These are the small models of the cases. None of them draws a random number in a step."""

import keras
import tensorflow as tf
from keras import layers

from tests.fit.case_data import FEATURES, VOCABULARY, WORDS


def dense(*middle, activation=None, **first):
    hidden = layers.Dense(3, "tanh", **first)
    return keras.Sequential(
        [keras.Input((FEATURES,)), hidden, *middle, layers.Dense(1, activation)]
    )


def classifier():
    return dense(activation="sigmoid")


def unbuilt():
    return keras.Sequential([layers.Dense(3, "tanh"), layers.Dense(1)])


def bag_of_words():
    words = keras.Input((None,), dtype="int32")
    pooled = layers.GlobalAveragePooling1D()(layers.Embedding(VOCABULARY + 3, 3)(words))
    return keras.Model(words, layers.Dense(1)(pooled))


def tagger():
    words = keras.Input((None,), dtype="int32")
    embedded = layers.Embedding(VOCABULARY, 3, mask_zero=True)(words)
    return keras.Model(words, layers.Dense(3, "softmax")(embedded))


class Positions(layers.Layer):
    """This looks rows up once for the whole batch, some of them twice, or for each example."""

    def __init__(self, tiled):
        super().__init__()
        self.tiled = tiled
        self.table = layers.Embedding(4, 3)

    def call(self, x):
        places = tf.range(tf.shape(x)[1]) % 4
        return x + self.table(tf.tile([places], [tf.shape(x)[0], 1]) if self.tiled else places)


def with_positions():
    words = keras.Input((6,), dtype="int32")
    placed = Positions(True)(Positions(False)(layers.Embedding(VOCABULARY, 3)(words)))
    return keras.Model(words, layers.Dense(1)(layers.Flatten()(placed)))


def with_strings():
    inputs = {
        "numbers": keras.Input((FEATURES,), name="numbers"),
        "word": keras.Input((), dtype="string", name="word"),
    }
    word = layers.Embedding(len(WORDS) + 1, 2)(
        layers.StringLookup(vocabulary=WORDS)(inputs["word"])
    )
    return keras.Model(inputs, layers.Dense(1)(layers.concatenate([inputs["numbers"], word])))


def with_everything():
    """This has strings, a table, a constraint, a frozen layer and synchronised batch norm."""
    inputs = {
        "numbers": keras.Input((FEATURES,), name="numbers"),
        "word": keras.Input((), dtype="string", name="word"),
    }
    index = layers.StringLookup(vocabulary=WORDS)(inputs["word"])
    frozen = layers.Dense(2, trainable=False)(inputs["numbers"])
    joined = layers.concatenate([frozen, layers.Embedding(len(WORDS) + 1, 2)(index)])
    hidden = layers.Dense(3, "tanh", kernel_constraint=keras.constraints.MaxNorm(0.7))(joined)
    normalised = layers.BatchNormalization(synchronized=True, momentum=0.5)(hidden)
    return keras.Model(inputs, layers.Dense(1, "sigmoid")(normalised))


def two_heads():
    x = keras.Input((FEATURES,))
    hidden = layers.Dense(3, "tanh")(x)
    heads = {"size": layers.Dense(1)(hidden), "sign": layers.Dense(1, "sigmoid")(hidden)}
    return keras.Model(x, heads)


class Penalty(layers.Layer):
    def call(self, x):
        self.add_loss(tf.reduce_mean(x**2))
        return x


class Wrapper(keras.Model):
    def __init__(self):
        super().__init__()
        self.inner = dense()

    def call(self, x):
        return self.inner(x)


class UserLoss(Wrapper):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return tf.reduce_mean(tf.math.log1p((y - y_pred) ** 2))


class UserStep(Wrapper):
    """This writes its mean loss by hand, and logs the bare tensor."""

    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((self(x) - y) ** 2)
        weights = self.trainable_weights
        self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return {"loss": loss}


class Reworking(Wrapper):
    """This steps uphill first, as sharpness-aware training does, and clips by hand."""

    def slopes(self, x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((self(x) - y) ** 2)
        return loss, tf.clip_by_global_norm(tape.gradient(loss, self.trainable_weights), 0.5)[0]

    def train_step(self, data):
        loss, uphill = self.slopes(*data)
        for weight, slope in zip(self.trainable_weights, uphill, strict=True):
            weight.assign_add(slope)
        _, slopes = self.slopes(*data)
        for weight, slope in zip(self.trainable_weights, uphill, strict=True):
            weight.assign_sub(slope)
        self.optimizer.apply(slopes, self.trainable_weights)
        return {"loss": loss}


class Helped(Wrapper):
    """This has a tf.function of its own, and leaves its loss as a value for each example."""

    def __init__(self):
        super().__init__()
        self.tracker = keras.metrics.Mean(name="error")

    @tf.function
    def errors(self, x, y):
        errors = (self(x) - y)[:, 0] ** 2
        self.tracker.update_state(tf.reduce_mean(errors))
        return errors / 10

    def train_step(self, data):
        with tf.GradientTape() as tape:
            errors = self.errors(*data)
        self.optimizer.apply(tape.gradient(errors, self.trainable_weights), self.trainable_weights)
        return {"error": self.tracker.result()}


class EagerStep(UserStep):
    def train_step(self, data):
        return {"loss": tf.constant(super().train_step(data)["loss"].numpy())}


class DecoratedStep(UserStep):
    @tf.function
    def train_step(self, data):
        return super().train_step(data)


class GuideStep(Wrapper):
    """This uses the compiled loss and metrics, as Keras's guide to `train_step` does."""

    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            predicted = self(x, training=True)
            loss = self.compute_loss(y=y, y_pred=predicted)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        for metric in self.metrics:
            metric.update_state(*([loss] if metric.name == "loss" else [y, predicted]))
        return {metric.name: metric.result() for metric in self.metrics}


class Autoencoder(keras.Model):
    """This has no `call` and no labels, and its trackers are not named as its logs are."""

    def __init__(self):
        super().__init__()
        self.encoder = keras.Sequential([keras.Input((FEATURES,)), layers.Dense(2)])
        self.decoder = keras.Sequential([keras.Input((2,)), layers.Dense(FEATURES)])
        self.total = keras.metrics.Mean(name="total_tracker")
        self.size = keras.metrics.Mean(name="size_tracker")

    @property
    def metrics(self):
        return [self.total, self.size]

    def train_step(self, x):
        with tf.GradientTape() as tape:
            code = self.encoder(x)
            size = tf.reduce_mean(code**2)
            total = tf.reduce_mean((self.decoder(code) - x) ** 2) + 0.1 * size
        self.optimizer.apply(tape.gradient(total, self.trainable_weights), self.trainable_weights)
        self.total.update_state(total)
        self.size.update_state(size)
        return {"loss": self.total.result(), "code_size": self.size.result()}


class Gan(keras.Model):
    """The generator's step reads the critic that the same step has just updated."""

    def __init__(self):
        super().__init__()
        self.generator = keras.Sequential([keras.Input((1,)), layers.Dense(FEATURES)])
        self.critic = dense()

    def compile(self, **_):
        super().compile()
        self.critic_optimizer = keras.optimizers.SGD(0.3, momentum=0.5)
        self.generator_optimizer = keras.optimizers.SGD(0.2, global_clipnorm=0.2)
        self.entropy = keras.losses.BinaryCrossentropy(from_logits=True)

    def train_step(self, data):
        real, noise = data
        ones = tf.ones_like(noise)
        with tf.GradientTape() as tape:
            scores = self.critic(tf.concat([real, self.generator(noise)], 0))
            critic_loss = self.entropy(tf.concat([ones, 0 * ones], 0), scores)
        weights = self.critic.trainable_weights
        self.critic_optimizer.apply(tape.gradient(critic_loss, weights), weights)
        with tf.GradientTape() as tape:
            generator_loss = self.entropy(ones, self.critic(self.generator(noise)))
        weights = self.generator.trainable_weights
        self.generator_optimizer.apply(tape.gradient(generator_loss, weights), weights)
        return {"critic_loss": critic_loss, "generator_loss": generator_loss}


class LabelSum(keras.metrics.Sum):
    def update_state(self, y_true, y_pred, sample_weight=None):
        super().update_state(y_true)
