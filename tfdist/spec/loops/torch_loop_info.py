"""Declare the loop that trains a PyTorch module."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from tfdist.spec.job import Job, Tuning
from tfdist.spec.layout import DeviceType
from tfdist.spec.loops.builtin_loop import KEEP_FREED_MEMORY, check_target
from tfdist.spec.loops.loop_info import FrameworkFailure, LoopInfo, LoopSettings, NodeFacts
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.stored import Stored
from tfdist.spec.user_facts import UserModel
from tfdist.util.errors import InfeasibleError
from tfdist.util.frameworks import FRAMEWORK_VARIABLE, find_package


class TorchSettings(Stored):
    torch_compile: bool = Field(title="torch.compile")
    initial_weights: Literal["Keras's", "PyTorch's"] = Field(title="initial weights")


def has_keras_twin(job: Job) -> bool:
    """Say whether Keras can build the job's model here, and so draws its initial weights."""
    return job.tuning.settings["initial_weights"] == "Keras's"


class _TorchLoopInfo(LoopInfo):
    def entry_point(self, spec: RunSpec) -> str:
        if spec.allreduce_bytes:
            return "tfdist.training.pytorch.torch_allreduce:TorchAllReduceBenchmark"
        return self.factory

    def examine_node(self) -> NodeFacts:
        return {"keras": all(find_package(name, "tensorflow") for name in ("tensorflow", "keras"))}

    def tune(
        self, spec: RunSpec, device_type: DeviceType, node: NodeFacts, user_model: UserModel | None
    ) -> Tuning:
        from_keras = node["keras"] and not spec.has_user_model
        settings = TorchSettings(
            torch_compile=spec.torch_compile,
            initial_weights="Keras's" if from_keras else "PyTorch's",
        )
        # Without this setting, cuBLAS is not deterministic.
        exact = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"} if spec.deterministic else {}
        return Tuning(settings=settings.model_dump(), environment=KEEP_FREED_MEMORY | exact)

    def check_spec(self, spec: RunSpec) -> None:
        pytorch = f"{spec.strategy} trains with PyTorch"
        if spec.uses_fit:
            raise InfeasibleError(
                f"{pytorch}, and {spec.subject} is to be trained by Keras's fit.",
                "Use a strategy of TensorFlow's, or give --model a function that returns a "
                "torch.nn.Module, without --trainer fit.",
            )
        if spec.loss:
            raise InfeasibleError(
                f"{pytorch}, where the loss is cross-entropy.", "Leave out --loss."
            )

    def check(self, job: Job) -> None:
        check_target(job.spec)
        if job.spec.save_model and not has_keras_twin(job):
            raise InfeasibleError(
                "under PyTorch, --save-model needs a built-in model and TensorFlow.",
                "Use --save-weights.",
            )

    def usual_settings(self, device_type: str | None) -> Mapping[str, object]:
        return {"torch_compile": False}

    def speed_up(self, spec: RunSpec, settings: LoopSettings, device_type: str) -> str | None:
        return "--torch-compile" if device_type == "gpu" and not spec.torch_compile else None

    def failure_kind(self, error: Exception) -> FrameworkFailure | None:
        if type(error).__name__ == "OutOfMemoryError" or "can't allocate memory" in str(error):
            return "out_of_memory"
        return None


TORCH_LOOP = _TorchLoopInfo(
    name="torch",
    factory="tfdist.training.pytorch.torch_trainer:TorchTrainer",
    applies=lambda spec, strategy: strategy.topology.framework == "torch",
    framework="torch",
    packages={"torch": "PyTorch"},
    variables={FRAMEWORK_VARIABLE: "torch"},
    recorded_variables=("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"),
    settings=TorchSettings,
    unranked=("initial_weights",),
)
