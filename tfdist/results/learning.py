"""Define the part of a record that says what was learnt in each epoch."""

from tfdist.spec.stored import Stored


class Epoch(Stored):
    epoch: int
    step: int
    train_loss: float | None
    val_loss: float | None
    val_correct: int | None
    """This is None for a model that is not a classifier."""
    val_examples: int
    evaluation_seconds: float
    val_top5_correct: int | None = None
    train_accuracy: float | None = None
    """This is measured on the augmented training batches, while the weights were changing."""
    train_top5_accuracy: float | None = None
    learning_rate: float | None = None
    """This is the rate at the epoch's last step."""
    wall_seconds: float | None = None
    """This runs from the first attempt's launch to this validation's end, over every attempt."""

    @property
    def val_accuracy(self) -> float | None:
        return None if self.val_correct is None else self.val_correct / self.val_examples
