"""These trainings must end under every strategy as they do under plain Keras on one device.

Nothing here imports tfdist. The default optimizer is SGD, because Adam hides a gradient of the
wrong scale. Whatever owns variables is made by a function, which is called in the strategy's scope.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
from keras import callbacks, layers, losses, metrics, regularizers
from keras.optimizers import SGD, Adagrad, Adam, AdamW, LossScaleOptimizer, RMSprop, schedules

from tests.fit import case_data as data
from tests.fit import case_models as models
from tests.fit.case_data import BATCH, arrays, binary, regression, slices


def _fit_once(case, model, seat):
    return _histories(case.train(model))


@dataclass(frozen=True)
class Case:
    model: Callable = models.dense
    compile: Callable = dict
    fit: Callable = lambda: arrays(*regression())
    steps: Callable = _fit_once
    """This trains the compiled model, and returns whatever is compared besides its weights."""
    in_scope: bool = True
    seed_by_rank: bool = False

    def build(self, seat):
        keras.utils.set_random_seed(seat.rank if self.seed_by_rank else 0)
        with seat.scope() if self.in_scope else contextlib.nullcontext():
            model = self.model()
            model.compile(**{"optimizer": SGD(0.1), "loss": "mse"} | self.compile())
        return model

    def train(self, model, **more):
        return model.fit(**{"epochs": 2, "verbose": 0} | self.fit() | more)

    def __call__(self, seat):
        model = self.build(seat)
        outcome = self.steps(self, model, seat)
        weights = {f"weight {index}": w.tolist() for index, w in enumerate(model.get_weights())}
        return outcome | weights


def _histories(*histories):
    return {
        f"fit {index}: {name}": np.asarray(values, float).tolist()
        for index, history in enumerate(histories)
        for name, values in history.history.items()
    }


def _evaluate_and_predict(case, model, seat):
    history = case.train(model)
    x, y = regression(25, seed=1)
    scores = model.evaluate(x, y, batch_size=BATCH, verbose=0, return_dict=True)
    predicted = model.predict(x, batch_size=BATCH, verbose=0)
    return _histories(history) | scores | {"predictions": predicted.tolist()}


def _unfreeze_and_recompile(case, model, seat):
    first = case.train(model)
    model.layers[0].trainable = True
    with seat.scope():
        model.compile(SGD(0.03, momentum=0.9), "mae", metrics=["mse"])
    return _histories(first, case.train(model, epochs=4, initial_epoch=2, batch_size=18))


def _crash_and_restore(case, model, seat):
    """Only the chief has the backup, so the others must learn its weights and epoch from it."""

    def crash(epoch, logs):
        if epoch == 2:
            raise InterruptedError

    def backup():
        return callbacks.BackupAndRestore(str(seat.folder / "backup"))

    with contextlib.suppress(InterruptedError):
        crashing = callbacks.LambdaCallback(on_epoch_begin=crash)
        case.train(model, epochs=4, callbacks=[backup(), crashing])
    restarted = case.build(seat)
    history = case.train(restarted, epochs=4, callbacks=[backup()])
    model.set_weights(restarted.get_weights())
    return _histories(history)


def optimizer(make, **more):
    return Case(compile=lambda: {"optimizer": make()}, **more)


def source(make, **options):
    return Case(fit=lambda: {"x": make(), "shuffle": False} | options)


def _overflowing():
    """One example's scaled gradient is infinite, and it falls to the last replica."""
    weights = np.ones(data.EXAMPLES, "float32")
    weights[2 * BATCH - 1] = 1e36
    return arrays(*regression(), sample_weight=weights)


def _weighted():
    return arrays(*regression(), sample_weight=data.example_weights())


def _worsening(*listed):
    """Validate on the opposite labels, so that the validation loss soon rises."""
    x, y = regression()
    return arrays(x, y, epochs=6, validation_data=(x, -y), callbacks=list(listed))


def _words():
    return arrays(data.tokens()[0], regression()[1])


def _normalised():
    return models.dense(layers.BatchNormalization(synchronized=True, momentum=0.5))


def _counting():
    counts = [metrics.Precision(name="precision"), metrics.AUC(name="auc"), models.LabelSum("sum")]
    return {"loss": "binary_crossentropy", "metrics": ["accuracy", *counts]}


def _two_labels():
    x, y = regression()
    return arrays(x, {"size": y, "sign": binary()[1]})


