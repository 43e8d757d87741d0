"""List the models that tfdist knows. Planning reads this, so it imports no framework."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelInfo:
    """A ModelInfo holds what is known about a model without building it.

    `builder` is "module:function". The function takes the symbolic images and the number of
    classes, and returns the logits. It uses only Keras layers, and calls each of them once.
    `torch_builder` takes the number of classes, and returns the same model as a PyTorch module.
    `min_size` is the smallest image side the model accepts.
    `input_shape` and `classes` are the defaults for synthetic data.
    `learning_rate` is the default for SGD with a momentum of 0.9.
    `max_pools` is whether it has max pooling, for which XLA has no deterministic gradient.
    `residual` is whether it has residual branches that end in batch norm, for `--zero-gamma`.
    """

    name: str
    builder: str
    torch_builder: str
    min_size: int = 4
    input_shape: tuple[int, int, int] = (224, 224, 3)
    classes: int = 1000
    learning_rate: float = 0.01
    max_pools: bool = True
    residual: bool = False


@dataclass(frozen=True)
class BlockInfo:
    """A BlockInfo describes a part of a network that can be inspected and not trained.

    `builder` takes the symbolic input and the numbers that the flag `option` gives.
    """

    builder: str
    option: str
    default: tuple[int, ...]
    meaning: str
    input_shape: tuple[int, int, int]
    any_count: bool = False


BLOCKS = {
    "inception_naive": BlockInfo(
        "tfdist.models.inception:naive_module",
        "--filters",
        (128, 192, 96),
        "the filters of the 1×1, 3×3 and 5×5 branches",
        (32, 32, 256),
    ),
    "inception_reduced": BlockInfo(
        "tfdist.models.inception:reduced_module",
        "--filters",
        (128, 128, 192, 32, 96, 64),
        "the filters of the 1×1; the 3×3's reduction and the 3×3; the same for the 5×5; the pool",
        (32, 32, 256),
    ),
    "conv_stack": BlockInfo(
        "tfdist.models.classic_layers:conv_stack",
        "--kernel-sizes",
        (5, 5, 5),
        "the side of each kernel",
        (32, 32, 3),
        any_count=True,
    ),
}


_RESNETS = "tfdist.models.pytorch.torch_resnets"
_CLASSICS = "tfdist.models.pytorch.torch_classics"


def _cifar_resnet(name: str, learning_rate: float = 0.1) -> ModelInfo:
    return ModelInfo(
        name,
        f"tfdist.models.cifar_resnet:{name}",
        f"{_RESNETS}:{name}",
        input_shape=(32, 32, 3),
        classes=10,
        learning_rate=learning_rate,
        max_pools=False,
        residual=True,
    )


MODELS: dict[str, ModelInfo] = {
    info.name: info
    for info in (
        ModelInfo(
            "convnet",
            "tfdist.models.convnet:convnet",
            f"{_CLASSICS}:convnet",
            4,
            (28, 28, 1),
            10,
            0.03,
            max_pools=False,
        ),
        _cifar_resnet("resnet20"),
        _cifar_resnet("resnet32"),
        _cifar_resnet("resnet44"),
        _cifar_resnet("resnet56"),
        # He et al. found 0.1 too large for this depth until training is under way.
        _cifar_resnet("resnet110", learning_rate=0.01),
        ModelInfo(
            "resnet50", "tfdist.models.resnet50:resnet50", f"{_RESNETS}:resnet50", residual=True
        ),
        ModelInfo("vgg16", "tfdist.models.vgg:vgg16", f"{_CLASSICS}:vgg16", min_size=32),
        ModelInfo("vgg19", "tfdist.models.vgg:vgg19", f"{_CLASSICS}:vgg19", min_size=32),
        ModelInfo(
            "inception_v3",
            "tfdist.models.inception:inception_v3",
            "tfdist.models.pytorch.torch_inception_v3:inception_v3",
            75,
            (299, 299, 3),
        ),
        ModelInfo("alexnet", "tfdist.models.alexnet:alexnet", f"{_CLASSICS}:alexnet", min_size=63),
        ModelInfo("googlenet", "tfdist.models.inception:googlenet", f"{_CLASSICS}:googlenet"),
    )
}
