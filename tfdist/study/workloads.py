"""Find out what planning needs to know of a model and its data."""

from dataclasses import dataclass
from typing import Any

from tfdist.launch.launcher import Say, Target
from tfdist.spec.datasets import dataset_info
from tfdist.spec.model_probe import ModelProbe
from tfdist.spec.models import MODELS
from tfdist.spec.options.recipe import POLICIES
from tfdist.spec.options.workload import DEFAULT_DATASET_SIZE, SYNTHETIC
from tfdist.spec.prepared_data import DataSummary, PreparedData
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.user_facts import CodeFiles, Program, UserModel, digest_of
from tfdist.study.workload_checks import check_augmentation, check_images
from tfdist.usercode.locate import locate, locate_script

SYNTHETIC_TEST_SIZE = 1000
# A probe's outcome depends on these options.
_PROBED = ("model", "loss", "code_dir", "dataset", "data_dir", "precision", "needs_images")
_PROBED_SIZES = ("image_size", "input_shape", "classes")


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
        self._data: dict[Any, PreparedData | None] = {}
        self._code: dict[Any, CodeFiles] = {}
        self._probed: dict[Any, UserModel] = {}

    def of(self, spec: RunSpec) -> Workload:
        """Prepare and try what `spec` trains, or raise InfeasibleError if its parts do not fit."""
        if spec.script:
            return self._of_program(self.program(spec))
        check_augmentation(spec)
        names = (spec.model, spec.loss, spec.dataset)
        code = self.code(spec, *names) if spec.has_user_code else None
        prepared = self.data(spec)
        check_images(spec, prepared)
        user_model = self.model(spec, prepared)
        data = summarise_data(spec, prepared, user_model)
        digest = digest_of([code.digest, data.fingerprint]) if code else ""
        return Workload(data=data, prepared=prepared, user_model=user_model, digest=digest)

    def program(self, spec: RunSpec) -> Program:
        """Run the user's program as far as its first `fit`, once for each target."""
        code = locate_script(spec.script or "", spec.code_dir)
        if (key := (code.digest, spec.script, spec.script_args)) not in self._target.programs:
            self._say(f"Running {spec.subject} as far as its first fit")
            program = self._target.try_program(ModelProbe(spec=spec, code=code, data=None))
            for note in program.notes:
                self._say(f"Note: {note}")
            self._target.programs[key] = program
        return self._target.programs[key]

    def _of_program(self, program: Program) -> Workload:
        data = DataSummary(
            shape=program.shape,
            classes=0,
            train_size=program.examples,
            test_size=0,
            fingerprint=f"{digest_of([program.examples, program.shape])}+{program.fingerprint}",
        )
        return Workload(data=data, program=program, digest=digest_of(data.fingerprint))

    def data(self, spec: RunSpec) -> PreparedData | None:
        if spec.dataset == SYNTHETIC:
            return None
        if (key := (spec.dataset, spec.data_dir, spec.code_dir)) not in self._data:
            self._data[key] = self._target.prepare(spec, self._say, look_only=self._dry_run)
        return self._data[key]

    def code(self, spec: RunSpec, *names: str | None) -> CodeFiles:
        if (key := (spec.code_dir, names)) not in self._code:
            self._code[key] = locate(names, spec.code_dir)
        return self._code[key]

    def model(self, spec: RunSpec, data: PreparedData | None) -> UserModel | None:
        """Probe the model. Return None if none of it is the user's, or its data is not at hand."""
        if not spec.needs_probe:
            return None
        code = self.code(spec, spec.model, spec.loss)
        if data is None and spec.dataset != SYNTHETIC:
            return None
        facts = (getattr(spec, name) for name in (*_PROBED, *_PROBED_SIZES))
        if (key := (*facts, bool(spec.epochs), bool(spec.save_model))) not in self._probed:
            self._say(f"Trying {spec.model} on a few examples")
            info = MODELS.get(spec.model)
            usual = (info.input_shape, info.classes) if info else None
            probe = ModelProbe(spec=spec, code=code, data=data, usual=usual)
            user_model = self._target.try_model(probe)
            if spec.precision == "fp32" and user_model.policy != POLICIES["fp32"]:
                self._say(f"Note: {spec.model} computes in {user_model.policy}, and runs so here")
            if spec.has_user_model and user_model.has_loss and "optimizer" not in spec.settings():
                self._say(
                    f"Note: {spec.model} is trained with {spec.optimizer}, whatever it was "
                    "compiled with. --optimizer and --learning-rate choose"
                )
            self._probed[key] = user_model
        return self._probed[key]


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
    return DataSummary(
        shape=shape,
        classes=classes,
        train_size=spec.dataset_size or DEFAULT_DATASET_SIZE,
        test_size=SYNTHETIC_TEST_SIZE,
        fingerprint=SYNTHETIC,
    )
