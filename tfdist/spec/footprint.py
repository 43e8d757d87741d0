"""Declare what one training step computes and holds, as a function of its batch."""

from bisect import bisect_right

from pydantic import BaseModel

MAX_BATCH = 2**24
UNTRACED = "The model cannot be traced, so only its layers are counted, and it may need far more."

Growth = tuple[float, float, float]
"""These bytes are fixed, for each example, and for each pair of examples."""


class Footprint(BaseModel, frozen=True):
    """A Footprint is read from the traced step of one device."""

    flops: float
    """One example takes this many operations in matrix products and convolutions, both ways."""
    products: int
    """The forward pass has this many of those."""
    product_values: float
    """They give this many values for one example."""
    weight_bytes: int
    gradient_bytes: int
    optimizer_bytes: int
    input_bytes: float
    """This is for one example."""
    held: list[Growth]
    """These are the moments of the step that are its peak at some batch."""
    held_under_xla: list[Growth] | None
    """This is None where XLA cannot compile the model for a GPU."""
    flat_copy_bytes: int = 0
    """Under XLA, the built-in trainer holds this besides."""
    traced: bool = True
    """If not, only the layers' outputs were counted."""

    def memory(self, batch_size: int, *, xla: bool) -> dict[str, int]:
        """Return the parts of the peak, in bytes. `xla` counts only where it can be used."""
        moments = (xla and self.held_under_xla) or self.held
        peak = max(fixed + batch_size * (one + batch_size * pair) for fixed, one, pair in moments)
        return {
            "weights": self.weight_bytes + self.flat_copy_bytes * (moments is not self.held),
            "gradients": self.gradient_bytes,
            "momentum": self.optimizer_bytes,
            "images": round(batch_size * self.input_bytes),
            "activations": max(0, round(peak) - self.gradient_bytes),
        }

    def largest_batch(self, room: float) -> int:
        """Return the largest batch whose step takes no more than `room` bytes of a GPU."""
        batches = range(1, MAX_BATCH + 1)
        return bisect_right(batches, room, key=lambda n: sum(self.memory(n, xla=True).values()))
