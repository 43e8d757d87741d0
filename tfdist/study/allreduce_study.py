"""Run all-reduce benchmarks as a study, so they are launched, stored and resumed like any run."""

import re

from tfdist.launch.selection import find_launcher
from tfdist.spec.options.extra_measurements import LARGEST_MESSAGE_BYTES, SMALLEST_MESSAGE_BYTES
from tfdist.spec.strategies import resolve_strategy
from tfdist.study.dispatch import StudyResult
from tfdist.study.executor import Executor
from tfdist.study.repeats import Repeats
from tfdist.study.study import Axes, Study
from tfdist.util.errors import InputError

DEFAULT_BYTES = 256 * 2**20
_SIZE = re.compile(r"\s*(\d{1,12}(?:\.\d+)?)\s*(?:([kmg])(?:i?b)?|b)?\s*", re.IGNORECASE)
_SIZE_OPTIONS = {"devices", "nodes", "devices_per_node"}


def parse_size(text: str) -> int:
    """Parse a size into bytes of whole float32s. A KB is 1,024, as in other such benchmarks."""
    size = 0
    if match := _SIZE.fullmatch(text):
        size = int(float(match[1]) * 1024 ** " kmg".index((match[2] or " ").lower()))
    if not SMALLEST_MESSAGE_BYTES <= size <= LARGEST_MESSAGE_BYTES:
        raise InputError(
            f"--max-size cannot be {text!r}.", "Give a size from 1KB to 1GB, such as 16MB."
        )
    return size - size % 4


def run_allreduce(
    executor: Executor, axes: Axes, max_size: str | None, repeats: int | None
) -> StudyResult:
    largest = DEFAULT_BYTES if max_size is None else parse_size(max_size)
    axes, repeats = {**axes, "allreduce_bytes": [largest]}, repeats or 1
    specs = Study(axes, Repeats(repeats)).expand()
    if all(spec.devices == 1 for spec in specs):
        raise InputError("one device has nothing to sum.", "Use --devices 2 or more.")
    topology = resolve_strategy(specs[0].strategy, clustered=True).topology
    if len(specs) == repeats == 1 and find_launcher(executor.site, topology).one_run:
        return executor.train(specs[0])
    sized = axes if axes.keys() & _SIZE_OPTIONS else {**axes, "devices": [2]}
    return executor.matrix(Study(sized, Repeats(repeats)))
