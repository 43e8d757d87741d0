"""Declare tfdist's built-in loop, which trains a Keras model with TensorFlow."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from tfdist.spec.job import Job, Tuning
from tfdist.spec.layout import DeviceType
from tfdist.spec.loops.loop_info import LoopSettings, NodeFacts
from tfdist.spec.loops.tensorflow_loop import ONEDNN_SWITCH, TensorFlowLoopInfo
from tfdist.spec.models import MODELS
from tfdist.spec.options.target import missing_metric
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.stored import Stored
from tfdist.spec.user_facts import UserModel
from tfdist.util.errors import InfeasibleError

Kernels = Literal["stock", "tuned"]
METRICS = ("loss", "accuracy", "top5_accuracy", "val_loss", "val_accuracy", "val_top5_accuracy")

# tf.distribute's input iterator makes glibc hand freed memory back at once, so gRPC's buffers fault
# in anew at every step. Horovod has no such iterator, and would win for a reason not its own.
KEEP_FREED_MEMORY = {
    "MALLOC_TOP_PAD_": str(256 * 2**20),
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
}


class BuiltinSettings(Stored):
    """These say how the built-in loop computes its gradients."""

    xla: bool = Field(title="XLA")
    kernels: Kernels = Field(title="kernels")
    onednn: bool = Field(title="oneDNN")


def settings_of(job: Job) -> BuiltinSettings:
    return BuiltinSettings.model_validate(job.tuning.settings)


def can_overlap(job: Job) -> bool:
    return BUILTIN_LOOP.can_overlap(job.spec, job.tuning.settings)


def check_target(spec: RunSpec) -> None:
    if spec.target_accuracy and (missing := missing_metric(spec.target_accuracy, METRICS)):
        raise InfeasibleError(missing, "For another metric, compile it into your own model.")


class _BuiltinLoopInfo(TensorFlowLoopInfo):
    def entry_point(self, spec: RunSpec) -> str:
        if spec.allreduce_bytes:
            return "tfdist.training.allreduce_benchmark:AllReduceBenchmark"
        if spec.asynchronous:
            return "tfdist.training.served_trainer:ServedTrainer"
        return self.factory

    def tune(
        self, spec: RunSpec, device_type: DeviceType, node: NodeFacts, user_model: UserModel | None
    ) -> Tuning:
        """Choose the fastest known settings. Batch, strategy and device count have no say in them.

        GPUs run the stock layers, which call cuDNN, under XLA. On CPUs, XLA's convolutions are
        slower than oneDNN's and take long to compile, so it is off unless asked for, as in Keras.
        """
        on_gpu = device_type == "gpu"
        kernels: Kernels = "stock" if on_gpu else spec.kernels
        onednn = kernels == "tuned" or bool(node["onednn"])
        # XLA has no deterministic gradient for max pooling.
        xla = on_gpu and not spec.deterministic if spec.xla == "auto" else spec.xla == "on"
        if spec.has_user_model:
            # The user's layers run as they are, in a process that is set up as for any other model.
            kernels = "stock"
            xla = xla and (user_model is None or user_model.allows_xla(device_type))
        # Set even where it is the default, so that the record also holds for workers on other CPUs.
        environment = {ONEDNN_SWITCH: str(int(onednn))}
        return Tuning(
            settings=BuiltinSettings(xla=xla, kernels=kernels, onednn=onednn).model_dump(),
            environment=environment | (KEEP_FREED_MEMORY if spec.kernels == "tuned" else {}),
        )

    def check(self, job: Job) -> None:
        spec, model = job.spec, MODELS.get(job.spec.model)
        check_target(spec)
        user_model = job.user_model
        if spec.xla == "on" and user_model and not user_model.allows_xla(job.layout.device_type):
            raise InfeasibleError(
                f"{spec.model} has layers that XLA cannot compile.", "Use --xla off."
            )
        if spec.asynchronous and user_model and user_model.assigns_weights:
            raise InfeasibleError(
                f"{spec.model} has a layer that changes its own weights, which servers would undo.",
                "Use a synchronous strategy.",
            )
        if spec.deterministic and settings_of(job).xla and model and model.max_pools:
            raise InfeasibleError(
                f"XLA has no deterministic gradient for the max pooling in {spec.model}.",
                "Use --xla off, or leave --deterministic out.",
            )

    def can_overlap(self, spec: RunSpec, settings: LoopSettings) -> bool:
        # XLA hands the gradients over all at once, and so does a worker to its servers.
        return not (settings["xla"] or spec.asynchronous) and super().can_overlap(spec, settings)

    def step_revision(self, device_type: str | None, policy: str, settings: LoopSettings) -> int:
        # The third gives batch norm its bf16 maps without casting them.
        if (policy, settings["kernels"]) == ("mixed_bfloat16", "tuned"):
            return 3
        # The second updates one flat vector under XLA, and copies nothing from a GPU to the host.
        return 2 if device_type == "gpu" or settings["xla"] else 1

    def usual_settings(self, device_type: str | None) -> Mapping[str, object]:
        on_gpu = device_type == "gpu"
        return {"xla": on_gpu, "kernels": "stock" if on_gpu else "tuned"}

    def fallbacks(self, spec: RunSpec, settings: LoopSettings) -> list[str]:
        lost = spec.xla == "on" and not settings["xla"]
        return ["XLA was asked for, but the step ran without it."] if lost else []

    def speed_up(self, spec: RunSpec, settings: LoopSettings, device_type: str) -> str | None:
        if spec.has_user_model:  # It runs as it is, or is refused.
            return None
        if device_type == "cpu":
            return "--kernels tuned" if settings["kernels"] == "stock" else None
        return None if settings["xla"] else "--xla on"


BUILTIN_LOOP = _BuiltinLoopInfo(
    name="builtin",
    factory="tfdist.training.trainer:Trainer",
    applies=lambda spec, strategy: True,
    settings=BuiltinSettings,
)
