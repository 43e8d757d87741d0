"""Declare what is measured besides a run's speed, or in place of it."""

from functools import partial
from typing import Annotated

from pydantic import Field

from tfdist.spec.options.declare import Option, Options

SMALLEST_MESSAGE_BYTES = 2**10
LARGEST_MESSAGE_BYTES = 2**30  # gRPC and MPI count a message's bytes in 31 bits.

_diagnosis = partial(Option, "Diagnosis", role="operational")


class DiagnosisOptions(Options):
    diagnose: Annotated[
        bool,
        _diagnosis("", "After the run, take the control measurements that tfdist diagnose reads."),
    ] = False
    timeline: Annotated[
        bool, _diagnosis("", "horovod: after the run, record a timeline of 10 steps.")
    ] = False
    profile: Annotated[
        bool, _diagnosis("", "After the run, record a profiler trace of 10 steps.")
    ] = False
    allreduce_bytes: Annotated[
        Annotated[int, Field(ge=SMALLEST_MESSAGE_BYTES, le=LARGEST_MESSAGE_BYTES)] | None,
        Option(
            "Diagnosis",
            "BYTES",
            "In place of training, time all-reduces up to this size.",
            internal=True,
        ),
    ] = None
