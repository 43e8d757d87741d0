"""Hold what a feed knows of its run in any framework, so that all frameworks get one stream."""

from collections.abc import Callable
from typing import TypeVar

from tfdist.data.draws import count_draws
from tfdist.data.example_order import Shard
from tfdist.spec.prepared_data import SPLITS, DataSummary
from tfdist.spec.run_spec import RunSpec

Stream = TypeVar("Stream")


class FeedBase:
    streamed = False
    """This says whether the stream must do without holding an epoch's order in memory."""

    def __init__(self, spec: RunSpec, summary: DataSummary) -> None:
        self.spec = spec
        self.summary = summary
        self._used_splits = SPLITS if spec.epochs else SPLITS[:1]  # Only epochs are validated.

    @property
    def image_size(self) -> tuple[int, int]:
        height, width, _ = self.spec.resized(self.summary.shape)
        return height, width

    def _requests_from(
        self, stream: Callable[..., Stream], shard: Shard, seed: int, first_step: int
    ) -> Stream:
        """Call `training_indices`, or its twin `training_requests`, for this run."""
        return stream(
            shard,
            self.summary.train_size,
            seed,
            first_step,
            copies=self.spec.augment_copies,
            draws=count_draws(self.spec),
            streamed=self.streamed,
        )
