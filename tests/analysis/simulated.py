"""Made-up clusters with known speeds, simulated otherwise than the predictor models them.

Gradients go layer by layer through a queue, devices draw their own times, and all-reduces are
flat rings, two-level rings or trees. Run as a module, it prints the backtests of the docs.
"""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfdist.analysis.prediction.backtest import backtest
from tfdist.analysis.summary import summarise
from tfdist.results.reading import read_inputs


@dataclass(frozen=True)
class Cluster:
    compute: float
    batch_power: float
    gradient_bytes: float
    inside: float
    across: float
    hop_seconds: float
    jitter: float
    per_node: int
    algorithm: str
    overlaps: bool

    def all_reduce(self, size, devices):
        nodes, local = math.ceil(devices / self.per_node), min(devices, self.per_node)
        within = 2 * (local - 1) * (size / local / self.inside + self.hop_seconds / 5)
        if nodes == 1:
            return within
        if self.algorithm == "ring":
            slowest = min(self.inside, self.across)
            return 2 * (devices - 1) * (size / devices / slowest + self.hop_seconds)
        if self.algorithm == "two-level":
            return within + 2 * (nodes - 1) * (size / nodes / self.across + self.hop_seconds)
        return within + 2 * (size / self.across + math.log2(nodes) * self.hop_seconds)

    def step(self, devices, batch):
        """`batch` is as a share of the one-device batch."""
        late = np.random.default_rng(0).standard_normal((200, devices)).max(axis=1).mean()
        compute = self.compute * (0.04 + 0.96 * batch**self.batch_power) * (1 + self.jitter * late)
        free = 0.0
        for layer, share in enumerate((0.45, 0.25, 0.15, 0.1, 0.05), 1):
            ready = compute * (1 / 3 + 2 / 3 * layer / 5 if self.overlaps else 1)
            free = max(free, ready) + self.all_reduce(share * self.gradient_bytes, devices)
        return free


def random_cluster(random):
    def between(low, high):
        return math.exp(random.uniform(math.log(low), math.log(high)))

    return Cluster(
        compute=between(0.08, 0.8),
        batch_power=random.uniform(0.8, 1),
        gradient_bytes=between(2e7, 5e8),
        inside=between(6e9, 1e11),
        across=between(1.2e9, 1.2e10),
        hop_seconds=between(5e-6, 1e-4),
        jitter=between(0.003, 0.04),
        per_node=int(random.choice([4, 8])),
        algorithm=random.choice(["ring", "two-level", "tree"]),
        overlaps=random.random() < 0.7,
    )


def table_points(path: Path, text: str):
    path.write_text(text)
    return summarise(read_inputs([path], lambda message: None)).points


def simulated_points(path, count, sizes, mode, seed=0):
    """A table of `count` series, each from its own cluster, with 1% of noise."""
    random = np.random.default_rng(seed)
    lines = ["series,mode,devices,devices_per_node,global_batch_size,images_per_second"]
    for index in range(count):
        cluster = random_cluster(random)
        for devices in sizes:
            total = 256 if mode == "strong" else 256 * devices
            step = cluster.step(devices, total / devices / 256) * random.lognormal(0, 0.01)
            lines.append(f"s{index},{mode},{devices},{cluster.per_node},{total},{total / step:.4f}")
    return table_points(path, "\n".join(lines))


def print_backtests(path):
    for mode in ("weak", "strong"):
        for sizes in ((1, 2, 4), (1, 2, 4, 8, 16, 32), (1, 2, 4, 32)):
            model, *plain = backtest(simulated_points(path, 100, sizes, mode, seed=1)).scores
            errors = f"{model.mean_error:.1%} mean, {model.median_error:.1%} median"
            rival = min(score.mean_error for score in plain)
            print(f"{mode} {sizes}: {errors}, {model.coverage:.0%} inside; baseline {rival:.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print_backtests(Path(folder, "simulated.csv"))
