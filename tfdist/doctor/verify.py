"""Prove on the user's own hardware that every strategy trains the weights that one device does."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfdist.doctor.machine_checks import Check
from tfdist.launch.launcher import Launcher, Say
from tfdist.results.record import RunRecord
from tfdist.results.store import Store
from tfdist.spec.run_spec import RunSpec, make_spec
from tfdist.spec.strategies import AUTO_WITHIN_A_NODE, PLAIN_PYTORCH, STRATEGIES
from tfdist.study.plan import plan_points
from tfdist.study.runner import Observer, Runner
from tfdist.util.wording import size_name

# Rounding gives about 1e-7. A replica's gradients left out or counted twice give 1e-3 and more.
TOLERANCE = 1e-5
EXAMPLES_PER_DEVICE = 8
_TRAINING = {
    "model": "convnet",
    "input_shape": (12, 12, 1),
    "dataset_size": 1024,
    "steps": 8,
    "warmup_steps": 0,
    "deterministic": True,
}


def verify(
    launcher: Launcher,
    device_type: str,
    strategies: Sequence[str],
    out: Path | None,
    observer: Observer,
    say: Say,
) -> list[Check]:
    """Check each strategy on the devices of all nodes, or of the first if it cannot span nodes."""
    kind = launcher.machine.device_type(device_type)
    slots = launcher.slots(kind) or [2]  # One machine's CPUs are as many devices as are asked for.
    on_one, nodes = (slots[0] if kind == "gpu" else max(2, slots[0])), len(slots)
    one_node = {"devices": on_one, "devices_per_node": on_one}
    all_nodes = {"nodes": nodes, "devices_per_node": min(slots)} if nodes > 1 else one_node
    batch = EXAMPLES_PER_DEVICE * int(np.lcm(on_one, nodes * min(slots)))

    with tempfile.TemporaryDirectory(prefix="tfdist-verify-") as scratch:
        common = _TRAINING | {"device_type": device_type, "global_batch_size": batch}
        common["xla"] = "on" if kind == "gpu" else "off"  # A study would choose the same.
        common["save_weights"] = Path(scratch) / "weights.npz"
        has_tensorflow = "tensorflow" in launcher.machine.environment("cpu").versions
        alone = AUTO_WITHIN_A_NODE if has_tensorflow else PLAIN_PYTORCH
        specs = [make_spec(common | {"strategy": alone, "devices": 1})]
        for name in strategies:
            topology = STRATEGIES[name].topology
            size = all_nodes if topology.spans_nodes else one_node
            if topology.asynchronous:  # Only a lone worker's weights can be foreseen.
                size = {"devices": 1, "separate_servers": nodes > 1}
            specs.append(make_spec(common | {"strategy": name} | size))
        runs = plan_points(specs, 1, launcher, say, id_in_outputs=True)
        store = Store(out or Path(scratch))
        reference, *others = Runner(launcher, store, observer, rerun="all").run(runs)
        if reference.status != "ok":
            return [Check("one device", "failed", reference.reason or "")]
        checks = [_compare(record, reference) for record in others]
    if on_one * nodes == 1:
        fix = "One GPU has nothing to sum with. Add --hosts to prove the all-reduce."
        return [replace(c, status="warning", fix=fix) if c.status == "ok" else c for c in checks]
    return checks


def _compare(record: RunRecord, reference: RunRecord) -> Check:
    name = record.spec.strategy
    if record.status != "ok":
        return Check(name, record.status, record.reason or "")
    ran = record.effective.collective.name if record.effective else ""
    size = size_name(record.layout.devices, record.layout.nodes)
    if record.environment.stand_in:
        return Check(name, "skipped", f"{ran} ran on {size}, but stand-in GPUs give no weights")
    gap = weight_gap(record.spec, reference.spec)
    if gap <= TOLERANCE:
        return Check(name, "ok", f"{ran} on {size}: weights within {gap:.0e} of one device's")
    fix = f"The limit is {TOLERANCE:.0e}. Do not trust this strategy here; try NCCL_P2P_DISABLE=1."
    found = f"{ran} on {size}: weights differ by {gap:.0e} from one device's"
    return Check(name, "failed", found, fix)


def weight_gap(first: RunSpec, second: RunSpec) -> float:
    with np.load(first.outputs["save_weights"]) as a, np.load(second.outputs["save_weights"]) as b:
        return float(np.max([np.abs(a[name] - b[name]).max() for name in a.files]))
