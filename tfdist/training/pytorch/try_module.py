"""Try the user's PyTorch module on a few examples, before any run is paid for."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tfdist.models.pytorch.torch_build import user_module
from tfdist.spec.model_probe import PROBE_BATCH, ModelProbe
from tfdist.spec.options.recipe import POLICIES
from tfdist.spec.user_facts import Example, Field, Scoring, Structure, UserModel, digest_of
from tfdist.usercode.importer import UserCode
from tfdist.usercode.model_arguments import DEFAULT_SHAPE, model_arguments
from tfdist.util.errors import InfeasibleError, InputError


def answer(request: str) -> str:
    """Answer planning: take a ModelProbe as JSON, and return a UserModel as JSON."""
    return try_module(ModelProbe.model_validate_json(request)).model_dump_json()


def try_module(probe: ModelProbe) -> UserModel:
    spec, data, user = probe.spec, probe.data, UserCode(probe.code)
    given, classes = model_arguments(probe, user)
    if data and not (data.classes and (not data.example or data.example.inputs.kind == "one")):
        raise InfeasibleError(
            f"PyTorch's loop takes one input and its class, which {spec.dataset} does not give.",
            "Return one array of inputs, and whole numbers from 0 or one-hot rows as the labels.",
        )
    stored = given or Structure.one(DEFAULT_SHAPE, "float32")
    field = stored.fields[0]
    if are_images := spec.needs_images or not spec.has_user_dataset:
        field = Field(shape=(field.shape[2], *field.shape[:2]), dtype="float32")
    module = user_module(user, spec, field.shape if given else None, classes)
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise InputError(
            f"{spec.model} has lazy layers, whose weights do not exist yet.",
            "Call the module once on an example before you return it.",
        )
    if not (weights := [weight for weight in module.parameters() if weight.requires_grad]):
        raise InputError(
            f"{spec.model} cannot be trained: it has no trainable weights.",
            "Unfreeze some of its layers.",
        )
    dtype = torch.int64 if field.dtype == "int64" else torch.float32
    inputs = torch.zeros(PROBE_BATCH, *field.shape, dtype=dtype)
    with user.blamed(f"calling {spec.model}", f"Make it fit inputs of {field.shape}."):
        logits = module.cpu()(inputs)
    width = _count_logits(spec.model, logits, (data.classes if data else classes) or 2)
    with user.blamed(f"training {spec.model}"):
        functional.cross_entropy(logits, torch.zeros(PROBE_BATCH, dtype=torch.int64)).backward()
    modules, shapes = user.modules(), [tuple(weight.shape) for weight in weights]
    return UserModel(
        code=probe.code,
        modules=modules,
        fingerprint=digest_of([probe.code.digest, modules, shapes]),
        given_inputs=given and Structure(fields=(field,)),
        given_classes=classes,
        example=Example(inputs=stored, labels=Structure.one((), "int64", classes or width)),
        generated=False,
        scoring=Scoring(width=width, probabilities=False),
        probabilities=False,
        has_loss=False,
        policy=POLICIES[spec.precision],
        compiles=True,
        idle_weights=any(weight.grad is None for weight in weights),
        channels_last=are_images and _takes_channels_last(module, inputs),
    )


class _RefusingPaddedPools(TorchFunctionMode):
    """With channels last, their gradients are wrong on CUDA: pytorch#188344."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        padding = args[3] if len(args) > 3 else (kwargs or {}).get("padding", 0)
        if function is functional.avg_pool2d and np.any(padding):
            raise RuntimeError("a padded average pool")
        return function(*args, **kwargs or {})


def _takes_channels_last(module: nn.Module, images: Tensor) -> bool:
    """Try the layout, in which the common `x.view(len(x), -1)` fails."""
    layout = {"memory_format": torch.channels_last}
    try:
        with _RefusingPaddedPools():
            logits = module.to(**layout)(images.to(**layout))
        logits.sum().backward()
    except RuntimeError:
        return False
    return True


def _count_logits(name: str, outputs: Any, classes: int) -> int:
    shape = tuple(outputs.shape) if isinstance(outputs, Tensor) else ()
    if len(shape) != 2 or shape[0] != PROBE_BATCH or shape[1] < classes:
        raise InputError(
            f"for {PROBE_BATCH} examples of {classes} classes, {name} returned "
            f"{f'the shape {shape}' if shape else f'a {type(outputs).__name__}'}.",
            "Return one tensor with a logit for each class. A model function can take `classes`.",
        )
    return int(shape[1])
