"""Build a registered model or the user's in PyTorch, and name its weights as Keras would."""

from collections.abc import Iterator
from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from tfdist.models.pytorch.torch_layers import Residual
from tfdist.spec.code_names import is_keras_file
from tfdist.spec.models import MODELS
from tfdist.spec.run_spec import RunSpec
from tfdist.usercode.importer import MODEL_WANTS, UserCode
from tfdist.util.errors import InfeasibleError, InputError


def build_module(
    name: str, input_shape: tuple[int, ...], classes: int, *, bn_momentum: float = 0.9
) -> nn.Module:
    """Build a module from NCHW images to logits. `input_shape` is height, width and channels."""
    module = resolve_name(MODELS[name].torch_builder)(classes)
    with torch.no_grad():
        module.eval()(torch.zeros(1, *input_shape).permute(0, 3, 1, 2))
    for layer in _with_twins(module):
        if layer.twin.initialise:
            layer.twin.initialise(layer.weight)
        else:  # cuDNN needs a scale, even one that is not trained.
            del layer.weight
            layer.register_buffer("weight", torch.ones_like(layer.bias), persistent=False)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1 - bn_momentum
    return module.train()


def user_module(
    user: UserCode, spec: RunSpec, input_shape: tuple[int, ...] | None, classes: int | None
) -> nn.Module:
    """Call the user's model function. `input_shape` is of one example, as the module gets it."""
    made = None
    if not is_keras_file(spec.model):
        if isinstance(user.get(spec.model), nn.Module):
            fix = "Name a function that builds and returns it."
            raise InputError(f"{spec.model} is a model.", fix)
        made = user.call(spec.model, {"input_shape": input_shape, "classes": classes}, MODEL_WANTS)
    if isinstance(made, nn.Module):
        return made
    if is_keras_file(spec.model) or any(k.__name__ == "KerasSaveable" for k in type(made).__mro__):
        raise InfeasibleError(
            f"{spec.model} is a Keras model, and {spec.strategy} trains with PyTorch.",
            "Give --model a function that returns a torch.nn.Module, or use another --strategy.",
        )
    raise InputError(
        f"{spec.model} returned {type(made).__name__}, not a PyTorch module.",
        "End it with `return model`, where that is a torch.nn.Module.",
    )


def exported_weights(module: nn.Module) -> dict[str, Tensor]:
    """Return views of the weights: as Keras names and shapes them, or else the `state_dict`."""
    views: dict[str, Tensor] = {}
    for layer in _with_twins(module):
        if isinstance(layer, nn.BatchNorm2d):
            parts = {"gamma": layer.weight} if layer.twin.initialise else {}
            parts |= {"beta": layer.bias, "moving_mean": layer.running_mean}
            parts["moving_variance"] = layer.running_var
        else:
            axes = (2, 3, 1, 0) if isinstance(layer, nn.Conv2d) else (1, 0)
            parts = {"kernel": layer.weight.permute(axes), "bias": layer.bias}
        views |= {f"{layer.twin.name}/{k}": v.detach() for k, v in parts.items() if v is not None}
    return views or dict(module.state_dict())


def zero_last_gammas(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, Residual):
            nn.init.zeros_(layer.branch[-1].weight)


def _with_twins(module: nn.Module) -> Iterator[nn.Module]:
    return (layer for layer in module.modules() if hasattr(layer, "twin"))
