"""This is a whole loop, with no framework: it fits one number to the stream 0, 1, 2, ..."""

import os
import signal
import time
from multiprocessing.connection import Client, Listener
from pkgutil import resolve_name

import numpy as np

from tfdist.results.record import Collective
from tfdist.util.addresses import split_address
from tfdist.worker.loop import Loop
from tfdist.worker.peers import Peers
from tfdist.worker.self_checks import describe_run


class Star(Peers):
    def __init__(self):
        rank, workers, address = os.environ["STAR"].split()
        self.rank, self.workers, centre = int(rank), int(workers), split_address(address)
        self._links = []
        if self.rank == 0:
            with Listener(centre) as listener:
                self._links = [listener.accept() for _ in range(self.workers - 1)]
        while self.rank and not self._links:
            try:
                self._links = [Client(centre)]
            except ConnectionRefusedError:
                time.sleep(0.05)

    def gather(self, values):
        if self.rank:
            self._links[0].send((self.rank, values))
            return self._links[0].recv()
        rows = dict([(0, values), *(link.recv() for link in self._links)])
        table = np.array([rows[rank] for rank in range(self.workers)], np.float64)
        for link in self._links:
            link.send(table)
        return table

    def count_replicas(self):
        return int(self.gather([1]).sum())


class NumpyLoop(Loop):
    """It is its own State and its own Validator."""

    measures = ("loss",)

    def __init__(self, job, peers, events):
        super().__init__(job, peers, events)
        self._weight, self._loss, self._step = np.zeros(1), 0.0, 0

    @staticmethod
    def join(job, first_gpu):
        return resolve_name(job.topology.factory)()

    def open_stream(self, first_step):
        self._step = first_step

    def trace(self):
        return describe_run(
            self.job,
            self.peers,
            collective=Collective(name="star"),
            precision="float64",
            tf32=False,
            threads=1,
            inter_op_threads=1,
            learning_rate=self.schedule.target,
            trainable_parameters=1,
        )

    def rehearse(self, steps):
        self._step += steps

    def take_step(self, rate):
        batch = self.job.layout.global_batch_size
        examples = np.arange(self._step * batch, (self._step + 1) * batch)
        errors = self._weight - np.split(examples, self.peers.workers)[self.peers.rank]
        self._loss += np.abs(errors).sum() / batch
        self._weight -= rate * self.peers.gather([errors.sum() / batch]).sum()
        self._step += 1
        if str(self._step) == os.environ.get("PREEMPT_AT_STEP"):
            signal.raise_signal(signal.SIGTERM)

    def finish(self):
        return [self._loss]

    def trainable_weights(self):
        yield "weight", [self._weight]

    def save_outputs(self):
        if self.peers.rank == 0 and self.job.spec.save_weights:
            np.savez(self.job.spec.save_weights, weight=self._weight)

    def validator(self):
        return self

    def __call__(self, look):
        return {"loss": float(self._weight[0])}, 1

    def state(self):
        return self

    def shapes(self):
        return {"weight": ((1,), "float64")}

    def snapshot(self):
        return {"weight": self._weight}

    def load(self, arrays):
        self._weight = arrays["weight"]

    def broadcast(self):
        self._weight = self.peers.gather(self._weight)[0]
