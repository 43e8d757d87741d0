"""Make every repeat of one point, inside its job. The argument is the job's folder.

Scripts that wait in users' queues name this module, so it must keep its path.
"""

import signal
import sys
from contextlib import suppress
from pathlib import Path

from tfdist.launch.launcher import Stop
from tfdist.launch.selection import scheduler_class
from tfdist.results.checkpoint import checkpoint_step
from tfdist.results.record import Epoch, RunRecord
from tfdist.study.plan import equalise_threads, plan_points, stored_in
from tfdist.study.queue.ticket import Outcome, Request, Ticket
from tfdist.study.runner import Observer, Runner
from tfdist.study.settle import settle
from tfdist.util.errors import TfdistError
from tfdist.util.processes import interrupt_on_termination
from tfdist.worker.events import Event, Failure

_NEAR_THE_LIMIT = Failure(kind="preempted", reason="its job neared the time limit.")


def _say(text: str) -> None:
    with suppress(OSError):  # A full disk under the log must not end the runs.
        print(text, flush=True)


class _BatchJob(Observer):
    def __init__(self, ticket: Ticket, request: Request) -> None:
        self._ticket = ticket
        self._request = request
        self.outcome = ticket.read(Outcome) or Outcome()
        self.scheduler = scheduler_class(request.scheduler)
        self._stop: Stop | None = None
        grace = 0.75 * self.scheduler.warning_seconds(request.site)
        signal.signal(
            signal.SIGUSR1, lambda *_: setattr(self, "_stop", Stop(_NEAR_THE_LIMIT, grace))
        )

    def run(self) -> bool:
        """Make the runs, and say whether there is more to do than the time limit allowed."""
        request, store, outcome = self._request, self._ticket.store, self.outcome
        with self.scheduler.open_allocation(request.site, _say) as launcher:
            specs = [request.spec.model_copy(update={"defaulted": request.defaulted})]
            specs = settle(specs, launcher, _say) if request.defaulted else specs
            specs = equalise_threads(specs, launcher, request.busiest)
            runs = plan_points(
                specs,
                request.repeats,
                launcher,
                _say,
                id_in_outputs=request.own_outputs,
                stored=stored_in(store),
            )
            outcome.run_ids = [run.id for run in runs]
            self._ticket.write(outcome)

            timed = bool(specs[0].seconds)

            def progress() -> object:
                # Every try warms up anew under --seconds, so warm-up alone would go on for ever.
                paths = (store.folder(run.id).checkpoint for run in runs)
                steps = [checkpoint_step(path, timed=timed) or 0 for path in paths]
                return len(outcome.done), steps

            before = progress()
            runner = Runner(
                launcher,
                store,
                self,
                rerun=request.rerun,
                command=request.command,
                should_stop=lambda: self._stop,
            )
            runner.run([run for run in runs if run.id not in outcome.done])
        if runner.stopped and progress() == before:
            raise TfdistError(
                f"the job neared its time limit before it had {'timed' if timed else 'taken'} "
                "a step, so it was not queued again.",
                "Raise --time-limit.",
            )
        return bool(runner.stopped)

    def run_progressed(self, event: Event) -> None:
        if isinstance(event, Epoch):
            _say(f"epoch {event.epoch} ended at step {event.step:,}")

    def run_retried(self, record: RunRecord) -> None:
        _say(f"{record.id}: {record.reason}\nTrying again.")

    def run_ended(self, record: RunRecord) -> None:
        _say(f"{record.id}: {record.reason or record.status}")
        if record.finished or not self._stop:
            self.outcome.done.append(record.id)
            self._ticket.write(self.outcome)

    def warn(self, message: str) -> None:
        _say(f"Warning: {message}")


def main(folder: str) -> int:
    interrupt_on_termination()
    ticket = Ticket(Path(folder))
    if (request := ticket.read(Request)) is None:
        _say(f"Error: {folder} cannot be read here. Give --out a folder that all nodes share.")
        return 2
    job = _BatchJob(ticket, request)
    try:
        if job.run():
            _say("The time limit is near. Queueing this job again.")
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The scheduler ends this try with it.
            job.scheduler.requeue()
            return 0
    except (TfdistError, OSError) as error:
        _say(f"Error: {error}")
        job.outcome.error = " ".join(str(error).split("\n"))
    except KeyboardInterrupt:
        _say("Interrupted.")
        return 130
    job.outcome.ended = True
    ticket.write(job.outcome)
    return int(job.outcome.error is not None)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
