"""Declare what happens when a run goes wrong. None of these options changes a result."""

from functools import partial
from typing import Annotated

from pydantic import Field

from tfdist.spec.options.declare import Option, Options, Positive

_fault = partial(Option, "Faults", role="operational")


class FaultOptions(Options):
    startup_timeout: Annotated[
        Positive, _fault("SECONDS", "Longest wait for every worker to join.")
    ] = 300.0
    hang_timeout: Annotated[
        Annotated[float, Field(ge=3)],
        _fault("SECONDS", "Longest that a worker may be frozen, or a step overdue."),
    ] = 60.0
    collective_timeout: Annotated[
        Positive, _fault("SECONDS", "Longest wait for a peer, or for a step to compile.")
    ] = 900.0
    retries: Annotated[
        Annotated[int, Field(ge=0, le=1000)],
        _fault("N", "Times to try a run again, from its checkpoint, after a fault."),
    ] = 0
    checkpoint_every: Annotated[
        Annotated[float, Field(ge=0)],
        _fault("SECONDS", "Time between checkpoints, or 0 for one only when stopped."),
    ] = 600.0
