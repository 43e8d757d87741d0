"""Build a registered model, or the model that a job trains."""

from collections.abc import Iterable
from pkgutil import resolve_name

import keras

from tfdist.models import user_model
from tfdist.models.custom_layers import ReplicaDropout
from tfdist.models.keras_internals import check_keras
from tfdist.models.tuned_model import TunedModel
from tfdist.spec.job import Job
from tfdist.spec.loops.builtin_loop import Kernels, settings_of
from tfdist.spec.models import MODELS
from tfdist.usercode.importer import UserCode


def build_model(
    name: str,
    input_shape: tuple[int, ...],
    classes: int,
    *,
    kernels: Kernels = "stock",
    bn_momentum: float = 0.9,
    rank: int = 0,
) -> keras.Model:
    """Build a model from normalised float32 NHWC images to float32 logits, under any dtype policy.

    Both kinds of kernels use the same layers, so after the same `keras.utils.set_random_seed`
    they have the same weights, in the same order and under the same names.
    A worker passes its `rank`, so that replicas outside tf.distribute get different dropout masks.
    """
    images = keras.Input(input_shape, dtype="float32", name="images")
    logits = resolve_name(MODELS[name].builder)(images, classes)
    # The layer's dtype casts its input, so the loss is never computed in half precision.
    logits = keras.layers.Activation("linear", dtype="float32", name="logits")(logits)
    model_class = TunedModel if kernels == "tuned" else keras.Model
    model = model_class(inputs=images, outputs=logits, name=name)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = bn_momentum
        elif isinstance(layer, ReplicaDropout):
            layer.rank = rank
    return model


def with_normalisation(
    model: keras.Model, shape: tuple[int, ...], mean: Iterable[float], std: Iterable[float]
) -> keras.Model:
    """Return a model that normalises each channel of its images, and then calls `model`."""
    pixels = keras.Input(shape, dtype="float32", name="pixels")
    normalise = keras.layers.Normalization(
        mean=list(map(float, mean)),
        variance=[float(deviation) ** 2 for deviation in std],
        dtype="float32",
        name="normalisation",
    )
    return keras.Model(
        pixels, model(normalise(pixels)), name=f"{model.name}_from_pixels", dtype="float32"
    )


def last_gammas(model: keras.Model) -> list[keras.Variable]:
    """Return the scale of the batch norm that ends each residual branch, if there are any.

    A projection shortcut ends in a batch norm too, so the branch is told by being the deeper.
    """
    depths = {id(tensor): 0 for tensor in model.inputs}
    makers = {}
    gammas = []
    for operation in model.operations:
        if not (inputs := keras.tree.flatten(operation.input)):
            continue
        deepest = max(inputs, key=lambda tensor: depths[id(tensor)])
        for output in keras.tree.flatten(operation.output):
            depths[id(output)] = depths[id(deepest)] + 1
            makers[id(output)] = operation
        last = makers.get(id(deepest))
        ends_branch = isinstance(operation, keras.layers.Add)
        if ends_branch and isinstance(last, keras.layers.BatchNormalization) and last.scale:
            gammas.append(last.gamma)
    return gammas


def model_for(job: Job, rank: int) -> keras.Model:
    """Build the job's model, and make its dtype policy Keras's global one.

    Call it in the strategy's scope.
    """
    check_keras()
    if not (job.user_model and job.spec.has_user_model):
        return build_model(
            job.spec.model,
            job.input_shape,
            job.data.classes,
            kernels=settings_of(job).kernels,
            bn_momentum=job.spec.bn_momentum,
            rank=rank,
        )
    facts, user = job.user_model, UserCode(job.user_model.code)
    shapes = facts.given_inputs and facts.given_inputs.shapes
    model = user_model.create(user, job.spec, shapes, facts.given_classes, job.seed)
    user_model.finish_building(model, facts.example.inputs)
    user.check_unchanged(facts.modules)
    user_model.separate_draws(model, rank, job.seed)
    keras.mixed_precision.set_global_policy(user_model.policy_of(model))
    return model
