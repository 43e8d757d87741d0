"""Train what --model and --dataset name with plain `model.fit`, as a script of the user's would."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfdist.data.choose_feed import feed_for
from tfdist.data.feed import Feed
from tfdist.data.feed_datasets import fit_arguments
from tfdist.data.user_feed import GeneratedFeed
from tfdist.data.user_input import UserInput
from tfdist.models import user_model
from tfdist.models.build import build_model, last_gammas, with_normalisation
from tfdist.models.keras_internals import compiled_loss, output_names
from tfdist.spec.code_names import is_function
from tfdist.spec.model_probe import PROBE_BATCH, ModelProbe
from tfdist.spec.models import MODELS
from tfdist.spec.prepared_data import DataSummary, PreparedData, Split
from tfdist.spec.synthetic_data import synthetic_summary
from tfdist.spec.user_facts import Example
from tfdist.training import probe_data
from tfdist.training.programs.default_compile import Sample, complete
from tfdist.training.programs.user_program import UserProgram
from tfdist.training.user_loss import UserLoss, given_loss
from tfdist.usercode.importer import UserCode
from tfdist.usercode.model_arguments import model_arguments
from tfdist.util.errors import InfeasibleError

ModelAndInput = tuple[keras.Model, dict[str, Any], Sample]
"""A ModelAndInput is a model, the arguments of its `fit`, and a way to get one of its batches."""


class DeclaredProgram(UserProgram):
    def __init__(self, probe: ModelProbe, seed: int) -> None:
        self.code = self._user = UserCode(probe.code)
        self.substituted = []
        self._probe, self._spec, self._seed = probe, probe.spec, seed
        self._batch_size = probe.spec.global_batch_size or probe.spec.batch_size or 1
        self._comes_in_batches = False
        self.preparing = True  # The user's modules may call fit as they are imported.

    def run(self) -> None:
        spec, data = self._spec, self._probe.data
        if data is None:
            model, arguments, sample = self._on_noise()
        else:
            model, arguments, sample = (self._as_written if data.as_written else self._stored)(data)
        self.substituted += complete(model, spec, self._user, sample)
        if model.weights:
            spec.check_policy(user_model.policy_of(model))
        if spec.lr_decay.startswith("plateau") and "validation_data" not in arguments:
            raise InfeasibleError(
                f"--lr-decay plateau needs validation, and {spec.dataset} gives one split.",
                "Return a validation split too.",
            )
        self.batch_size = None if self._comes_in_batches else self._batch_size
        self.preparing = False
        with self._user.blamed(
            f"training {spec.model}", "Make the model and its loss fit its data."
        ):
            model.fit(**arguments, verbose=0)

    def _model(self, input_shape: Any, classes: int | None) -> keras.Model:
        spec = self._spec
        if spec.has_user_model:
            return user_model.create(self._user, spec, input_shape, classes, self._seed)
        keras.utils.set_random_seed(self._seed)
        model = build_model(spec.model, input_shape, classes or 1, bn_momentum=spec.bn_momentum)
        for gamma in last_gammas(model) if spec.zero_gamma else ():
            gamma.assign(tf.zeros(gamma.shape))
        return model

    def _as_written(self, data: PreparedData) -> ModelAndInput:
        spec, user = self._spec, self._user

        def wanted(name: str) -> bool:
            return is_function(spec.model) and user.takes(spec.model, name) is not None

        with user.blamed(spec.dataset):
            source = UserInput(user, spec.dataset, data.data_dir, self._seed)
            counted = wanted("classes") or not spec.has_user_model
            classes = spec.classes or (source.classes() if counted else 0)
            if spec.has_user_model:
                shape = source.input_shape() if wanted("input_shape") else None
                model = self._model(shape, classes or None)
                source.expect(model)
            else:
                model = self._for_images(source.sample[0], classes)
            arguments = source.fit_arguments(self._batch_size, by_epochs=bool(spec.epochs))
            self._comes_in_batches = source.comes_in_batches

        def sample() -> tuple[Any, Any]:
            with user.blamed(spec.dataset):
                return source.sample

        return model, arguments, sample

    def _for_images(self, images: Any, classes: int) -> keras.Model:
        """Build a built-in model for the user's images, behind a layer that normalises them."""
        spec, smallest = self._spec, MODELS[self._spec.model].min_size
        if tf.nest.is_nested(images) or np.ndim(images) not in (3, 4) or not classes:
            raise InfeasibleError(
                f"{spec.model} is a classifier of images, and {spec.dataset} gives other data.",
                "Return images with class numbers, or give --model one of your own.",
            )
        shape = (*np.shape(images)[1:], 1)[:3]
        if min(shape[:2]) < smallest:
            raise InfeasibleError(
                f"{spec.model} needs images of at least {smallest} pixels, and these have "
                f"{min(shape[:2])}.",
                f"Resize them in {spec.dataset}.",
            )
        pixels = np.asarray(images, np.float64).reshape(-1, shape[2])
        deviations = [float(std) or 1.0 for std in pixels.std(axis=0)]
        self.substituted.append("The images were normalised by the mean and deviation of a batch.")
        return with_normalisation(
            self._model(shape, classes), shape, pixels.mean(axis=0), deviations
        )

    def _stored(self, data: PreparedData) -> ModelAndInput:
        given, classes = model_arguments(self._probe, self._user)
        assert given
        model = self._model(given.shapes, classes)
        if data.example and data.origin != data.name:
            self.substituted.append(f"A tenth of {data.name} was held out for validation.")
        if not data.example or self._spec.needs_images:
            threads = tf.config.threading.get_intra_op_parallelism_threads() or 1
            summary = DataSummary.model_validate(data, from_attributes=True)
            return self._fed(model, feed_for(self._spec, summary, data, threads))
        inputs, labels = _arrays(data, "train")
        arguments = {"x": inputs, "y": labels, "batch_size": self._batch_size}
        if self._spec.epochs:
            arguments["validation_data"] = _arrays(data, "test")
        rows = slice(PROBE_BATCH)
        return model, arguments, lambda: tf.nest.map_structure(lambda a: a[rows], (inputs, labels))

    def _on_noise(self) -> ModelAndInput:
        spec = self._spec
        given, classes = model_arguments(self._probe, self._user)
        model = self._model(given and given.shapes, classes)
        inputs = probe_data.inputs_of(model, given, spec.model)
        example = Example(inputs=inputs, labels=probe_data.labels_of(self._probe))
        loss = self._loss(model)
        # Such a step, like an autoencoder's, most often takes no labels.
        if unlabelled := loss is None and user_model.has_custom(model, "train_step"):
            self.substituted.append("The synthetic data had no labels, as no loss is compiled.")
        else:
            with self._user.blamed(f"calling {spec.model}", f"Make it fit inputs of {inputs}."):
                outputs = model(probe_data.sample_batch(self._probe, example)[0], training=False)
            example = Example(inputs=inputs, labels=probe_data.labels_for(outputs, loss, classes))
        summary = synthetic_summary(spec, inputs.fields[0].shape, example.labels.fields[0].values)
        if probe_data.is_images_and_classes(example) and not unlabelled:
            return self._fed(model, feed_for(spec, summary, None))
        if spec.augments:
            raise InfeasibleError(
                f"{spec.model} is not an image classifier, so its synthetic data cannot be "
                "augmented.",
                "Leave out --augment and --cutout.",
            )
        model, arguments, sample = self._fed(model, GeneratedFeed(spec, summary, example))
        for name in arguments.keys() & {"x", "validation_data"} if unlabelled else ():
            arguments[name] = arguments[name].map(lambda inputs, _: inputs)
        return model, arguments, sample

    def _loss(self, model: keras.Model) -> UserLoss | None:
        """Return the loss that synthetic labels have to suit."""
        if self._spec.loss:
            with self._user.blamed("the loss"):
                loss = given_loss(self._spec.loss, self._user, logits=True)
            return UserLoss(loss, None, output_names(model))
        compiled = compiled_loss(model)
        return UserLoss(*compiled, output_names(model)) if compiled else None

    def _fed(self, model: keras.Model, feed: Feed) -> ModelAndInput:
        arguments = fit_arguments(feed, self._batch_size, self._seed)
        few = fit_arguments(feed, PROBE_BATCH, self._seed)["x"]
        return model, arguments, lambda: next(iter(few))


def _arrays(data: PreparedData, split: Split) -> tuple[Any, Any]:
    """Return a split's inputs and labels, with whole numbers in the types that they came in."""
    assert data.example
    arrays = [
        np.asarray(array, None if array.dtype.kind == "f" else dtype)
        for array, dtype in zip(data.load_user_arrays(split), data.given_dtypes, strict=True)
    ]
    count = len(data.example.inputs.fields)
    return data.example.inputs.pack(arrays[:count]), data.example.labels.pack(arrays[count:])
