"""Run the built-in loop with its weights on parameter servers."""

from tfdist.results.checkpoint import Progress
from tfdist.results.record import Closing
from tfdist.training.served_step import ServedStep
from tfdist.training.trainer import Trainer
from tfdist.worker.events import RunFailedError
from tfdist.worker.pausing import Checkpoints
from tfdist.worker.run_context import RunContext
from tfdist.worker.timing import Report


class ServedTrainer(Trainer):
    step: ServedStep
    _step_type = ServedStep

    def train(self, context: RunContext, checkpoints: Checkpoints, report: Report) -> None:
        super().train(context, checkpoints, report)
        self._check_updates(checkpoints.progress)

    def closing(self) -> Closing:
        return super().closing().model_copy(update={"staleness": self.step.state.staleness()})

    def _check_updates(self, progress: Progress) -> None:
        """Fail unless the servers took each update once. The coordinator repeats a broken one."""
        taken, counted = sum(self.step.state.staleness()), progress.step * self.peers.workers
        if self.peers.rank == 0 and taken != counted:
            raise RunFailedError(
                "replicas_disagree",
                f"the servers took {taken:,} updates, and the timed steps held {counted:,}.",
                "Check the links between the workers and the servers, and run it again.",
            )
