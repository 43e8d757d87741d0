"""The parts of a record that say what was learnt, and from which data."""

from tfdist.spec.stored import Stored


class Epoch(Stored):
    epoch: int
    step: int
    train_loss: float | None
    val_loss: float | None
    val_correct: int | None
    """None for a model that is not a classifier."""
    val_examples: int
    evaluation_seconds: float
    val_top5_correct: int | None = None
    train_accuracy: float | None = None
    """Over the epoch's training batches, as augmented, while the weights were changing."""
    train_top5_accuracy: float | None = None
    learning_rate: float | None = None
    """At the epoch's last step."""
    wall_seconds: float | None = None
    """From the first attempt's launch to the end of this validation, over every attempt."""

    @property
    def val_accuracy(self) -> float | None:
        return None if self.val_correct is None else self.val_correct / self.val_examples
