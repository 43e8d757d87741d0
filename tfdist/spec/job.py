"""A run with every choice made."""

from pydantic import BaseModel, ConfigDict

from tfdist.spec.layout import Layout
from tfdist.spec.loops.builtin_loop import Tuning
from tfdist.spec.models import MODELS
from tfdist.spec.options.recipe import OPTIMIZER_RATES
from tfdist.spec.prepared_data import DataSummary, PreparedData
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.strategies import STRATEGIES, Family
from tfdist.spec.user_facts import UserModel
from tfdist.util.digests import digest

USER_MODEL_RATE = 0.01  # Keras's default for SGD


class Job(BaseModel):
    """One feasible run."""

    model_config = ConfigDict(frozen=True)

    spec: RunSpec
    repeat: int
    strategy: str
    """The strategy that runs, so never `auto`."""
    layout: Layout
    tuning: Tuning
    data: DataSummary
    prepared: PreparedData | None = None
    """None for synthetic data."""
    user_model: UserModel | None = None
    """Set where the model or the loss is the user's."""

    @property
    def family(self) -> Family:
        return STRATEGIES[self.strategy].family

    @property
    def seed(self) -> int:
        return self.spec.seed + self.repeat

    @property
    def training_id(self) -> str:
        """A hash of what decides the weights. Threads do not, and differ between machines."""
        settings = {k: v for k, v in self.spec.settings().items() if not k.endswith("threads")}
        facts = [settings, self.seed, self.layout.devices, self.data.fingerprint]
        return digest(facts, 16)

    @property
    def local_replicas(self) -> int:
        return self.layout.devices // self.layout.workers

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.spec.resized(self.data.shape)

    @property
    def inter_op_threads(self) -> int:
        """One per replica, and one so that an all-reduce can go on beside the backward pass."""
        if self.spec.inter_op_threads:
            return self.spec.inter_op_threads
        if self.layout.device_type == "gpu":
            return max(self.layout.threads, self.local_replicas + 1)
        if self.layout.threads == self.local_replicas == 1:
            return 1  # two ops on one core only push each other out of its cache
        return self.local_replicas + 1

    @property
    def base_learning_rate(self) -> float:
        """Before any scaling."""
        spec = self.spec
        for_sgd = USER_MODEL_RATE if spec.has_user_model else MODELS[spec.model].learning_rate
        return spec.learning_rate or OPTIMIZER_RATES.get(spec.optimizer, for_sgd)

    @property
    def can_overlap(self) -> bool:
        """Whether gradients appear one by one. XLA and accumulation hand them over all at once."""
        return not self.tuning.xla and self.spec.accumulate == 1

    @property
    def total_steps(self) -> int:
        """Warm-up included."""
        if self.spec.steps:
            return self.spec.warmup_steps + self.spec.steps
        return self._steps_by(self.spec.epochs or 0)

    @property
    def warmup_steps(self) -> int:
        """Under `epochs` they are part of the run, and leave at least half of it to be timed."""
        if self.spec.steps:
            return self.spec.warmup_steps
        return min(self.spec.warmup_steps, self.total_steps // 2)

    @property
    def epoch_ends(self) -> dict[int, int]:
        """The step at which each epoch ends. Of epochs that end on one step, the last stands."""
        last_epoch = {self._steps_by(epoch): epoch for epoch in range((self.spec.epochs or 0) + 1)}
        return {epoch: step for step, epoch in last_epoch.items() if step}

    def _steps_by(self, epoch: int) -> int:
        return epoch * self.data.train_size // self.layout.global_batch_size
