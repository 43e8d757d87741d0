"""Run the user's program as far as its first step, so that mistakes show before workers start."""

import math
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import keras
import tensorflow as tf

from tfdist.distribute.factory import create_strategy
from tfdist.models.keras_internals import all_layers
from tfdist.models.step_footprint import step_footprint
from tfdist.models.traced_products import flops_per_example
from tfdist.spec.footprint import Footprint
from tfdist.spec.model_probe import ModelProbe
from tfdist.spec.strategies import resolve_strategy
from tfdist.spec.user_facts import Program, digest_of
from tfdist.training.fit import batches, fit_callbacks
from tfdist.training.fit import keras_fit_internals as internals
from tfdist.training.fit.dataset_internals import Stage
from tfdist.training.fit.engine import Engine
from tfdist.training.fit.replica import current_replica
from tfdist.training.fit.replicated_step import ReplicatedStep
from tfdist.training.fit.session import Arguments, Session
from tfdist.training.fit.sources import ShareStream
from tfdist.training.programs.choose_program import program_for
from tfdist.training.programs.file_guard import FileGuard
from tfdist.training.programs.script_program import ScriptProgram
from tfdist.training.programs.user_program import Interruption, UserProgram
from tfdist.util.errors import InputError
from tfdist.util.wording import listed
from tfdist.worker.work_order import RANK_VARIABLE

_USE_FIT = "Move the loop's body into a train_step and call fit, or use tfdist.create_strategy."


def answer(request: str) -> str:
    """Answer planning: take a ModelProbe as JSON, and return a Program as JSON."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        return (
            _Trial(ModelProbe.model_validate_json(request), Path(scratch)).run().model_dump_json()
        )


class _Trial:
    def __init__(self, probe: ModelProbe, scratch: Path) -> None:
        self.probe = probe
        self.guard = FileGuard(scratch)
        self.found: Program | None = None
        os.environ[RANK_VARIABLE] = "0"
        on_gpu = probe.spec.device_type != "cpu" and tf.config.list_physical_devices("GPU")
        alone = resolve_strategy("auto", clustered=False).name
        strategy = create_strategy(alone, probe.spec, device_type="gpu" if on_gpu else "cpu")
        Engine(strategy, self._begin_fit)
        internals.wrap_seam("apply", self._refuse_other_loops)
        self.program: UserProgram = program_for(probe, probe.spec.seed)

    def run(self) -> Program:
        self.guard.guarded = "existing"
        try:
            Interruption.ends(self.program.run)
        finally:
            self.guard.release()
        if not self.found:
            raise InputError(
                f"{self.probe.spec.subject} ended without training a step through Keras's fit.",
                f"Put any arguments that make it train after --. {_USE_FIT}",
            )
        return self.found

    def notes(self) -> list[str]:
        notes, program = list(self.program.substituted), self.program
        if isinstance(program, ScriptProgram) and program.count_fit_calls() > 1:
            notes.append(
                f"{program.name} may call fit more than once. A benchmark times the first call, "
                "and --epochs applies to that one. A training distributes them all."
            )
        if kept := [name for name in self.guard.kept if os.path.lexists(name)]:
            notes.append(f"Planning and benchmarks keep {listed(kept, most=3)}, which it removes.")
        if (backend := os.environ.get("KERAS_BACKEND", "tensorflow")) != "tensorflow":
            notes.append(f"Keras runs on TensorFlow here, although the code asks for {backend}.")
        return notes

    def _begin_fit(self, *parts: Any) -> Session:
        return Session(*parts) if self.program.preparing else _FirstStep(self, *parts)

    def _refuse_other_loops(self, original: Callable[..., Any], *given: Any, **named: Any) -> Any:
        if current_replica() or self.program.preparing:
            return original(*given, **named)
        cause = f"{self.probe.spec.subject} updates its weights in a loop of its own, outside fit."
        raise Interruption(InputError(cause, _USE_FIT))


class _FirstStep(Session):
    def __init__(self, trial: _Trial, *parts: Any) -> None:
        super().__init__(*parts)
        self._trial = trial
        self._epochs = 0

    def fit(self, keras_fit: Callable[..., Any], arguments: Arguments) -> Any:
        if self._trial.found:  # The program caught the interruption.
            raise Interruption
        self._trial.guard.guarded = "all"
        self._epochs = arguments["epochs"] - arguments["initial_epoch"]
        given = fit_callbacks.listed(arguments["callbacks"])
        kept = [one for one in given if not isinstance(one, fit_callbacks.WRITERS)]
        return super().fit(keras_fit, arguments | {"callbacks": kept, "verbose": 0})

    def take_step(self, step: ReplicatedStep, stream: ShareStream, *, training: bool) -> NoReturn:
        shares = next(stream)
        step.build(shares, training=True)
        (batch,), trial, obstacle = shares.parts, self._trial, None
        try:
            step.check(training=True)
            batches.size(batch)
        except InputError as error:
            obstacle = error.cause, error.fix
        inputs = keras.utils.unpack_x_y_sample_weight(batch)[0]
        first = next(leaf for leaf in tf.nest.flatten(inputs) if leaf is not None)
        trial.found = Program(
            code=trial.probe.code,
            fingerprint=self._fingerprint(),
            batch_size=shares.examples,
            epochs=self._epochs,
            examples=self._count_examples(shares.examples),
            shape=tuple(size or 0 for size in first.shape[1:]),
            notes=tuple(trial.notes()),
            obstacle=obstacle,
            flops=flops_per_example(step.surveyed_graph, shares.examples),
            footprint=self._footprint(step, batch) if trial.probe.wants_footprint else None,
        )
        raise Interruption

    def _footprint(self, step: ReplicatedStep, batch: Any) -> Footprint:
        if self.model.run_eagerly:
            cause = f"{self._trial.probe.spec.subject} runs eagerly, so its step cannot be traced."
            raise Interruption(InputError(cause, "Compile it without run_eagerly."))
        survey = step.survey
        state = [variable for one in survey.optimizers for variable in one.variables]
        return step_footprint(step.trace_alone, batch, self.model, survey.trained.values(), state)

    def _fingerprint(self) -> str:
        probe, code = self._trial.probe, self._trial.program.code
        layers = [type(layer).__name__ for layer in all_layers(self.model)]
        shapes = [tuple(weight.shape) for weight in self.model.weights]
        modules = code.modules() if code else {}
        return digest_of([probe.code.digest, probe.spec.script_args, modules, layers, shapes])

    def _count_examples(self, batch: int) -> int:
        """Count an epoch's examples. A last batch of unknown size counts as whole."""
        cursor = self.cursors[0]
        source, steps = cursor.source, cursor.num_batches or 0
        kind, counts = internals.input_kind(source.adapter), []
        if kind == "arrays":
            counts = [internals.array_sizes(source.adapter)[0]]
        elif kind == "tf.data":
            stages = (one for one in Stage(source.dataset).upstream() if "Batch" in one.kind)
            counts = [int(stage.inputs[0].dataset.cardinality()) for stage in stages]
        return next((n for n in counts if n > 0 and math.ceil(n / batch) == steps), steps * batch)
