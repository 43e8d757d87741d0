"""Find out what planning needs to know of a model and its data."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from tfdist.launch.launcher import Say, Target
from tfdist.spec.datasets import dataset_info
from tfdist.spec.model_probe import ModelProbe
from tfdist.spec.models import MODELS
from tfdist.spec.options.recipe import POLICIES
from tfdist.spec.options.workload import SYNTHETIC
from tfdist.spec.prepared_data import DataSummary, PreparedData
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.synthetic_data import synthetic_summary
from tfdist.spec.user_facts import CodeFiles, Program, UserModel, digest_of
from tfdist.study.workload_checks import check_augmentation, check_fit_options, check_images
from tfdist.usercode.locate import locate, locate_script
from tfdist.util.errors import InfeasibleError, InputError, NeedsFitError

# A probe's outcome depends on these options.
_PROBED = (
    "framework",
    "model",
    "loss",
    "code_dir",
    "dataset",
    "data_dir",
    "labelling",
    "precision",
    "needs_images",
)
_PROBED_SIZES = ("image_size", "input_shape", "classes", "dataset_size")

Found = TypeVar("Found")


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A Workload holds the parts of a Job that say what is trained."""

    data: DataSummary
    prepared: PreparedData | None = None
    user_model: UserModel | None = None
    program: Program | None = None
    digest: str = ""
    """This is a hash of the user's code and data, if the run has any."""


class Workloads:
    """This prepares each dataset and probes each model once, however many points share it."""

    def __init__(self, target: Target, say: Say, *, dry_run: bool = False) -> None:
        self._target = target
        self._say = say
        self._dry_run = dry_run

    def of(self, spec: RunSpec) -> Workload:
        """Prepare and try what `spec` trains, or raise InfeasibleError if its parts do not fit."""
        if spec.uses_fit:
            return self._for_fit(spec)
        check_augmentation(spec)
        names = (spec.model, spec.loss, spec.dataset)
        code = self._code(spec, *names) if spec.has_user_code else None
        prepared = self.data(spec)
        check_images(spec, prepared)
        user_model = self._model(spec, prepared)
        data = summarise_data(spec, prepared, user_model)
        digest = digest_of([code.digest, data.fingerprint]) if code else ""
        return Workload(data=data, prepared=prepared, user_model=user_model, digest=digest)

    def needs_fit(self, spec: RunSpec) -> bool:
        """Tell whether the built-in trainer would train the user's model otherwise than Keras."""
        if not spec.has_user_model:
            return False
        spec = spec.model_copy(update={"trainer": "fit"} if spec.has_user_dataset else {})
        prepared = self.data(spec)
        if stand_in := prepared is None and spec.dataset != SYNTHETIC:
            # Noise of the published shape stands in for data that is not at hand.
            info = dataset_info(spec.dataset)
            sizes = {"input_shape": info.shape, "classes": info.classes, "dataset": SYNTHETIC}
            spec = spec.model_copy(update=sizes)
        try:
            check_images(spec, prepared)
            self._model(spec.without(["trainer"]), prepared, undecided=True)
        except InfeasibleError:  # Planning comes upon it again, and skips the point.
            return False
        except NeedsFitError:
            return True
        except InputError:
            if not stand_in:
                raise
        return False

    def program(self, spec: RunSpec, *, wants_footprint: bool = False) -> Program:
        """Run the user's program as far as its first `fit`, once for each target."""
        check_fit_options(spec)
        if spec.script:
            code, prepared = locate_script(spec.script, spec.code_dir), None
            facts: Hashable = (spec.script, spec.script_args)
            doing = f"Running {spec.subject} as far as its first fit"
        else:
            code, prepared = self._code(spec, spec.model, spec.loss, spec.dataset), self.data(spec)
            check_augmentation(spec)
            check_images(spec, prepared)
            facts, doing = _probed(spec), f"Trying {spec.model} under Keras's fit"

        def probe() -> Program:
            self._say(doing)
            asked = ModelProbe(spec=spec, code=code, data=prepared, wants_footprint=wants_footprint)
            program = self._target.try_program(asked)
            for note in program.notes:
                self._say(f"Note: {note}")
            return program

        return self._once(("program", code.digest, facts, wants_footprint), probe)

    def data(self, spec: RunSpec) -> PreparedData | None:
        if spec.dataset == SYNTHETIC:
            return None
        code = self._code(spec, spec.dataset).digest if spec.has_user_dataset else ""
        key = (
            "data",
            spec.dataset,
            spec.data_dir,
            spec.labelling,
            spec.code_dir,
            code,
            self._dry_run,
        )
        for_fit = spec.uses_fit and spec.has_user_dataset
        prepare = partial(self._target.prepare, spec, self._say, look_only=self._dry_run)
        prepared = self._once((*key, for_fit), prepare)
        if not (prepared and prepared.as_written):  # These arrays serve the built-in trainer too.
            self._once((*key, False), lambda: prepared)
        return prepared

    def _for_fit(self, spec: RunSpec) -> Workload:
        check_fit_options(spec)
        prepared = self.data(spec)
        if prepared is None and spec.dataset != SYNTHETIC:
            code = self._code(spec, spec.model, spec.loss, spec.dataset)
            return Workload(data=summarise_data(spec, None), digest=code.digest)
        program = self.program(spec)
        if spec.script or (prepared and prepared.as_written):
            # Only its folder tells one pipeline's files from another's, short of reading them.
            source = [prepared.fingerprint, str(spec.data_dir)] if prepared else []
            data = DataSummary(
                shape=program.shape,
                classes=0,
                train_size=program.examples,
                test_size=0,
                fingerprint=digest_of([program.examples, program.shape, *source]),
            )
        elif prepared or not spec.has_user_model:
            data = summarise_data(spec, prepared)
        else:
            data = synthetic_summary(spec, program.shape, spec.classes or 0)
        if not spec.has_user_code:
            return Workload(data=data, prepared=prepared, program=program)
        data = data.model_copy(update={"fingerprint": f"{data.fingerprint}+{program.fingerprint}"})
        digest = digest_of(data.fingerprint)
        return Workload(data=data, prepared=prepared, program=program, digest=digest)

    def _code(self, spec: RunSpec, *names: str | None) -> CodeFiles:
        code_dir = spec.code_dir if spec.has_user_code else None
        return self._once(("code", code_dir, names), partial(locate, names, code_dir))

    def _model(
        self, spec: RunSpec, data: PreparedData | None, *, undecided: bool = False
    ) -> UserModel | None:
        """Probe the model. Return None if none of it is the user's, or its data is not at hand."""
        if not spec.needs_probe:
            return None
        code = self._code(spec, spec.model, spec.loss)
        if data is None and spec.dataset != SYNTHETIC:
            return None
        key = ("model", code.digest, _probed(spec))
        if refusal := self._target.findings.get((*key, "needs fit")) if undecided else None:
            raise refusal

        def probe() -> UserModel:
            self._say(f"Trying {spec.model} on a few examples")
            request = ModelProbe(spec=spec, code=code, data=data, undecided=undecided)
            try:
                user_model = self._target.try_model(request)
            except NeedsFitError as refusal:
                self._target.findings[(*key, "needs fit")] = refusal
                raise
            if spec.precision == "fp32" and user_model.policy != POLICIES["fp32"]:
                self._say(f"Note: {spec.model} computes in {user_model.policy}, and runs so here")
            if user_model.compiled and not undecided:
                self._say(
                    f"Note: the built-in trainer trains {spec.model} with {spec.optimizer}, "
                    "whatever it was compiled with. --trainer fit keeps its optimizer and metrics"
                )
            return user_model

        user_model = self._once(key, probe)
        if undecided and user_model.compiled:
            raise NeedsFitError(f"{spec.model} is compiled.")
        return user_model

    def _once(self, key: Hashable, find: Callable[[], Found]) -> Found:
        if key not in self._target.findings:
            self._target.findings[key] = find()
        found: Found = self._target.findings[key]
        return found


