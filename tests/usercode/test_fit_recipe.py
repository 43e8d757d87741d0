"""What the recipe options do to a compiled model, against updates that are worked out by hand."""

from functools import partial

import numpy as np
import pytest

from tests.machines import machine, plan
from tfdist.study.study import Study
from tfdist.util.errors import InputError

pytestmark = pytest.mark.slow

START = np.array([[3.0], [4.0]], "float32")
GRADIENT = np.array([[1.0], [2.0]], "float32")


def job_with(**options):
    """A job under fit, whose epochs are two steps of 8 examples."""
    (run,) = plan(machine(), model="convnet", batch_size=8, repeats=1)[:1]
    given = {"model": "mine:model", "trainer": "fit", "batch_size": 8, "epochs": 2} | options
    data = run.job.data.model_copy(update={"train_size": 16})
    return run.job.model_copy(update={"spec": Study.single(given, pytest.fail), "data": data})


def mean_output(_, outputs):
    return outputs[:, 0]


def linear_model(optimizer):
    """The gradient of its kernel is always GRADIENT."""
    import keras

    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, use_bias=False)])
    model.set_weights([START])
    model.compile(optimizer, loss=mean_output)
    return model


def fit(model, job, epochs=2):
    from tfdist.training.programs.fit_recipe import FitRecipe

    recipe, data = FitRecipe(job, model), (np.tile(GRADIENT.T, (16, 1)), np.zeros(16))
    model.fit(*data, batch_size=8, epochs=epochs, callbacks=recipe.callbacks, verbose=0)
    return recipe


def sgd(*arguments, **named):
    import keras

    return keras.optimizers.SGD(*arguments, **named)


def halving():
    import keras

    return keras.optimizers.schedules.ExponentialDecay(0.8, 1, 0.5)


def assert_kernel(model, expected):
    np.testing.assert_allclose(model.get_weights()[0], expected, rtol=1e-5, atol=1e-6)


def test_without_options_nothing_changes():
    model = linear_model(optimizer := sgd(halving()))
    before = optimizer.get_config()
    recipe = fit(model, job_with())
    assert (recipe.callbacks, recipe.substituted) == ([], [])
    assert (model.optimizer, optimizer.get_config()) == (optimizer, before)
    assert_kernel(model, START - 1.5 * GRADIENT)


LINEAR = {"lr_scaling": "linear", "base_batch_size": 4}


@pytest.mark.parametrize(
    ("rate", "options", "rates"),
    [
        (halving, {"learning_rate": 0.1}, [0.1] * 4),
        (partial(float, 0.1), LINEAR, [0.2] * 4),
        (halving, LINEAR, [1.6, 0.8, 0.4, 0.2]),
        (partial(float, 0.1), LINEAR | {"lr_warmup": "gradual:1"}, [0.1, 0.15, 0.2, 0.2]),
        (halving, {"lr_decay": "step:1"}, [0.8, 0.4, 0.02, 0.01]),
    ],
)
def test_rates(rate, options, rates):
    recipe = fit(model := linear_model(sgd(rate())), job_with(**options))
    assert_kernel(model, START - sum(rates) * GRADIENT)
    (sentence,) = recipe.substituted
    assert sentence.startswith("--l")
    assert ("schedule" in sentence) == (rate is halving)


def test_a_second_fit_does_not_scale_the_rate_again():
    model, job = linear_model(sgd(0.1)), job_with(**LINEAR)
    assert fit(model, job).substituted == fit(model, job).substituted
    assert_kernel(model, START - 8 * 0.2 * GRADIENT)


def test_a_plateau_drops_the_rate():
    from tfdist.training.programs.fit_recipe import FitRecipe

    model = linear_model(sgd(0.1))
    recipe = FitRecipe(job_with(lr_decay="plateau:1", epochs=3), model)
    zeros = (np.zeros((16, 2)), np.zeros(16))
    model.fit(*zeros, 8, 3, verbose=0, callbacks=recipe.callbacks, validation_data=zeros)
    assert float(model.optimizer.learning_rate) == pytest.approx(0.01)


def test_another_optimizer_keeps_the_rate_and_the_clipping_and_is_saved():
    import keras

    model = linear_model(keras.optimizers.RMSprop(0.25, clipvalue=1.5))
    recipe = fit(model, job_with(optimizer="sgd"))
    assert_kernel(model, START - 0.25 * (1 + 1.9 + 2.71 + 3.439) * np.minimum(GRADIENT, 1.5))
    assert recipe.substituted == [
        "--optimizer sgd replaced the compiled RMSprop, and kept its learning rate of 0.25."
    ]
    assert model.get_compile_config()["optimizer"]["class_name"] == "SGD"


def test_naming_the_compiled_optimizer_changes_nothing():
    import keras

    model = linear_model(optimizer := keras.optimizers.Adam(0.005, beta_1=0.5))
    assert fit(model, job_with(optimizer="adam")).substituted == []
    assert (model.optimizer, optimizer.beta_1) == (optimizer, 0.5)
    assert_kernel(model, START - 4 * 0.005)


def test_loss_scaling_outlasts_a_change_of_optimizer():
    import keras

    model = linear_model(keras.optimizers.LossScaleOptimizer(sgd(0.005), initial_scale=64.0))
    fit(model, job_with(optimizer="adam"))
    assert model.optimizer.initial_scale == 64
    assert_kernel(model, START - 4 * 0.005)


def test_a_default_that_is_given_replaces_the_compiled_value():
    fit(model := linear_model(sgd(0.1)), job_with(momentum=0.9), epochs=1)
    assert_kernel(model, START - 0.1 * 2.9 * GRADIENT)
    fit(model := linear_model(sgd(0.1, weight_decay=0.5)), job_with(weight_decay=0), epochs=1)
    assert_kernel(model, START - 0.2 * GRADIENT)


@pytest.mark.parametrize("optimizer", ["sgd", "lars"])
def test_weight_decay_joins_the_gradient(optimizer):
    fit(model := linear_model(sgd(0.5)), job_with(optimizer=optimizer, weight_decay=0.1))
    weights, norm = START, np.linalg.norm
    for _ in range(4):
        trust = 0.001 * norm(weights) / (norm(GRADIENT) + 0.1 * norm(weights))
        weights = weights - 0.5 * (trust if optimizer == "lars" else 1) * (GRADIENT + 0.1 * weights)
    assert_kernel(model, weights)


def test_every_optimizer_of_a_model_is_changed():
    from tfdist.training.programs.fit_recipe import FitRecipe

    model = linear_model("rmsprop")
    model.first, model.second = sgd(0.1), sgd(0.3)
    assert len(FitRecipe(job_with(**LINEAR), model).substituted) == 2
    rates = [float(one.learning_rate) for one in (model.first, model.second)]
    assert rates == pytest.approx([0.2, 0.6])


def test_xla_is_switched_and_said():
    recipe = fit(model := linear_model(sgd(0.1)), job_with(xla="on"))
    assert model.jit_compile
    assert recipe.substituted == ["--xla on replaced the model's jit_compile=False."]


def test_a_momentum_that_the_optimizer_lacks_is_refused():
    with pytest.raises(InputError, match="Adagrad has no momentum"):
        fit(linear_model("adagrad"), job_with(momentum=0.5))