_OPTIMIZERS = {
    "sgd": Case(),
    "schedule": optimizer(lambda: Adam(schedules.CosineDecay(0.1, 8), epsilon=0.1)),
    "clipvalue": optimizer(lambda: SGD(0.1, clipvalue=0.3)),
    "clipnorm": optimizer(lambda: SGD(0.1, clipnorm=0.5)),
    "global_clipnorm": optimizer(lambda: SGD(0.1, momentum=0.9, global_clipnorm=1)),
    "weight_decay": optimizer(lambda: AdamW(0.05, weight_decay=0.5, epsilon=0.1)),
    "ema": optimizer(lambda: SGD(0.1, use_ema=True, ema_momentum=0.7, ema_overwrite_frequency=3)),
    "accumulation": optimizer(lambda: SGD(0.1, gradient_accumulation_steps=3, clipnorm=0.5)),
    "loss_scaling": optimizer(
        lambda: LossScaleOptimizer(SGD(0.1), dynamic_growth_steps=2), fit=_overflowing
    ),
    "two_optimizers": Case(models.Gan),
    "embedding": Case(models.bag_of_words, fit=_words),
    "embedding_adagrad": optimizer(lambda: Adagrad(0.3), model=models.bag_of_words, fit=_words),
    "position_embeddings": optimizer(
        lambda: Adagrad(0.3, clipnorm=1), model=models.with_positions, fit=_words
    ),
    "embedding_clipped": optimizer(
        lambda: RMSprop(0.05, epsilon=0.1, global_clipnorm=0.1),
        model=models.bag_of_words,
        fit=_words,
    ),
}
_STEPS = {
    "user_step": Case(models.UserStep),
    "user_step_decorated": Case(models.DecoratedStep),
    "user_step_compiled_loss": Case(models.GuideStep, lambda: {"metrics": ["mae"]}),
    "user_step_trackers": Case(models.Autoencoder, fit=lambda: arrays(regression()[0])),
    "user_step_partial_batch": Case(models.Autoencoder, fit=lambda: arrays(regression(41)[0])),
    "gradients_reworked_by_hand": Case(models.Reworking, fit=lambda: arrays(*regression(37))),
    "nested_function_and_vector_loss": Case(models.Helped, fit=lambda: arrays(*regression(41))),
    "compute_loss": Case(models.UserLoss),
    "steps_per_execution": Case(compile=lambda: {"steps_per_execution": 3}),
    "jit_compile": Case(compile=lambda: {"jit_compile": True}),
    "run_eagerly": Case(models.EagerStep, lambda: {"run_eagerly": True}),
}
_LOSSES = {
    "weight_regulariser": Case(lambda: models.dense(kernel_regularizer=regularizers.L2(0.3))),
    "activity_regulariser": Case(
        lambda: models.dense(models.Penalty(), activity_regularizer=regularizers.L2(0.03))
    ),
    "metrics": Case(
        models.classifier,
        _counting,
        lambda: arrays(*binary(41), validation_data=binary(25, seed=1)),
    ),
    "class_weight": Case(
        models.classifier,
        lambda: {"loss": "binary_crossentropy"},
        lambda: arrays(*binary(), class_weight={0: 0.3, 1: 4}),
    ),
    "sample_weight": Case(compile=lambda: {"weighted_metrics": ["mae"]}, fit=_weighted),
    "mean_with_sample_weight": Case(
        compile=lambda: {"loss": losses.MeanSquaredError("mean_with_sample_weight")}, fit=_weighted
    ),
    "sum_reduction": Case(
        compile=lambda: {"loss": losses.MeanSquaredError("sum"), "optimizer": SGD(0.01)}
    ),
    "masked_sequences": Case(
        models.tagger,
        lambda: {"loss": "sparse_categorical_crossentropy", "weighted_metrics": ["accuracy"]},
        lambda: arrays(*data.tokens()),
    ),
    "two_outputs": Case(
        models.two_heads,
        lambda: {
            "loss": {"size": "mse", "sign": "binary_crossentropy"},
            "loss_weights": {"size": 0.3, "sign": 2},
        },
        _two_labels,
    ),
}
_LAYERS = {
    "constraint": Case(lambda: models.dense(kernel_constraint=keras.constraints.MaxNorm(0.5))),
    "frozen_then_recompiled": Case(
        lambda: models.dense(trainable=False), steps=_unfreeze_and_recompile
    ),
    "synchronised_batch_norm": Case(_normalised),
    "spectral_norm": Case(
        lambda: models.dense(keras.layers.SpectralNormalization(keras.layers.Dense(3)))
    ),
    "built_by_fit": Case(models.unbuilt),
    "built_outside_scope": Case(in_scope=False),
    "seeded_by_rank": Case(seed_by_rank=True),
}
_INPUTS = {
    "arrays_shuffled": Case(fit=lambda: arrays(*regression(), shuffle=True)),
    "partial_batch": Case(fit=lambda: arrays(*regression(41))),
    "batch_of_one_left": Case(
        lambda: models.dense(kernel_regularizer=regularizers.L2(0.1)),
        lambda: {"metrics": ["mae"]},
        lambda: arrays(*regression(37)),
    ),
    "batch_that_does_not_divide": Case(fit=lambda: arrays(*regression(35), batch_size=7)),
    "map_before_batch": source(lambda: slices(41).map(lambda x, y: (x / 2, y + 1)).batch(BATCH)),
    "map_after_batch": source(lambda: slices(41).batch(BATCH).map(lambda x, y: (x / 2, y + 1))),
    "batch_wide_map": source(
        lambda: slices().batch(BATCH).map(lambda x, y: (x - tf.reduce_mean(x, 0), y)).prefetch(2)
    ),
    "seeded_shuffle": source(
        lambda: slices().shuffle(20, seed=1).map(lambda x, y: (x / 2, y)).batch(BATCH)
    ),
    "repeat": source(lambda: slices(41).repeat().batch(BATCH), steps_per_epoch=3),
    "drop_remainder": source(lambda: slices(41).batch(BATCH, drop_remainder=True)),
    "cache": source(lambda: slices().map(lambda x, y: (x / 2, y)).cache().batch(BATCH)),
    "filter": source(lambda: slices().filter(lambda x, y: y[0] > -1).batch(BATCH)),
    "padded_batch": Case(models.bag_of_words, fit=lambda: {"x": data.padded_sentences()}),
    "map_that_pads": Case(models.bag_of_words, fit=lambda: {"x": data.sentences_padded_late()}),
    "from_generator": source(data.generated_batches),
    "py_dataset": source(lambda: data.Batches(41)),
    "py_dataset_workers": source(lambda: data.Batches(workers=2, max_queue_size=2)),
    "generator": source(lambda: data.batches(41), epochs=1),
    "endless_generator": source(data.endless_batches, steps_per_epoch=3),
    "dict_of_strings": Case(
        models.with_strings,
        fit=lambda: {"x": tf.data.Dataset.from_tensor_slices(data.named_features()).batch(BATCH)},
    ),
    "validation_split": Case(fit=lambda: arrays(*regression(), validation_split=0.27)),
    "validation_dataset": Case(
        compile=lambda: {"metrics": [metrics.RootMeanSquaredError()]},
        fit=lambda: {"x": slices().batch(BATCH), "validation_data": slices(23, seed=1).batch(11)},
        steps=_evaluate_and_predict,
    ),
}
_CALLBACKS = {
    "early_stopping": Case(
        fit=lambda: _worsening(callbacks.EarlyStopping(patience=2, restore_best_weights=True))
    ),
    "plateau": Case(fit=lambda: _worsening(callbacks.ReduceLROnPlateau(factor=0.3, patience=1))),
    "rate_scheduler": Case(
        fit=lambda: arrays(
            *regression(), callbacks=[callbacks.LearningRateScheduler(lambda _, rate: rate / 2)]
        )
    ),
    "backup_and_restore": optimizer(lambda: SGD(0.05, momentum=0.9), steps=_crash_and_restore),
}


