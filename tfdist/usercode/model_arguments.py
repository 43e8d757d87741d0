"""Work out what the user's model function is called with."""

from tfdist.spec.code_names import is_function
from tfdist.spec.model_probe import ModelProbe
from tfdist.spec.models import MODELS
from tfdist.spec.user_facts import Structure
from tfdist.usercode.importer import UserCode

DEFAULT_SHAPE = (32, 32, 3)
DEFAULT_CLASSES = 10


def model_arguments(probe: ModelProbe, user: UserCode) -> tuple[Structure | None, int | None]:
    """Return the inputs and the number of classes that the model function is called with.

    On synthetic data, a function keeps its defaults unless flags say otherwise.
    """
    spec, data = probe.spec, probe.data

    def needs(name: str) -> bool:
        parameter = user.takes(spec.model, name) if is_function(spec.model) else None
        return parameter is not None and parameter.default is parameter.empty

    if data and data.example and not spec.needs_images:
        return data.example.inputs, data.classes or None
    if data:
        return Structure.one(spec.resized(data.shape), "float32"), data.classes or None
    usual = MODELS.get(spec.model)
    shape, classes = (
        (usual.input_shape, usual.classes) if usual else (DEFAULT_SHAPE, DEFAULT_CLASSES)
    )
    told = bool(usual or spec.input_shape or spec.image_size) or needs("input_shape")
    inputs = Structure.one(spec.resized(spec.input_shape or shape), "float32") if told else None
    return inputs, spec.classes or (classes if usual or needs("classes") else None)
