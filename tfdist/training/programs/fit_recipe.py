"""Apply the recipe options that the user gave to a compiled model, and nothing else."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import keras

from tfdist.models.keras_internals import compile_arguments, given_rate, take_schedule
from tfdist.spec.job import Job
from tfdist.spec.run_spec import RunSpec, flag
from tfdist.training.optimizer import is_kernel
from tfdist.training.programs.fit_optimizers import CLASSES, make_optimizer, redirect
from tfdist.util.errors import InputError
from tfdist.util.wording import listed
from tfdist.worker.schedule import Schedule

# These are no part of an update rule, so they outlast a change of it.
_KEPT = (
    *("clipnorm", "global_clipnorm", "clipvalue", "loss_scale_factor"),
    *("use_ema", "ema_momentum", "ema_overwrite_frequency", "gradient_accumulation_steps"),
)


@dataclass
class _Adaptation:
    """An Adaptation says what was done to one optimizer."""

    sentences: list[str] = field(default_factory=list)
    base_rate: Callable[[int], Any] | None = None
    """If the rate must be set at each step, this gives it before the options' factor."""


# A script may call fit again with the same optimizer, whose rate must not be scaled twice.
_ADAPTED: WeakKeyDictionary[keras.Optimizer, _Adaptation] = WeakKeyDictionary()


class FitRecipe:
    """A FitRecipe changes `model` as it is built, which must be before any step of a `fit`."""

    def __init__(self, job: Job, model: keras.Model) -> None:
        self.callbacks: list[keras.callbacks.Callback] = []
        """These must be added to the `fit`."""
        self._job, self._spec, self._model = job, job.spec, model
        self._schedule = Schedule(_in_whole_batches(job))
        said = self._set_xla()
        for name, held in _optimizers_of(model).items():
            if (optimizer := _inner(held)) not in _ADAPTED:
                adaptation = _Adaptation(self._replace(name, held))
                optimizer = _inner(getattr(model, name))
                self._adjust(optimizer, adaptation)
                _ADAPTED[optimizer] = adaptation
            said += _ADAPTED[optimizer].sentences
            if base_rate := _ADAPTED[optimizer].base_rate:
                self.callbacks.append(RateSetter(job, optimizer, base_rate))
        self.substituted = list(dict.fromkeys(said)) if job.spec.has_user_model else []
        """Each of these sentences names something of the user's that an option changed."""

    def _set_xla(self) -> list[str]:
        model, xla = self._model, self._spec.xla
        if xla == "auto" or (before := bool(model.jit_compile)) == (xla == "on"):
            return []
        model.jit_compile = xla == "on"
        model.train_function = model.test_function = None
        # Keras keeps it off for layers that it cannot compile, which the record then says.
        changed = bool(model.jit_compile) != before
        return [f"--xla {xla} replaced the model's jit_compile={before}."] * changed

    def _replace(self, name: str, held: keras.Optimizer) -> list[str]:
        spec, model, old = self._spec, self._model, _inner(held)
        if not spec.gives("optimizer") or type(old) is CLASSES[spec.optimizer]:
            return []
        kept = {argument: getattr(old, argument) for argument in _KEPT}
        new = make_optimizer(spec, learning_rate=given_rate(old), **kept)
        if held is not old:
            new = type(held)(new, held.initial_scale, held.dynamic_growth_steps)
        setattr(model, name, new)
        if name == "optimizer":
            compile_arguments(model)["optimizer"] = new
        model.train_function = None
        rate = "" if spec.learning_rate else f", and kept its {_rate_in_words(old)}"
        return [f"--optimizer {spec.optimizer} replaced the compiled {type(old).__name__}{rate}."]

    def _adjust(self, optimizer: keras.Optimizer, adaptation: _Adaptation) -> None:
        adaptation.sentences += _set_momentum(optimizer, self._spec)
        adaptation.sentences += self._set_direction(optimizer)
        self._set_rate(optimizer, adaptation)

    def _set_direction(self, optimizer: keras.Optimizer) -> list[str]:
        spec, said, kind = self._spec, [], type(optimizer).__name__
        if spec.gives("weight_decay") and optimizer.weight_decay:
            if optimizer.weight_decay != spec.weight_decay:
                said.append(
                    f"--weight-decay {spec.weight_decay:g} replaced {kind}'s compiled "
                    f"weight_decay of {optimizer.weight_decay:g}."
                )
            optimizer.weight_decay = spec.weight_decay
            if spec.weight_decay_on == "kernels":
                said.append("--weight-decay-on kernels kept biases and batch norm from decaying.")
                _decay_only_kernels(optimizer, self._model)
            spec = spec.without(["weight_decay"])
        elif spec.weight_decay:
            said.append(f"--weight-decay {spec.weight_decay:g} was added to {kind}'s gradients.")
        if spec.optimizer == "lars":
            said.append("--optimizer lars scaled each kernel's gradient before SGD's update.")
        if spec.weight_decay or spec.optimizer == "lars":
            redirect(optimizer, spec)
            self._model.train_function = None
        return said

    def _set_rate(self, optimizer: keras.Optimizer, adaptation: _Adaptation) -> None:
        job, spec, said = self._job, self._spec, adaptation.sentences
        options = [name for name in ("lr_scaling", "lr_warmup", "lr_decay") if spec.gives(name)]
        grown = spec.mode == "weak" and job.layout.devices > 1
        if spec.epochs and grown and spec.lr_scaling == "none":
            said.append(
                "The global batch grew with the devices, and the learning rate did not. "
                "--lr-scaling makes it follow."
            )
        if not (options or spec.learning_rate):
            return
        was = _rate_in_words(optimizer)
        if own_schedule := take_schedule(optimizer):
            self._model.train_function = None
        if spec.learning_rate:
            optimizer.learning_rate, own_schedule = spec.learning_rate, None
            if _rate_in_words(optimizer) != was:
                said.append(f"--learning-rate {spec.learning_rate:g} replaced the compiled {was}.")
        if not options:
            return
        flags = listed(f"{flag(name)} {getattr(spec, name)}" for name in options)
        base = f", from a base batch of {spec.base_batch_size:,}" * (spec.lr_scaling != "none")
        said.append(f"{flags} multiplied the {_rate_in_words(optimizer, own_schedule)}{base}.")
        rate = float(optimizer.learning_rate)
        if own_schedule or self._schedule.varies:
            adaptation.base_rate = own_schedule or (lambda _: rate)
            if spec.script:
                said.append("tfdist set the learning rate at each step, over any callback's.")
        else:
            optimizer.learning_rate = rate * self._schedule.target / job.base_learning_rate


