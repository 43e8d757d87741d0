"""What every contender in the benchmark shares: its workload, and its side of taking turns."""

import argparse
import json
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass

REFEREE = "TFDIST_BENCHMARK_SOCKET"
BATCH_SIZE = 128
SIDE = 32
CLASSES = 10
LEARNING_RATE = 0.01
MOMENTUM = 0.9


@dataclass(frozen=True)
class Workload:
    model: str
    side: int
    batch_size: int
    precision: str
    turns: int
    """A race has this many timed steps."""

    @property
    def title(self) -> str:
        return f"ResNet-{self.model[-2:]}, {self.side} px, {self.precision}"


WORKLOADS = {
    name + suffix: Workload(model, side, batch_size, precision, turns)
    for name, model, side, batch_size, turns in (
        ("resnet50", "resnet50", SIDE, BATCH_SIZE, 6),
        ("resnet50_224", "resnet50", 224, 16, 4),
        ("resnet20", "resnet20", SIDE, BATCH_SIZE, 24),
    )
    for suffix, precision in (("", "fp32"), ("_bf16", "bf16"))
}


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("workload", type=WORKLOADS.__getitem__, help=", ".join(WORKLOADS))
    return flags


def take_core(rank: int) -> None:
    """Keep a worker on one core of those that the benchmark allows. Call before any import."""
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])


class Turns:
    """The line to the referee, who times each step from its start to its end."""

    def __init__(self) -> None:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(os.environ[REFEREE])
        self._line = connection.makefile("rw")

    def wait(self, **facts: float) -> None:
        """Say that a step has ended, and return when the next may begin."""
        print(json.dumps(facts), file=self._line, flush=True)
        if not self._line.readline():
            os._exit(0)


def serve(step: Callable[[], object], parameters: int) -> None:
    turns = Turns()
    while True:
        step()
        turns.wait(parameters=parameters)
