"""Declare the loop in which Keras's own `fit` trains the user's program."""

from pydantic import Field

from tfdist.spec.job import Tuning
from tfdist.spec.layout import DeviceType
from tfdist.spec.loops.loop_info import LoopSettings, NodeFacts
from tfdist.spec.loops.tensorflow_loop import ONEDNN_SWITCH, TensorFlowLoopInfo
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.stored import Stored
from tfdist.spec.user_facts import UserModel


class FitSettings(Stored):
    """These say how `fit` computed its gradients."""

    xla: bool = Field(title="XLA")
    onednn: bool = Field(title="oneDNN")


class _FitLoopInfo(TensorFlowLoopInfo):
    def tune(
        self, spec: RunSpec, device_type: DeviceType, node: NodeFacts, user_model: UserModel | None
    ) -> Tuning:
        """Leave TensorFlow as plain Python would find it. The program says whether XLA runs."""
        onednn = bool(node["onednn"])
        return Tuning(
            settings=FitSettings(xla=spec.xla == "on", onednn=onednn).model_dump(),
            # A vocabulary that comes from a set must have one order on every worker.
            environment={ONEDNN_SWITCH: str(int(onednn)), "PYTHONHASHSEED": "0"},
        )

    def can_overlap(self, spec: RunSpec, settings: LoopSettings) -> bool:
        return not settings["xla"]

    def fallbacks(self, spec: RunSpec, settings: LoopSettings) -> list[str]:
        lost = spec.xla == "on" and not settings["xla"]
        return ["XLA was asked for, but the step ran without it."] if lost else []


FIT_LOOP = _FitLoopInfo(
    name="fit",
    factory="tfdist.training.programs.fit_loop:FitLoop",
    applies=lambda spec, strategy: spec.uses_fit,
    settings=FitSettings,
    uneven_batches=True,
)