class RateSetter(keras.callbacks.Callback):
    """A RateSetter sets an optimizer's rate before each step, from the steps that it has taken."""

    def __init__(
        self, job: Job, optimizer: keras.Optimizer, base_rate: Callable[[int], Any]
    ) -> None:
        super().__init__()
        self._job, self._optimizer, self._base_rate = job, optimizer, base_rate
        self._schedule = Schedule(_in_whole_batches(job))
        self.val_losses: list[list[Any]] = []
        """These are each epoch's last step and validation loss. A checkpoint keeps lists."""

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        step = self._step()
        self._schedule.observe_losses([(step, loss) for step, loss in self.val_losses])
        factor = self._schedule.rate(step) / self._job.base_learning_rate
        self._optimizer.learning_rate = float(self._base_rate(step)) * factor

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not self._job.spec.lr_decay.startswith("plateau"):
            return
        if "val_loss" in logs:
            self.val_losses.append([self._step(), float(logs["val_loss"])])

    def _step(self) -> int:
        return int(self._optimizer.iterations) * (self._optimizer.gradient_accumulation_steps or 1)


def _in_whole_batches(job: Job) -> Job:
    """Round an epoch up to whole global batches, since `fit` starts each on a new step."""
    batch = job.layout.global_batch_size
    size = max(1, -(-job.data.train_size // batch)) * batch
    return job.model_copy(update={"data": job.data.model_copy(update={"train_size": size})})


def _optimizers_of(model: keras.Model) -> dict[str, keras.Optimizer]:
    """Return the model's optimizers by attribute. A train_step of the user's may use several."""
    found = {name: one for name, one in vars(model).items() if isinstance(one, keras.Optimizer)}
    # A compile() of the user's own leaves Keras's default optimizer beside theirs, unused.
    if len(found) > 1 and type(found.get("optimizer")) is keras.optimizers.RMSprop:
        del found["optimizer"]
    return found


def _inner(optimizer: keras.Optimizer) -> keras.Optimizer:
    scales_loss = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    return optimizer.inner_optimizer if scales_loss else optimizer


def _rate_in_words(optimizer: keras.Optimizer, schedule: Any = None) -> str:
    rate = schedule or given_rate(optimizer)
    return "learning rate schedule" if callable(rate) else f"learning rate of {rate:g}"


def _set_momentum(optimizer: keras.Optimizer, spec: RunSpec) -> list[str]:
    said, kind = [], type(optimizer).__name__
    for option, names in (("momentum", ("momentum", "beta_1")), ("nesterov", ("nesterov",))):
        if not spec.gives(option):
            continue
        name, value = next((n for n in names if hasattr(optimizer, n)), None), getattr(spec, option)
        if name is None or (optimizer.built and value and not getattr(optimizer, name)):
            raise InputError(
                f"the compiled {kind} has no {names[0]} for {flag(option)} to set.",
                f"Leave out {flag(option)}, or replace the optimizer with --optimizer.",
            )
        if getattr(optimizer, name) != value:
            said.append(f"{flag(option)} replaced {kind}'s {name} with {value}.")
            setattr(optimizer, name, value)
    return said


def _decay_only_kernels(optimizer: keras.Optimizer, model: keras.Model) -> None:
    if optimizer.built or not model.built:
        raise InputError(
            "--weight-decay-on needs a model that is built, and an optimizer that has not trained.",
            "Leave it out, and call the optimizer's exclude_from_weight_decay().",
        )
    optimizer.exclude_from_weight_decay([w for w in model.trainable_weights if not is_kernel(w)])
