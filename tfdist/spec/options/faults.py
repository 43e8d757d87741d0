"""Declare what happens when a run goes wrong. None of these options changes a result."""

from typing import Annotated

from pydantic import Field

from tfdist.spec.options.declare import Option, Options, Positive


class FaultOptions(Options):
    startup_timeout: Annotated[
        Positive,
        Option("Faults", "SECONDS", "Longest wait for every worker to join.", "operational"),
    ] = 300.0
    hang_timeout: Annotated[
        Annotated[float, Field(ge=3)],
        Option(
            "Faults",
            "SECONDS",
            "Longest that a worker may be frozen, or a step overdue.",
            "operational",
        ),
    ] = 60.0
    collective_timeout: Annotated[
        Positive,
        Option(
            "Faults", "SECONDS", "Longest wait for a peer, or for a step to compile.", "operational"
        ),
    ] = 900.0
    retries: Annotated[
        Annotated[int, Field(ge=0, le=1000)],
        Option(
            "Faults",
            "N",
            "Times to try a run again, from its checkpoint, after a fault.",
            "operational",
        ),
    ] = 0
    checkpoint_every: Annotated[
        Annotated[float, Field(ge=0)],
        Option(
            "Faults",
            "SECONDS",
            "Time between checkpoints, or 0 for one only when stopped.",
            "operational",
        ),
    ] = 600.0
