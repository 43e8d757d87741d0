"""Find out from PyTorch what really ran."""

import os

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from tfdist.distribute.torch_group import TorchGroup
from tfdist.results.record import Closing, Effective
from tfdist.spec.loops.torch_loop_info import has_keras_twin
from tfdist.spec.options.recipe import POLICIES
from tfdist.worker.resource_usage import peak_memory
from tfdist.worker.self_checks import NO_BF16, describe_run

OWN_INITIAL_WEIGHTS = (
    "TensorFlow was not installed, so PyTorch drew other initial weights than Keras would have. "
    "The examples and their augmentation are the same."
)


def effective(
    group: TorchGroup, module: nn.Module, *, rate: float, flops: float | None = None
) -> Effective:
    job, spec, warnings = group.job, group.job.spec, group.warnings()
    ampere = group.on_gpu and torch.cuda.get_device_capability(group.device) >= (8, 0)
    if group.on_gpu and spec.precision == "bf16" and not ampere:
        warnings.append(NO_BF16)
    trains_from_the_zoo = not (spec.has_user_model or spec.allreduce_bytes)
    if trains_from_the_zoo and not has_keras_twin(job):
        warnings.append(OWN_INITIAL_WEIGHTS)
    allowed = os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    return describe_run(
        job,
        group,
        collective=group.describe(),
        precision=POLICIES[spec.precision],
        tf32=ampere and allowed and torch.backends.cudnn.allow_tf32,
        threads=torch.get_num_threads(),
        inter_op_threads=1,  # Eager PyTorch runs one op at a time.
        learning_rate=rate,
        trainable_parameters=sum(w.numel() for w in module.parameters() if w.requires_grad),
        flops_per_example=flops,
        warnings=warnings,
    )


def training_flops(module: nn.Module, example: Tensor) -> float | None:
    """Count one example's forward pass, and twice as much for the backward one."""
    modes = [(part, part.training) for part in module.modules()]
    # Batch norm cannot train on one example, and must keep its statistics.
    module.eval()
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        module(example)
    for part, training in modes:
        part.training = training
    return 3.0 * counter.get_total_flops() or None


def peaks(group: TorchGroup) -> Closing:
    return peak_memory(group, torch.cuda.max_memory_allocated(group.device) if group.on_gpu else 0)