def _busy_optimizer():
    inner = SGD(
        schedules.CosineDecay(0.5, 12),
        momentum=0.5,
        global_clipnorm=0.5,
        use_ema=True,
        ema_momentum=0.5,
        gradient_accumulation_steps=2,
    )
    return {
        "optimizer": LossScaleOptimizer(inner),
        "loss": "binary_crossentropy",
        "metrics": ["accuracy"],
    }


def _shuffled_rows():
    rows = tf.data.Dataset.from_tensor_slices((data.named_features()[0], binary()[1])).take(43)
    pipeline = rows.shuffle(20, seed=1).map(lambda x, y: (x, y + 0)).batch(BATCH)
    return {"x": pipeline, "class_weight": {0: 0.5, 1: 2}, "shuffle": False}


def _stopping_early():
    deciders = (callbacks.ReduceLROnPlateau(patience=1), callbacks.EarlyStopping(patience=2))
    return _worsening(*deciders) | {"sample_weight": data.example_weights()}


def _unlabelled():
    return {"x": ((x,) for x, _ in data.batches(37)), "epochs": 1}


class _GeneratedAutoencoder(models.Autoencoder):
    def train_step(self, data):
        return super().train_step(data[0])


# Between them, these few have every kind of optimizer, step, layer, input and callback.
COMBINED = {
    "combined_pipeline": Case(models.with_everything, _busy_optimizer, _shuffled_rows),
    "combined_arrays": Case(
        models.UserLoss,
        lambda: {"weighted_metrics": ["mae"]},
        _stopping_early,
        _evaluate_and_predict,
    ),
    "combined_py_dataset": Case(models.Gan, fit=lambda: {"x": data.Batches(41)}),
    "combined_generator": Case(_GeneratedAutoencoder, fit=_unlabelled),
}
IN_THE_STEP = _OPTIMIZERS | _STEPS | _LOSSES | _LAYERS
BETWEEN_WORKERS = _INPUTS | _CALLBACKS
CASES = COMBINED | IN_THE_STEP | BETWEEN_WORKERS
