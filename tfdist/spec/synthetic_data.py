"""Describe the synthetic dataset."""

from tfdist.spec.options.workload import DEFAULT_DATASET_SIZE, SYNTHETIC
from tfdist.spec.prepared_data import DataSummary
from tfdist.spec.run_spec import RunSpec

SYNTHETIC_TEST_SIZE = 1000


def synthetic_summary(spec: RunSpec, shape: tuple[int, ...], classes: int) -> DataSummary:
    return DataSummary(
        shape=shape,
        classes=classes,
        train_size=spec.dataset_size or DEFAULT_DATASET_SIZE,
        test_size=SYNTHETIC_TEST_SIZE,
        fingerprint=SYNTHETIC,
    )
