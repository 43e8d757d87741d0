"""Run the user's program in a worker, and measure the `fit` that it calls."""

import json
import os
import time
from collections.abc import Callable, Iterator
from itertools import repeat
from pathlib import Path
from typing import Any

import keras

from tfdist.distribute.factory import start_tensorflow
from tfdist.distribute.strategy import Strategy
from tfdist.results.record import Closing, Effective, FitFacts
from tfdist.spec.job import Job
from tfdist.spec.model_probe import ModelProbe
from tfdist.spec.user_facts import CodeFiles
from tfdist.training import traces, what_ran
from tfdist.training.fit.copies import Copies
from tfdist.training.fit.engine import Engine
from tfdist.training.fit.keras_fit_internals import input_kind
from tfdist.training.fit.session import Session
from tfdist.training.fit.shares import DATA_DIFFERS, Shares
from tfdist.training.outputs import output_writers
from tfdist.training.programs.choose_program import program_for
from tfdist.training.programs.file_guard import FileGuard
from tfdist.training.programs.fit_books import Books
from tfdist.training.programs.fit_clock import FitClock
from tfdist.training.programs.fit_state import MAX_ENDED_BYTES, FitState, Position
from tfdist.training.programs.measured_fit import MeasuredFit
from tfdist.training.programs.script_program import ScriptProgram
from tfdist.training.programs.user_program import Interruption
from tfdist.util.errors import InputError
from tfdist.worker.events import EventWriter, Notice, Phase
from tfdist.worker.investigation import investigate
from tfdist.worker.loop import Training
from tfdist.worker.pausing import Checkpoints
from tfdist.worker.run_context import RunContext
from tfdist.worker.self_checks import check_replica_count
from tfdist.worker.timing import Report

_NO_XLA = "XLA was turned off, since this step needs the other replicas before it ends."
_FILLS_CACHE = (
    "The pipeline has a cache, which the first epoch fills. A benchmark shorter than an epoch "
    "times that filling, so later epochs may be faster. --epochs 3 would show it."
)


