"""Submit a study's jobs to a scheduler, follow them, and pick up those of an earlier command."""

from collections.abc import Sequence

from tfdist.launch.launcher import Say
from tfdist.launch.scheduler import Scheduler
from tfdist.spec.run_spec import RunSpec
from tfdist.study.dispatch import Dispatcher, PointPreview, StudyResult
from tfdist.study.queue.queue_plan import QueuedPoint, plan_queue
from tfdist.study.queue.queue_runner import QueueRunner
from tfdist.util.errors import InfeasibleError


class QueueDispatcher(Dispatcher[Scheduler, QueuedPoint]):
    def plan(
        self, specs: Sequence[RunSpec], repeats: int | None, say: Say, *, dry_run: bool = False
    ) -> list[QueuedPoint]:
        how = self.execution
        return plan_queue(
            specs,
            repeats,
            self.target,
            how.store,
            say,
            rerun=how.rerun,
            command=how.command,
            dry_run=dry_run,
        )

    def run(self, planned: Sequence[QueuedPoint]) -> StudyResult:
        with self.execution.activity() as say:
            runner = QueueRunner(self.target, self.execution.store, say, self.execution.caps)
            records = runner.run(planned)
        if runner.stopped:
            return StudyResult(records, stopped=runner.stopped.failure.reason)
        return StudyResult(records, queued=runner.unfinished)

    def preview(self, planned: Sequence[QueuedPoint]) -> list[PointPreview]:
        return [
            PointPreview(point.run, point.request.repeats, point.runs_left, point.script.text)
            for point in planned
        ]

    def train(self, spec: RunSpec) -> StudyResult:
        with self.execution.activity() as say:
            (point,) = self.plan([spec], 1, say)
        if point.run.refusal:
            raise point.run.refusal
        result = self.run_locked([point])
        for record in result.records:
            if record.status == "skipped":  # The job has judged the point on its own nodes.
                raise InfeasibleError(record.reason or "")
        return result
