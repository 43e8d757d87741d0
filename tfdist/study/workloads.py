"""Find out what planning needs to know of a model and its data."""

from typing import Any

from tfdist.launch.launcher import Say, Target
from tfdist.spec.datasets import dataset_info
from tfdist.spec.model_probe import ModelProbe
from tfdist.spec.models import MODELS
from tfdist.spec.options.recipe import POLICIES
from tfdist.spec.options.workload import DEFAULT_DATASET_SIZE, SYNTHETIC
from tfdist.spec.prepared_data import DataSummary, PreparedData
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.user_facts import CodeFiles, UserModel
from tfdist.usercode.locate import locate

SYNTHETIC_TEST_SIZE = 1000
# A probe's outcome depends on these options.
_PROBED = ("model", "loss", "code_dir", "dataset", "data_dir", "precision", "needs_images")
_PROBED_SIZES = ("image_size", "input_shape", "classes")


class Workloads:
    """This prepares each dataset and probes each model once, however many points share it."""

    def __init__(self, target: Target, say: Say, *, dry_run: bool = False) -> None:
        self._target = target
        self._say = say
        self._dry_run = dry_run
        self._data: dict[Any, PreparedData | None] = {}
        self._code: dict[Any, CodeFiles] = {}
        self._probed: dict[Any, UserModel] = {}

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
