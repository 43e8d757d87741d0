"""Choose the model for a job."""

import keras

from tfdist.models import user_model
from tfdist.models.build import build_model
from tfdist.models.keras_internals import check_keras
from tfdist.spec.job import Job
from tfdist.usercode.importer import UserCode
from tfdist.util.errors import TfdistError


def model_for(job: Job, rank: int) -> keras.Model:
    """Call it in the strategy's scope. Afterwards Keras's global policy is the model's."""
    check_keras()
    if not (job.user_model and job.spec.has_user_model):
        return build_model(
            job.spec.model,
            job.input_shape,
            job.data.classes,
            kernels=job.tuning.kernels,
            bn_momentum=job.spec.bn_momentum,
            rank=rank,
        )
    own, user = job.user_model, UserCode(job.user_model.code)
    model = user_model.create(user, job.spec, own.given_inputs, own.given_classes, job.seed)
    user_model.finish_building(model, own.example.inputs)
    for name, digest in user.modules().items():
        if own.modules.get(name, digest) != digest:
            raise TfdistError(f"{name} has changed since the study began.", "Start it again.")
    user_model.separate_draws(model, rank, job.seed)
    keras.mixed_precision.set_global_policy(user_model.policy_of(model))
    return model