class FitLoop(Training[Strategy]):
    join = staticmethod(start_tensorflow)

    def __init__(self, job: Job, strategy: Strategy, events: EventWriter) -> None:
        super().__init__(job, strategy, events)
        self._state = FitState(strategy)
        self._engine = Engine(strategy, self._begin_fit)
        self._last: MeasuredFit | None = None
        self._effective: Effective | None = None

    def state(self) -> FitState:
        return self._state

    def train(self, context: RunContext, checkpoints: Checkpoints, report: Report) -> None:
        job, events, progress = self.job, self.events, checkpoints.progress
        check_replica_count(self.peers, job.layout.devices)
        self._books = Books(
            job=job,
            events=events,
            context=context,
            checkpoints=checkpoints,
            state=self._state,
            computes=self.peers.computes,
            clock=FitClock(self.peers, checkpoints, report, job),
            report=report,
            position=Position.model_validate(progress.position),
            starting=self._start_training,
            is_chief=not self.peers.rank,
            resuming=progress.step > 0,
        )
        is_the_real_run = not (job.spec.is_benchmark or self.peers.rank)
        self._guard = FileGuard(events.folder, [context.folder.path], caches=is_the_real_run)
        self._started = time.perf_counter()
        code = job.code or CodeFiles(roots=(), files={})
        with events.patience(f"running {job.spec.subject}"):
            batch = {"batch_size": None, "global_batch_size": job.layout.global_batch_size}
            probe = ModelProbe(spec=job.spec.model_copy(update=batch), code=code, data=job.prepared)
            self._program = program_for(probe, job.seed)
            self._folder = getattr(self._program, "folder", Path.cwd())
            self._say_where()
            # What a resumed script does before its checkpoint, it has done before.
            self._guard.guarded = (
                "existing" if job.spec.is_benchmark or progress.step else "nothing"
            )
            try:
                self._run_program()
            finally:
                self._guard.release()
                self._books.clock.release()
        if not (self._last and self._effective):
            raise InputError(f"{job.spec.subject} took no training step through Keras's fit.")
        if job.spec.is_benchmark and not self._books.clock.timed_steps:
            raise InputError(
                f"fit ended after {progress.step} steps, before the first timed one.",
                "Give it more data, or give fewer --warmup-steps.",
            )
        events.send(self._described(self._effective))

    def _run_program(self) -> None:
        books = self._books
        try:
            Interruption.ends(self._program.run)
        except InputError as error:
            # Code that follows the training often expects files that only the chief has written.
            between_fits = 0 < books.fits == len(books.position.histories)
            if not (self.peers.rank and between_fits) or self._meet(fitting=False)[0]:
                raise
            text = f"after its last fit, worker {self.peers.rank} failed where the first did not"
            self.events.send(Notice(text=f"{text}, so the run stands: {error.cause}"))
        else:
            self._check_same_path(fitting=False)

    def _meet(self, *, fitting: bool) -> list[bool]:
        """Wait until every worker starts a `fit` or has ended, and return which ones start one."""
        self._guard.end_turn()
        found = self.peers.gather([fitting])[:, 0].astype(bool).tolist()
        if self.peers.workers > 1 and not self.job.spec.is_benchmark:
            names = json.dumps([self._relative(name) for name in self._guard.written])
            chiefs = json.loads(self.peers.share(names.encode()))
            if self.peers.rank and not self._books.resuming:
                self._guard.publish({os.path.normpath(self._folder / name) for name in chiefs})
        return list(found)

    def _relative(self, name: str) -> str:
        """Name a file alike on hosts where the script runs in different folders."""
        return name.removeprefix(f"{self._folder}/")

    def _check_same_path(self, *, fitting: bool) -> None:
        if len(set(found := self._meet(fitting=fitting))) > 1:
            raise InputError(
                f"worker {found.index(True)} calls fit, and worker {found.index(False)} does not.",
                "Let every worker call each fit, and see their logs for an error.",
            )

    def _say_where(self) -> None:
        program = self._program
        if self.job.spec.is_benchmark or self.peers.rank:
            return
        if isinstance(program, ScriptProgram) and not program.is_at_home:
            text = f"the first host lacks your folder, so the script writes into {program.folder}."
            self.events.send(Notice(text=text))

    def _begin_fit(self, strategy: Strategy, copies: Copies, model: keras.Model) -> Session:
        books = self._books
        self._guard.end_turn()
        if self._program.preparing:
            return Session(strategy, copies, model)
        if self.job.spec.is_benchmark and books.fits:  # The program caught the interruption.
            raise Interruption
        try:
            self._check_same_path(fitting=True)
        except InputError as error:
            raise Interruption(error) from None
        if not books.fits:
            self.events.send(Phase(name="model", seconds=time.perf_counter() - self._started))
        if self.job.spec.is_benchmark or strategy.rank:
            self._guard.guarded = "all"
        elif books.fits == len(books.position.histories):
            self._guard.release()
        if books.fits and not (books.resuming or books.checkpoints.frozen):
            self._stop_saving_if_large()
        assert self.job.program
        fit = MeasuredFit(books, strategy, copies, model)
        batch = self._program.batch_size or self.job.program.batch_size
        fit.ratio = self.job.layout.global_batch_size / batch
        return fit

    def _stop_saving_if_large(self) -> None:
        if self._state.is_too_large():
            self._books.checkpoints.frozen, self._state.arrays = True, {}
            text = (
                f"the fits so far hold over {MAX_ENDED_BYTES >> 30} GiB of variables, which a "
                "checkpoint would need too, so no more checkpoints are saved."
            )
            if not self.peers.rank:
                self.events.send(Notice(text=text))

    def _start_training(self, fit: MeasuredFit) -> None:
        assert fit.step
        self._last = fit
        if fit.model.jit_compile and not fit.step.uses_xla:
            self._books.substituted[_NO_XLA] = None
        if self._effective:
            return
        optimizers = (getattr(o, "inner_optimizer", o) for o in fit.step.survey.optimizers)
        facts = FitFacts(
            optimizer=", ".join(type(optimizer).__name__ for optimizer in optimizers),
            input=input_kind(fit.cursors[0].source.adapter),
            split=fit.cursors[0].source.split,
        )
        graph = fit.step.graph(next(iter(fit.samples.values())))
        found: dict[str, Any] = {
            "rate": fit.learning_rate or 0.0,
            "xla": fit.step.uses_xla,
            "fit": facts,
        }
        self._effective = what_ran.effective(self.job, self.peers, fit.model, graph, **found)
        self.events.send(self._described(self._effective))

    def _described(self, effective: Effective) -> Effective:
        """Add what may change while the program runs."""
        assert effective.fit
        assert self._last
        split = self._last.cursors[0].source.split
        substituted = [*self._program.substituted, *self._books.substituted]
        facts = effective.fit.model_copy(update={"split": split, "substituted": substituted})
        warnings = effective.warnings + ([DATA_DIFFERS] if split == "sent" else [])
        if self.job.spec.is_benchmark and self._last.cursors[0].source.has_cache:
            warnings.append(_FILLS_CACHE)
        return effective.model_copy(update={"fit": facts, "warnings": warnings})

    def save_outputs(self) -> None:
        assert self._last
        self._last.average_statistics()
        self.write_outputs(output_writers(self.job, self._last.model))

    def closing(self) -> Closing:
        return what_ran.peaks(self.peers)

    def investigate(self, context: RunContext, step_seconds: float) -> None:
        fit = self._last
        assert fit
        assert fit.step
        cached = repeat(next(iter(fit.samples.values())))
        with self._engine.hiding():
            steps = (_FurtherSteps(fit), fit.further_batches(), lambda: cached)
            investigate(
                self,
                context,
                *steps,
                traces.instruments_of(self.peers),
                burst=1,
                step_seconds=step_seconds,
                may_read_back=not fit.step.uses_xla,
            )


class _FurtherSteps:
    """These are the steps of a `fit` that has ended, without its callbacks."""

    def __init__(self, fit: MeasuredFit) -> None:
        assert fit.step
        self._step = fit.step
        self._samples = fit.samples.values()
        self.finish = fit.finish

    def __call__(self, batches: Any) -> None:
        self._step(next(batches))

    def without_all_reduce(self, batches: Iterator[Shares]) -> Callable[[Any], None]:
        alone = self._step.without_all_reduce()
        for shares in self._samples:
            alone(shares)
        return lambda batches: alone(next(batches))