def _probed(spec: RunSpec) -> Hashable:
    """Return the options on which a probe's outcome depends."""
    facts = (getattr(spec, name) for name in (*_PROBED, *_PROBED_SIZES))
    return (*facts, bool(spec.epochs), bool(spec.save_model))


def summarise_data(
    spec: RunSpec, prepared: PreparedData | None, user_model: UserModel | None = None
) -> DataSummary:
    if prepared:
        data = DataSummary.model_validate(prepared, from_attributes=True)
    elif spec.dataset == SYNTHETIC:
        data = _synthetic(spec, user_model)
    else:  # A dry run goes by the published sizes, or by those that stand in for a folder's.
        info = dataset_info("folder" if spec.has_user_dataset else spec.dataset)
        data = DataSummary(**vars(info), fingerprint="")
    if user_model is None:
        return data
    classes = data.classes if user_model.scoring else 0
    fingerprint = f"{data.fingerprint}+{user_model.fingerprint}"
    return data.model_copy(update={"classes": classes, "fingerprint": fingerprint})


def _synthetic(spec: RunSpec, user_model: UserModel | None) -> DataSummary:
    if user_model:
        example = user_model.example
        shape, classes = example.inputs.fields[0].shape, example.labels.fields[0].values
    else:
        model = MODELS[spec.model]
        shape = spec.resized(spec.input_shape or model.input_shape)
        classes = spec.classes or model.classes
    return synthetic_summary(spec, shape, classes)
