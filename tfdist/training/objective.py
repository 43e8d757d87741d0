"""Define the loss that training minimises, and the scores that it reports besides."""

from dataclasses import dataclass
from typing import Any, Protocol

import keras
import tensorflow as tf

from tfdist.models.keras_internals import cached_logits, stop_scaling_by_replicas
from tfdist.spec.job import Job
from tfdist.spec.user_facts import Scoring
from tfdist.training.user_loss import UserLoss, find_loss
from tfdist.usercode.importer import UserCode
from tfdist.worker.validation import score_names


class Objective(Protocol):
    """An Objective gives one float32 loss and score per example, and must compile under XLA."""

    @property
    def score_names(self) -> tuple[str, ...]: ...

    def losses(self, labels: tf.Tensor, outputs: tf.Tensor, *, training: bool) -> tf.Tensor: ...

    def scores(self, labels: tf.Tensor, outputs: tf.Tensor) -> list[tf.Tensor]:
        """Return each example's scores, in the order of `score_names`."""


@dataclass(frozen=True, kw_only=True)
class Classification:
    """This objective is the cross-entropy of logits, scored by top-1 and top-5 accuracy."""

    classes: int
    smoothing: float = 0.0
    """Labels are smoothed in training only, so that validation losses compare across recipes."""
    deterministic: bool = False

    @property
    def score_names(self) -> tuple[str, ...]:
        return score_names(self.classes)

    def losses(self, labels: tf.Tensor, outputs: tf.Tensor, *, training: bool) -> tf.Tensor:
        smoothing = self.smoothing if training else 0.0
        # TensorFlow's deterministic sparse loss is a gather, whose gradient XLA would serialise.
        if not (smoothing or self.deterministic):
            return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, outputs)
        targets = tf.one_hot(labels, self.classes) * (1 - smoothing) + smoothing / self.classes
        return -tf.reduce_sum(targets * tf.nn.log_softmax(outputs), axis=1)

    def scores(self, labels: tf.Tensor, outputs: tf.Tensor) -> list[tf.Tensor]:
        of_label = tf.gather(outputs, labels, batch_dims=1)[:, None]
        earlier = tf.range(self.classes, dtype=labels.dtype) < labels[:, None]
        # Ties go to the lower class, as in argmax, and a NaN is never behind. in_top_k would
        # call a model right whose logits are all equal.
        behind = (outputs < of_label) | ((outputs == of_label) & ~earlier)
        ahead = tf.reduce_sum(tf.cast(~behind, tf.float32), axis=1)
        return [tf.cast(ahead < k, tf.float32) for k in (1, 5)[: len(self.score_names)]]


@dataclass(frozen=True, kw_only=True)
class UserObjective:
    """This objective serves the user's model, loss or labels. By default it is cross-entropy.

    A `loss` is known only for a whole batch, so every example is given the batch's.
    """

    loss: UserLoss | None
    scoring: Scoring | None
    smoothing: float = 0.0
    deterministic: bool = False

    @property
    def score_names(self) -> tuple[str, ...]:
        return self._classification.score_names if self.scoring else ()

    def losses(self, labels: Any, outputs: Any, *, training: bool) -> tf.Tensor:
        if self.loss:
            count = tf.shape(tf.nest.flatten(labels)[0])[:1]
            return tf.fill(count, self.loss(labels, outputs))
        return self._classification.losses(_ids(labels), self._logits(outputs), training=training)

    def scores(self, labels: Any, outputs: Any) -> list[tf.Tensor]:
        if not self.scoring:
            return []
        return self._classification.scores(_ids(labels), self._logits(outputs))

    @property
    def _classification(self) -> Classification:
        classes = max(2, self.scoring.width if self.scoring else 0)
        return Classification(
            classes=classes, smoothing=self.smoothing, deterministic=self.deterministic
        )

    def _logits(self, outputs: tf.Tensor) -> tf.Tensor:
        """Return a logit for each class, which makes two for a single output unit."""
        assert self.scoring
        single, values = self.scoring.width == 1, tf.cast(outputs, tf.float32)
        if self.scoring.probabilities:
            # Keras's softmax and sigmoid keep their input, which is exact where they saturate.
            if (kept := cached_logits(outputs)) is None:
                shares = tf.concat([1 - values, values], 1) if single else values
                return tf.math.log(tf.maximum(shares, keras.config.epsilon()))
            values = tf.cast(kept, tf.float32)
        return tf.concat([tf.zeros_like(values), values], 1) if single else values


def _ids(labels: tf.Tensor) -> tf.Tensor:
    if labels.shape.rank == 2 and labels.shape[1] > 1:
        return tf.argmax(labels, axis=1)
    return tf.cast(tf.reshape(labels, [-1]), tf.int64)


def penalty(model: keras.Model) -> tf.Tensor | float:
    """Return what regularisers and `add_loss` add to the mean loss of the batch that just ran."""
    terms = [tf.reduce_sum(tf.cast(term, tf.float32)) for term in model.losses]
    return tf.add_n(terms) if terms else 0.0


def make_objective(job: Job, model: keras.Model) -> Objective:
    spec, facts = job.spec, job.user_model
    recipe: dict[str, Any] = {
        "smoothing": spec.label_smoothing,
        "deterministic": spec.deterministic,
    }
    if facts:
        stop_scaling_by_replicas()
        loss = find_loss(model, spec.loss, UserCode(facts.code), logits=not facts.probabilities)
        return UserObjective(loss=loss, scoring=facts.scoring, **recipe)
    if spec.has_user_dataset:
        scoring = Scoring(width=job.data.classes, probabilities=False)
        return UserObjective(loss=None, scoring=scoring, **recipe)
    return Classification(classes=job.data.classes, **recipe)
